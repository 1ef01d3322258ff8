"""How near `flow_dqn` comes to exact return distributions, with default params but for gamma.

python benchmarks/flow_accuracy.py [toy] [lake] [cartpole] [surrogate]
"""

import gymnasium
import numpy as np
from common import SEEDS, header, main, row, spread, sweep

import rayirl

TOY_MODES = [{5: 1}, {1: 1 / 2, 5: 1 / 2}, {1: 1 / 3, 5: 1 / 3, 9: 1 / 3}, {1: 0.8, 5: 0.2}]


class Magnified(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation * 1000


def mode_weight_error(model, scale):
    """The largest error in the mass nearest to each true mode."""
    errors = []
    for action, modes in enumerate(TOY_MODES):
        places, weights = zip(*sorted((r * scale, w) for r, w in modes.items()), strict=True)
        cuts = model.returns(0, action).cdf(np.convolve(places, [0.5, 0.5])[1:-1]).numpy()
        errors.append(np.abs(np.diff([0, *cuts, 1]) - weights).max())
    return max(errors)


def toy(scales=(1, 100, 0.01, -100), loss="cramer"):
    header(f"Toy, 20,000 steps, {loss} loss", "W1 / scale", "Largest error of a mode's weight")
    for scale in scales:
        trials = sweep(
            name=f"toy {loss} x{scale}",
            env="rayirl/Modes-v0",
            env_config={"reward_scale": scale},
            algorithm={"flow_dqn": {"loss": loss}},
            seeds=SEEDS,
            stop={"env_steps": 20_000},
        )
        row(
            f"rewards x {scale}",
            spread(trial.metrics["truth/w1"] / abs(scale) for trial in trials),
            spread(mode_weight_error(rayirl.load(trial.model), scale) for trial in trials),
        )


def lake(gammas=(0.9, 0.99), loss="cramer"):
    header(f"Slippery 4x4 lake, 100,000 steps, {loss} loss", "W1", "Greedy policy / optimum")
    for gamma in gammas:
        trials = sweep(
            name=f"lake {loss} {gamma}",
            env="FrozenLake-v1",
            algorithm={"flow_dqn": {"loss": loss, "gamma": gamma}},
            seeds=SEEDS,
            stop={"env_steps": 100_000},
        )
        metrics = [trial.metrics for trial in trials]
        worth = [each["truth/policy_value"] / each["truth/optimal_value"] for each in metrics]
        row(f"gamma {gamma}", spread(each["truth/w1"] for each in metrics), spread(worth, min))


def cartpole():
    header("CartPole-v1, 50,000 steps", "Return of each seed's model", "Exported before the end")
    for name, wrappers in {
        "as it is": [],
        "observations x 1,000": ["flow_accuracy:Magnified"],
    }.items():
        trials = sweep(
            name=f"cartpole {name}",
            env="CartPole-v1",
            wrappers=wrappers,
            algorithm="flow_dqn",
            seeds=SEEDS,
            stop={"env_steps": 50_000},
        )
        returns = ", ".join(f"{trial.metrics['eval/return_mean']:.0f}" for trial in trials)
        early = sum(trial.metrics["model/env_steps"] < 50_000 for trial in trials)
        row(name, returns, f"{early} of {len(trials)}")


def surrogate():
    toy(scales=[1], loss="surrogate")
    lake(gammas=[0.9], loss="surrogate")


if __name__ == "__main__":
    main(toy=toy, lake=lake, cartpole=cartpole, surrogate=surrogate)
