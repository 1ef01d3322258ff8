"""Plug-ins for tests: tabular Q-learning, variants of it with one fault each, and envs for them."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tabular:
    """It takes `rollout` steps at a time, and so overshoots."""

    def __init__(self, make_env, seed, gamma=0.9, lr=0.5, rollout=1, schedule_steps=7):
        self.env, self.rng = make_env(), np.random.default_rng(seed)
        self.gamma, self.lr, self.rollout = gamma, lr, rollout
        self.q = np.zeros((self.env.observation_space.n, self.env.action_space.n))
        self.obs, self.info = self.env.reset(seed=seed)

    def explore(self):
        return self.rng.integers(self.q.shape[1])

    def train(self, env_steps):
        for _ in range(-(-env_steps // self.rollout) * self.rollout):
            cell = self.obs, self.explore()
            self.obs, reward, terminated, truncated, self.info = self.env.step(cell[1])
            target = reward + self.gamma * self.q[self.obs].max() * (not terminated)
            self.q[cell] += self.lr * (target - self.q[cell])
            if terminated or truncated:
                self.obs, self.info = self.env.reset()

    def act(self, observations):
        return self.q[observations].argmax(1)

    def state(self):
        return {"q": self.q}

    def restore(self, state):
        self.q = state["q"]


class TrainsUnmasked(Tabular):
    def act(self, observations, masks=None):
        return np.where(True if masks is None else masks, self.q[observations], -np.inf).argmax(1)


class Masked(TrainsUnmasked):
    def explore(self):
        return self.rng.choice(np.flatnonzero(self.env.action_masks()))


class ActsUnmasked(Masked):
    def act(self, observations, masks=None):
        return [5] * len(observations)


class NoRestore(Tabular):
    restore = None


class NoSteps(Tabular):
    def train(self):
        pass


class NoSeed(Tabular):
    def __init__(self, env):
        pass


class NoGamma(Tabular):
    def __init__(self, make_env, seed, size):
        super().__init__(make_env, seed)


class Idle(Tabular):
    def train(self, env_steps):
        pass


class Unseeded(Tabular):
    def __init__(self, make_env, seed):
        super().__init__(make_env, None)


class Explores(Tabular):
    def act(self, observations):
        return [self.explore() for _ in observations]


class OneAction(Tabular):
    def act(self, observations):
        return 0


class OutOfRange(Tabular):
    def act(self, observations):
        return [99] * len(observations)


class Objects(Tabular):
    def state(self):
        return {"rng": self.rng}


class Ignores(Tabular):
    def restore(self, state):
        pass


class Forgets(Ignores):
    def state(self):
        return {}


class Forks(Tabular):
    def __init__(self, make_env, seed):
        import cloudpickle

        cloudpickle.dumps(make_env)


class Echo(gymnasium.Env):
    """Observations of every kind, and the named action space. It refuses an action outside it."""

    ACTIONS = {
        "offset": spaces.Discrete(3, start=-1),
        "joint": spaces.MultiDiscrete([2, 3, 4], start=[1, 0, -2]),
        "box": spaces.Box(np.float32([[-3, 0]]), np.float32([[1, 10]])),
        "half_open": spaces.Box(0, np.inf, (2,)),
    }

    def __init__(self, actions):
        self.action_space = self.ACTIONS[actions]
        self.observation_space = spaces.Dict(
            cue=spaces.Discrete(3, start=-1),
            image=spaces.Box(0, 255, (7, 7), np.uint8),
            place=spaces.Box(-9, 9, (2,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        obs, is_done = self.observation_space.sample(), self.np_random.random() < 0.2
        return obs, float(np.sum(action) * obs["cue"]), is_done, False, {"cost": 2}
