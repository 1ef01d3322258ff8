"""Rollouts of many policies in one compiled SIMD loop, for an env that has a `CompiledStep`.

Each SIMD lane plays one episode, with its own copy of the env and its own policy's weights. Arrays
are float32 [field, lane], so that a row is one vector.
"""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import Env
from numba import float32 as f32
from numba import types
from numba.core.errors import NumbaError

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.policy import Architecture, ArrayTuple, squash
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.cameo.rollouts.vectors import LANES, add, if_above, load, splat, store, times
from rayirl.envs.checks import encode_checked
from rayirl.errors import EnvError
from rayirl.utils.compiling import njit

STARTS, PROBE_STEPS = 2_048, 300
_FIELDS = f32[:, ::1]
_STEP = types.void(_FIELDS, _FIELDS, _FIELDS, f32[::1], f32[::1], types.int64)
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}


def mismatch(step: CompiledStep, env: Env[Any, Any], architecture: Architecture) -> str | None:
    """Describe the first difference between `step` and `env` under random actions, if any.

    Each step starts from the env's state, so that rounding errors do not accumulate.
    """
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(PROBE_STEPS):
        action = env.action_space.sample()
        state = np.array(step.state_of(env.unwrapped), np.float32).reshape(-1, 1)
        columns = np.array(action - architecture.actions.start, np.float32).reshape(-1, 1)
        outputs = np.zeros((architecture.encoding.width + 2, 1), np.float32)
        ours = (outputs[:-2], outputs[-2], outputs[-1])
        _compile(step.step)(state, columns, *ours, 1)
        obs, reward, terminated, truncated, _ = env.step(action)
        theirs: Any = encode_checked(architecture.encoding, [obs]), reward, terminated
        for name, mine, true in zip(("obs", "reward", "terminated"), ours, theirs, strict=True):
            if not np.allclose(mine.ravel(), np.ravel(true), rtol=1e-3, atol=1e-3):
                return f"{name} {mine.ravel()} where the env gave {np.ravel(true)}"
        if terminated or truncated:
            env.reset()
    return None


@cache
def _compile(step: Any) -> Any:
    step = getattr(step, "py_func", step)  # Its author may have decorated it already.
    # Only our own steps are cached on disk: numba misses a change in what a function calls.
    try:
        return njit(_STEP, **OPTIONS | {"cache": step.__module__.startswith("rayirl.")})(step)
    except NumbaError as error:
        raise EnvError(f"numba cannot compile the env's compiled_step: {error}") from error


class SimdRollouts:
    """Plays episodes from STARTS initial states, which the env's own `reset` gave."""

    name = "compiled step"

    def __init__(
        self, step: CompiledStep, env: Env[Any, Any], architecture: Architecture, max_steps: int
    ) -> None:
        self.step, self.architecture, self.max_steps = _compile(step.step), architecture, max_steps
        states, rows = [], []
        for start in range(STARTS):
            obs, _ = env.reset(seed=None if start else 0)
            states.append(np.array(step.state_of(env.unwrapped), np.float32))
            rows.append(encode_checked(architecture.encoding, [obs])[0])
        self.starts = np.concatenate([rows, states], axis=1)

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        architecture = self.architecture
        network = (architecture.widths, architecture.scaling, architecture.actions.limits)
        thetas = np.require(thetas, np.float32, ["C", "W"])
        _play(self.step, thetas, self.starts[seeds % STARTS], network, self.max_steps, into.flat())


_inlined = njit(forceinline=True, **OPTIONS)


@_inlined
def _maximum(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@_inlined
def _add_to(totals: np.ndarray, row: int, value: Any) -> None:
    store(totals, row, add(load(totals, row), value))


@_inlined
def _layer(weights: np.ndarray, at: int, x: np.ndarray, y: np.ndarray, floor: float) -> None:
    """Set y = max(x W + b, floor) in each lane, whose W and b start at `weights[at]`."""
    inputs, outputs = len(x), len(y)
    for j in range(outputs):
        total = load(weights, at + inputs * outputs + j)
        for i in range(inputs):
            total = add(total, times(load(weights, at + i * outputs + j), load(x, i)))
        store(y, j, _maximum(total, splat(floor)))


@_inlined
def _argmax(out: np.ndarray, action: np.ndarray) -> None:
    """Write the index of each lane's largest output to `action`."""
    best, chosen = load(out, 0), splat(0)
    for j in range(1, len(out)):
        value = load(out, j)
        best, chosen = _maximum(value, best), if_above(value, best, splat(j), chosen)
    store(action, 0, chosen)


@njit(**OPTIONS)
def _fields(count: int) -> np.ndarray:
    """Return zeros [count, LANES], aligned to a cache line so that no load straddles two."""
    buffer = np.zeros(count * LANES + 16, np.float32)
    start = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + count * LANES].reshape(count, LANES)


@njit(error_model="numpy")  # No fast-math, which would assume that bounds are finite.
def _squash(out: np.ndarray, limits: np.ndarray, action: np.ndarray, lanes: int) -> None:
    for j in range(len(out)):
        low, high = limits[0, j], limits[1, j]
        for lane in range(lanes):
            action[j, lane] = squash(out[j, lane], low, high)


_NETWORK = types.Tuple((types.int64[::1], _FIELDS, _FIELDS))
_OUTCOMES = types.Tuple((types.float64[::1], types.int64[::1], _FIELDS, f32[:, :, ::1]))
_PLAY = types.void(types.FunctionType(_STEP), _FIELDS, _FIELDS, _NETWORK, types.int64, _OUTCOMES)


@njit(_PLAY, **OPTIONS)
def _play(
    step: Any, thetas: np.ndarray, starts: np.ndarray, net: ArrayTuple, limit: int, into: ArrayTuple
) -> None:
    """Play an episode of at most `limit` steps from each (observation, state) row of `starts`.

    Each pass of the loop refills the lanes whose episodes ended, runs the policies and steps the
    envs. When no episode is left to start, the last active lane moves into a finished one's place,
    so that the active lanes are always the first `lanes`.
    """
    widths, scaling, limits = net
    returns, lengths, sums, traces = into
    width, size, summed = widths[0], thetas.shape[1], sums.shape[1]
    # A lane's weights, observation, state and totals are in one array, so moving it is one copy.
    lane_data = _fields(size + starts.shape[1] + summed + 2)
    weights, env_data = lane_data[:size], lane_data[size : size + starts.shape[1]]
    obs, state, totals = env_data[:width], env_data[width:], lane_data[-summed - 2 :]
    lane_returns, lane_lengths = lane_data[-2], lane_data[-1]
    x, hidden = _fields(width), _fields(widths[1])
    out, action = _fields(widths[2]), _fields(summed - 2 * width)
    results = _fields(2)
    reward, done = results[0], results[1]
    done[:] = 1
    episode_of, started = np.full(LANES, -1, np.int64), 0
    lanes = ended = min(LANES, len(starts))
    while lanes:
        for lane in range(lanes - 1 if ended else -1, -1, -1):
            if done[lane] == 0:
                continue
            episode = episode_of[lane]
            if episode >= 0:
                returns[episode], lengths[episode] = lane_returns[lane], lane_lengths[lane]
                for i in range(summed):
                    sums[episode, i] = totals[i, lane]
                for i in range(width if traces.size else 0):
                    traces[episode, lengths[episode], i] = obs[i, lane]
            if started < len(starts):
                theta = thetas[started * len(thetas) // len(starts)]
                for i in range(size):
                    weights[i, lane] = theta[i]
                for i in range(len(env_data)):
                    env_data[i, lane] = starts[started, i]
                totals[:, lane], episode_of[lane], started = 0, started, started + 1
            else:
                lanes -= 1
                episode_of[lane] = episode_of[lanes]
                for i in range(len(lane_data)):
                    lane_data[i, lane] = lane_data[i, lanes]

        for i in range(width):
            entry = load(obs, i)
            store(x, i, times(add(entry, splat(-scaling[0, i])), splat(scaling[1, i])))
            _add_to(totals, i, entry)
            _add_to(totals, width + i, _maximum(entry, times(entry, splat(-1))))
        _layer(weights, 0, x, hidden, 0)
        _layer(weights, (width + 1) * len(hidden), hidden, out, -3e38)
        if limits.size:
            _squash(out, limits, action, lanes)
        else:
            _argmax(out, action)
        for lane in range(lanes if traces.size else 0):
            for i in range(traces.shape[2]):
                value = obs[i, lane] if i < width else action[i - width, lane]
                traces[episode_of[lane], int(lane_lengths[lane]), i] = value

        for row in range(len(results)):  # A step need not write its zeros.
            store(results, row, splat(0))
        step(state, action, obs, reward, done, lanes)
        for j in range(len(action)):
            _add_to(totals, 2 * width + j, load(action, j))
        _add_to(totals, summed, load(results, 0))
        _add_to(totals, summed + 1, splat(1))
        steps = load(totals, summed + 1)
        store(results, 1, if_above(steps, splat(limit - 1), splat(1), load(results, 1)))
        ended = 0
        for lane in range(lanes):
            ended |= done[lane] != 0
