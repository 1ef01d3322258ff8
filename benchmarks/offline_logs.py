"""The policies and the logs of the offline benchmarks. They are kept in RAYIRL_HOME."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
import yaml
from common import CONFIGS

import rayirl
from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import FlowParams
from rayirl.agents.sac_params import FlowSACParams
from rayirl.core.model import Player
from rayirl.data.demos.table_files import write_table
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.noise import Noise
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.service import playing

GAMMA = 0.99
LANDER, PENDULUM, CARTPOLE = "LunarLander-v3", "Pendulum-v1", "CartPole-v1"
LAKE, TAXI = "FrozenLake-v1", "Taxi-v3"
RUNS = {
    LANDER: FlowParams.parse(yaml.safe_load((CONFIGS / "lunar_lander.yaml").read_text())["params"]),
    PENDULUM: FlowSACParams(schedule_steps=3_500, warmup_steps=300),
    CARTPOLE: FlowParams(schedule_steps=10_000, n_step=3),
}
"""The online runs whose ten snapshots write the logs, and are the policies to evaluate."""


def scratch(name):
    (folder := Path(os.environ["RAYIRL_HOME"]) / "logs").mkdir(parents=True, exist_ok=True)
    return folder / name


@cache
def snapshots(env):
    folders = [scratch(f"{env}-{tenth}") for tenth in range(1, 11)]
    if not folders[-1].exists():
        torch.set_num_threads(1)
        loop = OffPolicyLoop.local(EnvSpec(id=env), RUNS[env], seed=0)
        for tenth, folder in enumerate(folders, 1):
            loop.run(tenth * RUNS[env].schedule_steps // 10).policy(env=EnvSpec(id=env)).save(
                folder
            )
    return [rayirl.load(folder) for folder in folders]


@cache
def mean_return(model):
    episodes = Evaluator(model.env, 10).play(model.act_batch, range(30))
    return np.mean([each.env_return for each in episodes])


def nearest(env, score):
    return min(snapshots(env), key=lambda model: abs(mean_return(model) - score))


class FixedPolicy(Player):
    """Always takes one action."""

    params, gamma = FlowParams(), GAMMA

    def __init__(self, env, action=0):
        self.env, self.action = EnvSpec(id=env), action
        with self.env.make() as made:
            self.encoding = Encoding.of(made.observation_space)
            self.actions, self.mdp = Actions.of(made.action_space), find_mdp(made)

    def choose(self, obs, mask):
        return self.actions.read([self.action] * len(obs))


class Opposite(FixedPolicy):
    """Of two actions, takes the one that `model` does not."""

    def __init__(self, model):
        super().__init__(model.env.id)
        self.choose = lambda obs, mask: 1 - model.choose(obs, mask)


class TablePolicy(FixedPolicy):
    """An optimal policy of a tabular env, but random in the fraction `wrong` of its states."""

    def __init__(self, env, wrong=0, seed=0):
        super().__init__(env)
        self.table, rng = self.mdp[0], np.random.default_rng(seed)
        best = self.table.q_values(GAMMA).argmax(1)
        random = rng.integers(self.actions.count, size=len(best))
        self.policy = np.where(rng.random(len(best)) < wrong, random, best)

    def choose(self, obs, mask):
        return self.policy[obs[:, 0].astype(int)]


def record(name, models, episodes, seed=100, rewards=True, **noise):
    """Return a folder with a file from each model, as `rayirl demos record` writes it."""
    if not (folder := scratch(f"{name}-{seed}")).exists():
        for number, model in enumerate(models):
            count = episodes // len(models)
            demos = playing.record(
                model, model.env, count, 100 * seed + number, None, Noise(**noise)
            )
            write_table(
                demos if rewards else replace(demos, reward=None), folder / f"{number}.parquet"
            )
    return str(folder)


def log(env, quality, seed=100, rewards=True):
    """Return a log of 200 episodes: random, of a middling snapshot, or of all ten."""
    noise = {"std": 0.3} if env == PENDULUM else {"epsilon": 0.1}
    models, noise = {
        "random": lambda: (snapshots(env)[:1], {"epsilon": 1}),
        "medium": lambda: ([nearest(env, {LANDER: 110, PENDULUM: -600}[env])], noise),
        "mixed": lambda: (snapshots(env), noise),
    }[quality]()
    return record(
        f"{env}-{quality}{'' if rewards else '-unlabelled'}", models, 200, seed, rewards, **noise
    )
