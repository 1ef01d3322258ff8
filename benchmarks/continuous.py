"""The actor-critics: scores, a rare loss, and network sizes. With RAYIRL_HOME it can resume."""

from statistics import fmean

import numpy as np
from common import CONFIGS, SEEDS, header, main, resumable, row, spread

import rayirl
from rayirl.envs.plant import NOISE, Throttle
from rayirl.evaluation.observed import empirical_cvar

GAMMA, LEVEL, SAMPLES = 0.99, 0.1, 200_000


def of(trials, metric):
    return [trial.metrics[metric] for trial in trials]


def scores(name, seeds):
    result = resumable(CONFIGS / f"{name}.yaml", seeds=seeds)
    predictions = "Discounted return: real; predicted", "Trials that warn of it"
    header(f"`{name}.yaml`", "Return", *predictions, "CPU-seconds")
    for trials in result.groups():
        real, predicted = (
            fmean(of(trials, f"eval/{x}_return")) for x in ("discounted", "predicted")
        )
        warned = sum(any("Do not rely" in note for note in trial.notes) for trial in trials)
        returns, cpu = spread(of(trials, "eval/return_mean"), min, 0), of(trials, "cpu_seconds")
        name = f"`{trials[0].algorithm}`"
        row(name, returns, f"{real:.1f}; {predicted:.1f}", warned, f"{fmean(cpu):.0f}")


def throttle_rewards(action, rng):
    env = Throttle()
    is_hit = rng.random(SAMPLES) < env.chance
    return rng.normal(2 * action, NOISE, SAMPLES) + env.outcome * action**2 * is_hit


def best_throttle(measure):
    """Return the best action of each step and its returns, by backward induction on samples."""
    actions, returns = [], np.zeros(SAMPLES)
    for step in range(Throttle().steps):
        candidates = {
            action: throttle_rewards(action, np.random.default_rng(step)) + GAMMA * returns
            for action in np.linspace(0, 2, 101)
        }
        actions.insert(0, max(candidates, key=lambda action: measure(candidates[action])))
        returns = candidates[actions[0]]
    return actions, returns


def against_the_truth(model):
    """Return a model's mean action at each step, its true returns, and its W1 over their range."""
    rng, steps = np.random.default_rng(0), Throttle().steps
    observations = [
        np.c_[np.full(SAMPLES, t / steps), rng.random((SAMPLES, 2))] for t in range(steps)
    ]
    actions = [np.ravel(model.act_batch(each)) for each in observations]
    returns = sum(GAMMA**t * throttle_rewards(action, rng) for t, action in enumerate(actions))
    predicted = model.returns_batch(observations[0][:2_000]).sample((100,)).numpy()
    w1 = np.abs(np.sort(predicted, None) - np.sort(returns)).mean()
    error = w1 / np.ptp(np.quantile(returns, [0.001, 0.999]))
    return np.mean(actions, 1), returns, empirical_cvar(predicted, LEVEL), error


def throttle():
    result = resumable(CONFIGS / "throttle.yaml", seeds=SEEDS)
    header("Policy", "Action at each step", "Mean", "CVaR", "Predicted CVaR", "W1, % of the range")
    measures = {"mean": np.mean, "cvar": lambda returns: empirical_cvar(returns, LEVEL)}
    for risk, measure in measures.items():
        actions, returns = best_throttle(measure)
        best = (f"{each(returns):.2f}" for each in measures.values())
        row(f"The best {risk}", ", ".join(f"{a:.2f}" for a in actions), *best, "", "")
        models = [rayirl.load(t.model) for t in result.trials if t.params["risk"] == risk]
        actions, returns, predicted, errors = zip(*map(against_the_truth, models), strict=True)
        row(
            f"`risk: {risk}`",
            ", ".join(f"{a:.2f}" for a in np.mean(actions, 0)),
            *(spread(map(each, returns), min, 2) for each in measures.values()),
            f"{fmean(predicted):.2f}",
            spread(100 * np.array(errors), max, 1),
        )


def sizes():
    """The default was chosen by this table, so it uses seeds below 100."""
    params = {"hidden": {"grid": [[64, 64], [128, 128], [256, 256]]}}
    experiment = {"name": "sizes", "env": "Hopper-v5", "algorithm": "flow_sac", "params": params}
    params["schedule_steps"] = 200_000
    result = resumable(experiment, seeds=[0, 1], stop={"seconds": 70}, evaluation={"episodes": 10})
    header("`hidden`", "Env steps in 70 s", "Return")
    for trials in result.groups():
        steps, returns = fmean(of(trials, "env_steps")), of(trials, "eval/return_mean")
        row(trials[0].params["hidden"], f"{steps:,.0f}", spread(returns, min, 0))


if __name__ == "__main__":
    main(
        pendulum=lambda: scores("pendulum", SEEDS),
        lander=lambda: scores("lunar_lander_continuous", SEEDS[:3]),
        car=lambda: scores("mountain_car_continuous", SEEDS[:3]),
        hopper=lambda: scores("hopper", SEEDS[:3]),
        throttle=throttle,
        sizes=sizes,
    )
