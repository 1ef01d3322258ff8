"""Compare Dyna with as many extra updates on real steps.

python benchmarks/dyna.py [maze] [lake] [cartpole]
"""

import math
import time
from functools import partial
from statistics import fmean, median

import torch
from common import SEEDS, header, main, row, spread

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import FlowParams
from rayirl.envs.episodes import Evaluator
from rayirl.envs.grids import Gridworld
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.exact import ExactSolution

EVERY, TARGET = 256, 0.9
METHODS = {
    "Neither": {},
    "4 more real updates": {"steps_per_update": 0.8},
    "`planning_updates: 4`": {"planning_updates": 4},
}


class Maze(Gridworld):
    """The 6 x 9 maze of Sutton and Barto's example 8.1. The goal gives 1, and all else 0."""

    ROWS = (".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", ".........")

    def __init__(self):
        super().__init__()
        cells, self.shape = "".join(self.ROWS), (6, 9)
        self.observation_space, self.P = type(self.observation_space)(len(cells)), {}
        self.start = cells.index("S")
        for state in range(len(cells)):
            y, x = divmod(state, 9)
            moves = state - 9 * (y > 0), state + (x < 8), state + 9 * (y < 5), state - (x > 0)
            targets = [state if cells[to] == "#" else to for to in moves]
            self.P[state] = [
                [(1.0, to, float(cells[to] == "G"), cells[to] == "G")] for to in targets
            ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start
        return self.state, {}


TASKS = {
    "maze": (EnvSpec(id="dyna:Maze"), 0.95, 12_000),
    "lake": (EnvSpec(id="FrozenLake8x8-v1"), 0.99, 40_000),
}


def run(task, params, seed):
    """Return the env steps to the target, the final share of the optimum and W1, and CPU time."""
    (env, gamma, steps), reached, seconds = TASKS[task], math.inf, 0
    params = FlowParams(gamma=gamma, hidden=(64, 64), schedule_steps=steps, **params)
    loop, exact = OffPolicyLoop.local(env, params, seed), ExactSolution.of(env, gamma)
    states = loop.encoding.encode(list(range(loop.encoding.states)))
    for step in range(params.warmup_steps + EVERY, steps + 1, EVERY):
        began = time.process_time()
        loop.run(step)
        seconds += time.process_time() - began
        greedy = loop.policy().network.greedy(states, None)
        share = exact.table.start_value(gamma, greedy) / exact.optimal_value
        reached = min(reached, step if share >= TARGET else math.inf)
    return reached, share, exact.compare(loop.policy()).metrics()["truth/w1"], seconds


def compare(task):
    torch.set_num_threads(1)
    header(task, f"Steps to {TARGET} (median)", "Each seed", "Final share", "W1", "CPU seconds")
    for name, params in METHODS.items():
        steps, share, w1, seconds = zip(*(run(task, params, seed) for seed in SEEDS), strict=True)
        each = ", ".join(f"{x:,}" for x in steps)
        row(
            name,
            f"{median(steps):,}",
            each,
            spread(share, min, 2),
            spread(w1, max, 4),
            round(fmean(seconds)),
        )


def cartpole():
    """Its observations are continuous, so the model is a network."""
    torch.set_num_threads(1)
    env, checks = EnvSpec(id="CartPole-v1"), (3_000, 6_000, 10_000)
    header("CartPole", *(f"Return after {steps:,}" for steps in checks), "CPU seconds")
    for name, given in METHODS.items():
        params = FlowParams(hidden=(64, 64), schedule_steps=checks[-1], **given)
        returns, began = [], time.process_time()
        for seed in SEEDS:
            loop, evaluator = OffPolicyLoop.local(env, params, seed), Evaluator(env, 10)
            for steps in checks:
                episodes = evaluator.play(loop.run(steps).policy().act_batch, range(10))
                returns.append(fmean(each.env_return for each in episodes))
        cells = (spread(returns[at :: len(checks)], min, 0) for at in range(len(checks)))
        row(name, *cells, round((time.process_time() - began) / len(SEEDS)))


if __name__ == "__main__":
    main(ray=False, **{task: partial(compare, task) for task in TASKS}, cartpole=cartpole)
