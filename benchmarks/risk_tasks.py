"""Cautious demonstrators, and the demonstrations of the tasks in `priorities.py`."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE
from scipy.special import softmax

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import FlowParams
from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator, episode_seeds
from rayirl.envs.noise import Noise
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.service import playing

GAMMA, CHOICES, TEMPERATURE = 0.9, 2_000, 0.1
LOTTERIES, DESCRIBED = "risk_envs:Lotteries", "risk_envs:described_lotteries"
HAZARDS, DRIVING = "risk_envs:Hazards-v0", "risk_envs:Driving-v0"


def spec(env, **config):
    return EnvSpec(id=env, config=config, folder=str(HERE))


def saved(demos, name):
    write_table(demos, path := Path(os.environ["RAYIRL_HOME"]) / f"{name}.parquet")
    return str(path)


def cvar_values(table, level):
    """Return the CVaRs [S, A] of the policy that is greedy for them, by policy iteration."""
    policy = table.q_values(GAMMA).argmax(1)
    for _ in range(10):
        z = table.return_distributions(GAMMA, policy)
        values = np.array([[each.cvar(level) for each in actions] for actions in z])
        if (values[np.arange(len(z)), policy] >= values.max(1) - 1e-6).all():
            break
        policy = values.argmax(1)
    return values


@cache
def true_values(env, level):
    """The same for an env with a table. Described lotteries are looked up by their odds."""
    if env == DESCRIBED:
        made = spec(env).make().unwrapped
        values = cvar_values(TabularMDP.of(made), level)
        rows = made.chances.reshape(-1, 10).astype(np.float32)
        known = dict(zip(map(np.ndarray.tobytes, rows), values, strict=False))
        return lambda obs: known[obs[:10].tobytes()]
    return cvar_values(TabularMDP.of(spec(env).make()), level).__getitem__


def cautious_demos(env, level, seed):
    """Return a file of about 2,000 choices by a softmax of each action's CVaR."""
    values, rng = true_values(env, level), np.random.default_rng(seed)
    evaluator = Evaluator(spec(env), 1)

    def act(observations):
        policies = (softmax(values(each) / TEMPERATURE) for each in observations)
        return [int(rng.choice(len(policy), p=policy)) for policy in policies]

    played, steps = [], 0
    for each in episode_seeds(seed, "expert", CHOICES):
        if steps < CHOICES:
            played += evaluator.play(act, [each], traced=True)
            steps += len(played[-1].rewards)
    demos = from_episodes(env, played, Encoding.of(evaluator.envs[0].observation_space))
    return saved(demos, f"{env[10:]}-{level}-{seed}")


def agreement(prizes, level, true_level, draw):
    """Return how often planning for other prizes and another level picks the better new lottery."""
    env = spec(LOTTERIES, draw=draw, choices=1_000).make()
    table, choices = TabularMDP.of(env), len(env.unwrapped.chances)
    learnt = replace(table, reward=np.broadcast_to(prizes, table.reward.shape))
    own, true = (cvar_values(*each).argmax(1) for each in ((learnt, level), (table, true_level)))
    return (own == true)[:choices].mean()


@cache
def driver():
    params = FlowParams(gamma=GAMMA, schedule_steps=40_000)
    return OffPolicyLoop.local(spec(DRIVING), params, seed=0).run(40_000).policy(env=spec(DRIVING))


def driving_demos(seed):
    """Return a file of 40 episodes of an agent that was trained on the true reward."""
    demos = playing.record(driver(), spec(DRIVING), 40, seed, None, Noise(epsilon=0.05))
    return saved(replace(demos, reward=None), f"driving-{seed}")


def keyboard_demos(with_actions):
    """Return a CSV of the episodes in MOUNTAIN_CAR_DEMOS, up to the goal, and their mean steps.

    A row of that file holds the state after its action.
    """
    tables = []
    for number, episode in enumerate(np.load(os.environ["MOUNTAIN_CAR_DEMOS"])):
        rows = episode[: (episode[:, 0] >= 0.5).argmax() + 1]
        table = pd.DataFrame({"episode": number, "position": rows[:, 0], "velocity": rows[:, 1]})
        table["terminated"] = table.position >= 0.5
        tables.append(table.assign(action=np.r_[rows[1:, 2], np.nan]) if with_actions else table)
    path = Path(os.environ["RAYIRL_HOME"]) / f"keyboard-{with_actions}.csv"
    pd.concat(tables).to_csv(path, index=False)
    setting = {"path": str(path), "columns": {"obs": ["position", "velocity"]}}
    return setting, np.mean(list(map(len, tables)))
