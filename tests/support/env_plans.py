"""Experiments, plans and env specs for the envs of `odd_envs`."""

import numpy as np

from rayirl.envs.episodes import Evaluator
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan

NORMALIZE_OBS = "gymnasium.wrappers:NormalizeObservation"
NORMALIZE_REWARD = "gymnasium.wrappers:NormalizeReward"


def experiment(env, config=None, wrappers=(), **keys):
    """Return a short DQN experiment on a Gymnasium id, or on a name in `odd_envs`."""
    named = env if "-v" in env and "Doors" not in env else f"odd_envs:{env}"
    given = {"env": named, "env_config": config or {}, "wrappers": list(wrappers)}
    return {"algorithm": "dqn", "stop": {"env_steps": 1000}} | given | keys


def plan(*arguments, overrides=(), **keys):
    return make_plan(Source.of(experiment(*arguments, **keys), overrides))


def env_spec(*arguments, **keys):
    return plan(*arguments, **keys).trials[0].env


def best_return(env):
    """Return the reward for opening the right door of a `Doors` env."""
    env.reset(seed=0)
    return env.step(env.unwrapped.door)[1]


def mean_return(model, env=None):
    """Return a model's mean return over 20 episodes of the spec `env`, by default its own."""
    episodes = Evaluator(env or model.env, 4).play(model.act_batch, range(20))
    return np.mean([each.env_return for each in episodes])
