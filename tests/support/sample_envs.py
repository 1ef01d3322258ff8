"""Envs with known answers, and envs that misbehave."""

import ctypes
import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces


class Constant(gymnasium.Env):
    """One state and a reward of 1, for ever."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Counter(gymnasium.Env):
    """Counts its steps in one array that it reuses."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, ends_at=None):
        self.ends_at, self.count = ends_at, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        return self.count, 1.0, self.count[0] == self.ends_at, False, {}


class Riddle(gymnasium.Env):
    """Every kind of space at once. The action that equals `cue` earns 1."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=-1),
        noise=spaces.Tuple(
            [
                spaces.Box(0, 255, (2, 2), np.uint8),
                spaces.MultiBinary(2),
                spaces.MultiDiscrete([2, 3]),
            ]
        ),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        noise = draw(256, size=(2, 2), dtype=np.uint8), draw(2, size=2, dtype=np.int8), draw([2, 3])
        self.obs = {"cue": int(draw(-1, 2)), "noise": noise}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.obs["cue"]), True, False, {}


def misbehave(fault):
    if fault == "hang":
        time.sleep(1e6)
    if fault == "slow":
        time.sleep(2.5)
    if fault == "hang_with_gil":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])
        ctypes.PyDLL(None).sleep(10**6)
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "exit_0":
        raise SystemExit(0)
    if fault == "exit_in_c":
        os._exit(0)
    if fault == "error":
        raise ConnectionError(f"no answer from {os.environ.get('PLANT_DSN')}")


class Unsound(Constant):
    """Has the `fault` in the method `where`, once it has taken `after` steps."""

    def __init__(self, fault=None, where="step", after=0):
        self.fault, self.where, self.steps_left = fault, where, after
        self.enter("init")

    def enter(self, method):
        misbehave(self.fault if method == self.where and self.steps_left <= 0 else None)

    def reset(self, **options):
        self.enter("reset")
        return super().reset(**options)

    def step(self, action):
        self.steps_left -= 1
        self.enter("step")
        return 0, 1.0, True, False, {}

    def close(self):
        self.enter("close")


class HangsOnARunner(Constant):
    """Can be made by the check and by the trial, but not by a remote env runner."""

    def __init__(self):
        if any("Runner" in each for each in psutil.Process().cmdline()):
            misbehave("hang")


class Faulty(gymnasium.Env):
    """A walk with no time limit that misbehaves after `after` steps.

    With a `once` file, only the first process to get that far does so.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, after=50, once=None, pause=0):
        print("an env that talks")
        os.write(1, b"as a compiled simulator does\n")
        self.fault, self.after, self.once, self.steps = fault, after, once, 0
        self.pause = pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        time.sleep(self.pause)
        fault = self.fault if self.steps == self.after else None
        if fault and self.once:
            fault = None if Path(self.once).exists() else fault
            Path(self.once).touch()
        if fault == "raise":
            raise RuntimeError("the valve is stuck")
        if fault == "exit":
            raise SystemExit("no licence")
        misbehave(fault)
        if fault in ("SIGKILL", "SIGTERM"):
            os.kill(os.getpid(), getattr(signal, fault))
            time.sleep(10)
        obs = np.array([np.nan if fault == "nan_obs" else self.np_random.normal()], np.float32)
        return obs, np.nan if fault == "nan_reward" else float(action), False, False, {}


class Corridor(gymnasium.Env):
    """Has no transition table. From 1, step by -1, +1 or +2 to reach 4, at a cost of 1 a step."""

    observation_space = spaces.Discrete(4, start=1)
    action_space = spaces.Discrete(3, start=7)

    def reset(self, *, seed=None, options=None):
        self.place = 1
        return self.place, {}

    def step(self, action):
        self.place = min(max(self.place + {7: -1, 8: 1, 9: 2}[action], 1), 4)
        return self.place, -1.0, self.place == 4, False, {}


def slide(state, action, obs, reward, terminated, lanes):
    for i in range(lanes):
        state[0, i] += 0.1 * action[0, i]
        obs[0, i], reward[i], terminated[i] = state[0, i], -abs(state[0, i]), abs(state[0, i]) > 2


class Slider(gymnasium.Env):
    """Continuous actions, and a compiled step that is right for the default `speed` alone."""

    observation_space = spaces.Box(-3, 3, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, speed=0.1):
        from rayirl.cameo import CompiledStep

        self.speed, self.compiled_step = speed, CompiledStep(slide, lambda env: [env.x])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x += self.speed * float(action[0])
        return np.float32([self.x]), -abs(self.x), abs(self.x) > 2, False, {}


def last_place(observations, actions):
    return observations[-1, 0]


def raises(observations, actions):
    raise KeyError("height")


def gives_nan(observations, actions):
    return np.nan


class FarCoin(gymnasium.Env):
    """Earns 1 at the end of a long walk to either side, but on the left only half the time."""

    observation_space = spaces.Box(-20, 20, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return [0], {}

    def step(self, action):
        self.place += 2 * action - 1
        won = self.place == 20 or (self.place == -20 and self.np_random.random() < 0.5)
        return [self.place], float(won), abs(self.place) == 20, False, {}


class Blinker(gymnasium.Env):
    """A stack of three noisy frames. Choosing the bright side of the newest frame earns 1."""

    observation_space = spaces.Box(0, 255, (3, 8, 8), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = [np.zeros((8, 8), np.uint8)] * 3
        return self._blink(), {}

    def step(self, action):
        reward = float(action == self.side)
        return self._blink(), reward, False, self.np_random.random() < 0.1, {}

    def _blink(self):
        self.side = int(self.np_random.integers(2))
        frame = self.np_random.integers(50, size=(8, 8), dtype=np.uint8)
        frame[:, 4 * self.side : 4 * self.side + 4] += 200
        self.frames = [*self.frames[1:], frame]
        return np.stack(self.frames)


class TiredSlider(Slider):
    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:3], self.steps == 20, {}


class LunarLanderDice(gymnasium.Env):
    """Unusual but legal: 32-bit spaces, observations as arrays, and a name like a Box2D env's."""

    observation_space = action_space = spaces.Discrete(2, dtype=np.int32)
    P = [[[(1.0, 1, action, True)] for action in range(2)]] * 2

    def reset(self, *, seed=None, options=None):
        return np.array(0), {}

    def step(self, action):
        return np.array(1), float(action), True, False, {}
