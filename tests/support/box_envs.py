"""Envs with Box actions whose best policies and returns are known, and demonstrations of them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from torch import nn

from rayirl.agents.loop import OffPolicyLoop
from rayirl.core.catalogue import ALGORITHMS
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec


class Aim(gymnasium.Env):
    """Each of `steps` steps earns `scale` * (1 - the squared miss), with the miss within [-1, 1].

    The observation is the target, as a fraction of the action's range, and the steps left. It
    refuses an action outside its space.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, low=-1, high=1, shape=(1,), dtype="float32", scale=1.0, steps=1, **options):
        low, high = (np.broadcast_to(np.array(end, dtype), shape) for end in (low, high))
        self.action_space = Box(low, high, dtype=np.dtype(dtype).type)
        self.observation_space = Box(0, steps, (2,))
        self.scale, self.steps, self.render_mode = scale, steps, options.get("render_mode")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(self.steps), {}

    def step(self, action):
        space = self.action_space
        assert space.contains(action), action
        width = np.minimum(space.high.astype(float) - space.low, 1e9)
        miss = (action - self.best(self.obs)) / np.where(width > 0, width, 1)
        reward = self.scale * (1 - np.square(miss).mean())
        return self._observe(self.obs[1] - 1), reward, bool(self.obs[1] == 0), False, {}

    def best(self, obs):
        low, high = (end.clip(-1e9, 1e9) for end in (self.action_space.low, self.action_space.high))
        return low + obs[0] * (high - low)

    def render(self):
        return np.full((20, 20, 3), 255 * self.obs[0], np.uint8)

    def _observe(self, left):
        self.obs = np.float32([self.np_random.uniform(0.2, 0.8), left])
        return self.obs


class Glide(gymnasium.Env):
    """A point on a line, which earns minus its distance from 0.5. An action is its velocity."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 0, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = (self.x + action / 10).clip(-1, 1)
        return self.x, -abs(float(self.x[0]) - 0.5), False, False, {}


class Encoder(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 16), nn.Tanh())


GLIDE = EnvSpec(id="box_envs:Glide", config={"max_episode_steps": 20})


def aim(**config):
    return EnvSpec(id="box_envs:Aim", config=config)


def glide_demos(count=3):
    def act(observations):
        return (10 * (0.5 - np.array(observations))).clip(-3, 3)

    played = Evaluator(GLIDE, 1).play(act, range(count), traced=True)
    return from_episodes("the expert", played, Encoding.of(Glide.observation_space))


def box_loop(env_spec, algorithm="flow_sac", seed=0, device="cpu", **params):
    """Return a small loop. Inverse RL gets demonstrations of `GLIDE`."""
    small = {"hidden": (32, 32), "warmup_steps": 200, "batch_size": 64, "evaluation_updates": 20}
    small["schedule_steps"] = 1_000
    spec = ALGORITHMS[algorithm]
    demos = glide_demos() if spec.data else None
    return OffPolicyLoop.local(env_spec, spec.params.parse(small | params), seed, demos, device)
