"""Small tasks and learners for the tests of inverse RL."""

import gymnasium
import numpy as np
from gymnasium import spaces
from loops import SEED, demonstrate, irl_loop

from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.irl.cloning import Cloning
from rayirl.irl.demo_params import CloningParams, MaxEntParams
from rayirl.irl.maxent import MaxEnt
from rayirl.irl.metrics import IRLMetrics


class Lock(gymnasium.Env):
    """In state s of 0 to 2, action s leads on, and any other ends the episode in state 3.

    From state 2 the right action ends it in state 4, or if `endless` leads back to state 0.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3)

    def __init__(self, endless=False):
        self.after = [1, 2, 0 if endless else 4]

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = self.after[action] if action == self.state else 3
        return self.state, 0.0, self.state >= 3, False, {}


def lock_loop(algorithm, endless=False, **params):
    env_spec = EnvSpec(id="imitation:Lock", config={"endless": endless, "max_episode_steps": 30})
    played = Evaluator(env_spec, 1).play(lambda states: states, range(5), traced=True)
    demos = from_episodes("the expert", played, Encoding.of(Lock.observation_space))
    return irl_loop(env_spec, algorithm, demos=demos, **params)


def metrics_of(env_spec, params, demos=None):
    return IRLMetrics(demos or demonstrate(env_spec), params, env_spec, {}, None)


def maxent(env_spec, **params):
    params = MaxEntParams(**params)
    known = metrics_of(env_spec, params)
    return MaxEnt(known, params, SEED), known


def cloning(obs, action, action_space, **params):
    expert = Transitions(obs, action, obs, np.zeros(len(obs), bool))
    encoding = Encoding.of(spaces.Box(-9, 9, obs.shape[1:]))
    return Cloning(expert, encoding, Actions.of(action_space), CloningParams(**params), SEED)
