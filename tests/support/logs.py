"""Logs of simple policies, and trials on them that run in this process."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from rayirl.agents.params import FlowParams
from rayirl.core.model import Player
from rayirl.core.training import Budget
from rayirl.data.demos.table_files import write_table
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.noise import Noise
from rayirl.envs.spec import EnvSpec
from rayirl.service import playing
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan

SLIPPERY = EnvSpec(id="FrozenLake-v1")


class Rule(Player):
    """Acts by a function of encoded observations [B, width]."""

    params, gamma = FlowParams(), 0.9

    def __init__(self, env, function):
        self.env, self.function = env, function
        with env.make() as made:
            self.encoding = Encoding.of(made.observation_space)
            self.actions = Actions.of(made.action_space)

    def choose(self, obs, mask):
        return self.function(obs)


def always(env, action):
    return Rule(env, lambda obs: np.array([action] * len(obs)))


def by_table(env, actions):
    return Rule(env, lambda obs: actions[obs[:, 0].astype(int)])


def write_log(policy, episodes, path, seed=0, **noise):
    write_table(playing.record(policy, policy.env, episodes, seed, None, Noise(**noise)), path)
    return str(path)


def offline_plan(dataset, algorithm="flow_dqn", updates=10, **keys):
    experiment = {"name": "logs", "algorithm": algorithm, "dataset": dataset}
    return make_plan(Source.of(experiment | {"stop": {"updates": updates}} | keys, ()))


def training_of(plan, folder):
    (record,) = plan.create(Path(tempfile.mkdtemp(dir=folder))).trials.values()
    return resolve_name(record.trial.spec.training)(record.trial)


def trained(plan, folder):
    """Return the outcome of a plan's one trial."""
    training, stop, metrics = training_of(plan, folder), plan.experiment.stop, {}
    while not stop.reached(metrics):
        metrics = training.step(Budget.of(stop, 0))
    return training.finish()
