"""Small off-policy loops and demonstrations."""

import os

import torch

from rayirl.agents.loop import OffPolicyLoop
from rayirl.core.catalogue import ALGORITHMS
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP

SEED = int(os.environ.get("TEST_SEED", "0"))
"""The seed of the tests in `learning/`, which must pass with any."""
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
LAKE = EnvSpec(id="FrozenLake-v1", config={"is_slippery": False})
POLE = EnvSpec(id="CartPole-v1")


def q_loop(env, config=None, algorithm="flow_dqn", device="cpu", seed=SEED, **params):
    small = {"hidden": (32, 32), "warmup_steps": 200, "lr": 3e-3}
    params = ALGORITHMS[algorithm].params.parse(small | params)
    return OffPolicyLoop.local(EnvSpec(id=env, config=config or {}), params, seed, device=device)


def irl_loop(env_spec, algorithm="dist_irl", demos=None, device="cpu", **params):
    small = {"gamma": 0.9, "hidden": (32,), "warmup_steps": 100, "schedule_steps": 512}
    params = ALGORITHMS[algorithm].params.parse(small | params)
    return OffPolicyLoop.local(env_spec, params, SEED, demos or demonstrate(env_spec), device)


def train(loop, steps=None):
    """Train for `steps` more env steps, by default the whole schedule, and return the model."""
    return loop.run(loop.status.env_steps + (steps or loop.params.schedule_steps)).model()


def learner_of(loop):
    return loop.call_learner(lambda learner: learner)


def demonstrate(env_spec, count=5):
    """Optimal where there is a table; otherwise always action 1."""
    evaluator = Evaluator(env_spec, 1)
    table = TabularMDP.of(evaluator.envs[0])
    best = table and table.q_values(0.9).argmax(1).tolist()
    played = evaluator.play(lambda seen: [best[seen[0]] if table else 1], range(count), traced=True)
    return from_episodes("the expert", played, Encoding.of(evaluator.envs[0].observation_space))
