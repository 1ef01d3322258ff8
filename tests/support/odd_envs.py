"""Envs as users write them: legal in a plain Gymnasium loop but unusual, or with one mistake."""

import functools
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Doors(gymnasium.Env):
    """The observation says which of two doors pays `prize`. Opening either ends the episode."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, prize=1, offset=0):
        self.prize, self.offset = prize, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = int(self.np_random.random() < 0.5)
        return self.sign(), {}

    def step(self, action):
        return self.sign(), self.prize * float(action == self.door), True, False, {}

    def sign(self):
        return np.array([self.offset + self.door], self.observation_space.dtype)


# Constructors and factories.


class Consuming(Doors):
    def __init__(self, rules):
        super().__init__(rules["prizes"].pop())


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amounts):
        super().__init__(env)
        self.amount = amounts.pop()

    def reward(self, reward):
        return reward + self.amount


class ForRLlib(Doors):
    def __init__(self, config):
        super().__init__(config.pop("prize", 1) + config.worker_index)


class OptionalConfig(Doors):
    def __init__(self, env_config=None):
        super().__init__(env_config.get("prize", 1))


class DefaultConfig(Doors):
    def __init__(self, config=None, **unused):
        super().__init__((config or {"prize": 2})["prize"])


class ConfigOrKeywords(Doors):
    def __init__(self, config=None, **options):
        super().__init__(**options)


class Keeping(Doors):
    """Keeps its arguments for a test to inspect."""

    def __init__(
        self,
        goal=(0, 0),
        walls: list[tuple[int, int]] | None = None,
        weights: np.ndarray | None = None,
        level=0.5,
        anything=None,
        max_episode_steps=None,
    ):
        super().__init__()
        self.given = locals()


class Priced(Doors):
    def __init__(self, prices: dict | None = None, prize=1):
        super().__init__(prize)


class Hashing(Doors):
    def __init__(self, cell, early=True):
        super().__init__()
        self.cell = {cell} if early else cell

    def step(self, action):
        assert isinstance(self.cell, set) or self.cell not in {(9, 9)}
        return super().step(action)


def make_doors(prize=1):
    return Doors(prize)


def make_thunk(prize=1):
    return lambda: Doors(prize)


def make_for_rllib(env_config):
    return Doors(**env_config)


def make_pole(**options):
    return gymnasium.make("CartPole-v1", **options)


def make_vector():
    return gymnasium.make_vec("CartPole-v1", 2)


def make_nothing():
    Doors()


make_rich = functools.partial(Doors, prize=7)
make_once = functools.cache(make_doors)
instance = Doors()


# Types.


class Arrays(Doors):
    """Calls a NumPy method on its action, and returns its reward and flags in arrays and lists."""

    def step(self, action):
        obs, reward, *_ = super().step(action.item())
        return obs, np.array([reward]), np.array([True]), [False], None


class Scribbling(Doors):
    """Writes into its action, and into one observation that all copies share."""

    action_space = spaces.Box(-1, 1, (1,))
    shared = np.zeros(1)

    def sign(self):
        self.shared[:] = self.door
        return self.shared

    def step(self, action):
        action *= 0
        return super().step(0)


class SharedDoor(Doors):
    state: ClassVar = {}

    def reset(self, *, seed=None, options=None):
        started = super().reset(seed=seed)
        self.state["door"] = self.door
        return started

    def step(self, action):
        self.door = self.state["door"]
        return super().step(action)


class GlobalGenerator(Doors):
    """Correct, though it samples from generators other than `np_random`."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        self.action_space.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.prize = np.random.random() + self.action_space.sample()
        return super().step(action)


class Unseeded(Doors):
    def sign(self):
        return np.random.default_rng().random(1)


class RarelyUnseeded(Doors):
    """One step in 25 pays double, using an unseeded generator that all copies share."""

    generator = np.random.default_rng(0)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 1.0 + (self.generator.random() < 0.04), *rest


class RandomLayout(Doors):
    def __init__(self):
        super().__init__(offset=np.random.default_rng().random())


# Observations.


class Picture(Doors):
    """The door's half of an image has the value `lit`."""

    def __init__(self, lit, high=255, dtype="uint8"):
        super().__init__()
        self.lit = lit
        self.observation_space = spaces.Box(0, high, (8, 8, 1), np.dtype(dtype).type)

    def sign(self):
        image = np.zeros((8, 8, 1))
        image[4 * self.door : 4 * self.door + 4] = self.lit
        return image


class Counting(Doors):
    observation_space = spaces.Box(0, 2**62, (1,), np.int64)


class Halves(Doors):
    observation_space = spaces.Box(0, 1, (1,), np.int64)

    def sign(self):
        return np.array([self.door / 2])


class Undeclared(Doors):
    observation_space = spaces.Dict(hour=spaces.Discrete(1))

    def sign(self):
        return {"hour": 0, "door": self.door}


# Running statistics.


def make_normalized(**options):
    env = wrappers.NormalizeObservation(Doors(**options))
    env = wrappers.TransformObservation(env, lambda obs: obs.clip(-10, 10), env.observation_space)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)


def make_frozen():
    env = wrappers.NormalizeObservation(Doors())
    env.obs_rms.mean += 5
    env.update_running_mean = False
    return env


gymnasium.register("NormalizedDoors-v0", make_normalized)


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


# Mistakes.


class Typo(Doors):
    def step(self, action):
        return self.sing(), 0.0, True, False, {}


class TypoWrapper(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward * self.factr


class Unclosable(Doors):
    def close(self):
        self.file.close()


class Answering(Doors):
    """Its step returns `rest` after the observation."""

    def __init__(self, rest):
        super().__init__()
        self.rest = rest

    def step(self, action):
        return self.sign(), *self.rest


class Summed(gymnasium.RewardWrapper):
    def reward(self, reward):
        return sum(reward)


class NoSeed(Doors):
    def reset(self):
        return np.zeros(1)


class NoInfo(Doors):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class NoSpaces(gymnasium.Env):
    pass


# Stand-ins for the classes of the old package, which rayirl recognises by their module.
class OldEnv(type("Env", (), {"__module__": "gym.core"})):
    pass


class OldSpaces(Doors):
    action_space = type("Discrete", (), {"__module__": "gym.spaces.discrete"})()


class NeedsInts(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action.bit_length(), True, False, {}
