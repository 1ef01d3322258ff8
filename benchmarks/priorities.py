"""Risk over an episode, a demonstrator's caution and priorities, and rewards that transfer.

MOUNTAIN_CAR_DEMOS is mountaincar/maxent/expert_demo/expert_demo.npy of
reinforcement-learning-kr/lets-do-irl.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from common import SEEDS, header, main, row, spread, sweep
from irl_tasks import lake
from local import local_sweep
from risk_envs import Driving
from risk_tasks import (
    DESCRIBED,
    DRIVING,
    GAMMA,
    HAZARDS,
    LOTTERIES,
    agreement,
    cautious_demos,
    driving_demos,
    keyboard_demos,
    saved,
    spec,
    true_values,
)

import rayirl
from rayirl.envs.solvable import find_mdp
from rayirl.irl.benchmark import TabularBenchmark
from rayirl.service.explaining import explain

LEVELS, WIND = (0.25, 0.5, 1), {"is_slippery": False, "wind": 0.3}


def train(env, algorithm, steps, seeds=SEEDS, gamma=GAMMA, run=local_sweep, **keys):
    keys["params"] = {"gamma": gamma} | keys.get("params", {})
    keys["evaluation"] = {"every": 10**9, "episodes": 30} | keys.get("evaluation", {})
    stop = {"env_steps": steps}
    return run(name="priorities", env=env, algorithm=algorithm, seeds=seeds, stop=stop, **keys)


def scores(trials, metric="eval/return_mean"):
    return [trial.metrics[metric] for trial in trials]


def constant_rewards(env, steps, gamma):
    """Return the env's return for `flow_dqn` that is trained on +1 a step, and on -1."""
    wrappers = ([{"irl_envs:ControlReward": {"each_step": each}}] for each in (1, -1))
    trials = (train(env, "flow_dqn", steps, gamma=gamma, wrappers=each) for each in wrappers)
    return [spread(scores(each), min, 1) for each in trials]


def episode_cvar():
    header("Exact CVaR", "Level", "Optimum", "`episode_cvar`", "`cvar`")
    tasks = ("rayirl/CoinThenGamble-v0", 0.75, 8_000), ("risk_envs:TenGambles", 0.25, 50_000)
    for env, level, steps in tasks:
        trials = [
            train(env, "flow_dqn", own, gamma=1, params={"risk": risk, "risk_level": level})
            for risk, own in {"episode_cvar": steps, "cvar": min(steps, 20_000)}.items()
        ]
        cells = (spread(scores(each, "truth/cvar"), min, 2) for each in trials)
        row(env, level, f"{trials[0][0].metrics['truth/optimal_cvar']:.2f}", *cells)


def known():
    """With a table the fit needs no trained agent, so those trials are short."""
    header("Known reward", *(f"Fitted to {x}" for x in LEVELS), "Worst error", "In the interval")
    for env, steps in {LOTTERIES: 1_000, HAZARDS: 1_000, DESCRIBED: 20_000}.items():
        fits = defaultdict(list)
        for level, seed in ((level, seed) for level in LEVELS for seed in SEEDS):
            keys = {"demos": cautious_demos(env, level, seed), "params": {"objective": "known"}}
            (trial,) = train(env, "dist_irl", steps, [seed], **keys)
            fits[level].append([trial.metrics[f"irl/risk_level{x}"] for x in ("", "_low", "_high")])
        errors = np.array([np.subtract(each, level) for level, each in fits.items()])
        holds = (errors[..., 1] <= 0) & (errors[..., 2] >= 0)
        means = (f"{np.mean(each, 0)[0]:.2f}" for each in fits.values())
        row(env, *means, f"{np.abs(errors[..., 0]).max():.3f}", f"{holds.sum()} of {holds.size}")


def unknown():
    """A clone knows only the old lotteries, so it is scored on those. A constant reward ties."""
    methods = {
        "`risk_level: fit`": {"dist_irl": {"risk_level": "fit"}},
        "Risk-neutral `dist_irl`": "dist_irl",
        "`maxent_irl`": "maxent_irl",
    }
    header("True level", "Fitted", *methods, "`bc`, on the old lotteries")
    for level in LEVELS[:2]:
        found, fitted = defaultdict(list), []
        for seed in SEEDS:
            demos = cautious_demos(LOTTERIES, level, seed)
            for name, method in methods.items():
                (trial,) = train(LOTTERIES, method, 15_000, [seed], demos=demos)
                reward, own = rayirl.load(trial.model).reward, trial.metrics.get("irl/risk_level")
                prizes = [reward(0, 0, outcome, True) for outcome in range(200, 205)]
                found[name].append(agreement(prizes, own or 1, level, draw=seed))
                fitted += [own] if own else []
            clone = rayirl.load(train(LOTTERIES, "bc", 15_000, [seed], demos=demos)[0].model)
            best = [true_values(LOTTERIES, level)(state).argmax() for state in range(200)]
            found["bc"].append(np.mean(np.equal(clone.act_batch(range(200)), best)))
        row(level, f"{np.mean(fitted):.2f}", *(spread(each, min) for each in found.values()))


def transfer():
    expected, sampled = ({"dist_irl": {"expected_outcomes": x}} for x in (True, False))
    methods = {
        "Both dynamics": ("dist_irl", (False, True)),
        "Both, sampled outcomes": (sampled, (False, True)),
        "Not slippery": (expected, (False,)),
        "Slippery": (expected, (True,)),
    }
    header("Replanned under wind", *methods, "+1", "-1", "`bc`")
    for env in ("irl_envs:CostlyLake-v0", "irl_envs:EndlessLake-v0"):
        windy, found = (
            TabularBenchmark(*find_mdp(spec(env, **WIND).make()), GAMMA),
            defaultdict(list),
        )
        for seed in SEEDS:
            tasks = {
                x: {
                    "env_config": {"is_slippery": x},
                    "demos": saved(lake(x, 100, env).demos(seed), x),
                }
                for x in (False, True)
            }
            for name, (method, used) in methods.items():
                keys = {"tasks": [tasks[x] for x in used], "evaluation": {"env_config": WIND}}
                trials = train(env, method, 16_000, [seed], **keys)
                found[name] += scores(trials, "irl/transferred_return")
            for reward in (1, -1):
                table = replace(windy.table, reward=reward + 0 * windy.table.reward)
                found[reward].append(windy.replanned(table))
            clone = rayirl.load(train(env, "bc", 8_000, [seed], tasks=[tasks[False]])[0].model)
            found["bc"].append(windy.score(np.array(clone.act_batch(range(16)))))
        row(env, *(spread(each, min, 2) for each in found.values()))


def driving():
    """All seeds share the demonstrations, as those of a user's sweep do."""
    demos = driving_demos(SEEDS[0])
    header("Effect per unit, relative to speed", *Driving.WEIGHTS, "Return")
    row("The truth", *Driving.WEIGHTS.values(), "")
    for name, is_expected in {"Expected outcomes": None, "Sampled outcomes": False}.items():
        params = {"reward_hidden": [], "expected_outcomes": is_expected}
        trials = train(DRIVING, "dist_irl", 30_000, run=sweep, demos=demos, params=params)
        slopes = {x.name: np.divide(x.effect, x.std) for x in explain(trials[0].model)[0].features}
        relative = (slopes[feature] / slopes["speed"][0] for feature in Driving.WEIGHTS)
        cells = ("{:.2f} ({:.2f} to {:.2f})".format(*each) for each in relative)
        row(name, *cells, spread(scores(trials), min, 1))
    header("`bc`", "+1", "-1")
    clones = spread(scores(train(DRIVING, "bc", 30_000, demos=demos)), min, 1)
    row(clones, *constant_rewards(DRIVING, 5_000, GAMMA))


def mountain_car():
    env, (demos, steps), length = "MountainCar-v0", keyboard_demos(False), "eval/length_mean"
    ours = train(env, "dist_irl", 60_000, gamma=0.99, demos=demos)
    clones = train(env, "bc", 30_000, gamma=0.99, demos=keyboard_demos(True)[0])
    header("Demonstrator", "`dist_irl`", "Never at the goal", "`bc`, with the actions", "+1", "-1")
    cells = spread(scores(ours, length), max, 1), spread(scores(ours, "eval/cut_share"), max, 2)
    controls = constant_rewards(env, 60_000, 0.99)
    row(f"{steps:.1f}", *cells, spread(scores(clones, length), max, 1), *controls)


if __name__ == "__main__":
    main(
        episode_cvar=episode_cvar,
        known=known,
        unknown=unknown,
        transfer=transfer,
        driving=driving,
        mountain_car=mountain_car,
    )
