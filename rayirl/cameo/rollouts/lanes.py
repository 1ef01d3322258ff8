"""One compiled loop that plays many policies in vector lanes, given an env's compiled step.

Arrays are float32 [field, lane]; a step loops over lanes, which the compiler turns into SIMD.
"""

from functools import cache
from typing import Any

import gymnasium
import numpy as np
from numba import float32 as f32
from numba import types
from numba.core.errors import NumbaError

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.policy import Architecture, squash
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.cameo.rollouts.vectors import LANES, add, if_above, load, splat, store, times
from rayirl.envs.checks import checked_rows
from rayirl.errors import EnvError
from rayirl.utils.compiling import njit

STARTS, PROBE_STEPS = 2_048, 300
_FIELDS = f32[:, ::1]
_STEP = types.void(_FIELDS, _FIELDS, _FIELDS, f32[::1], f32[::1], types.int64)
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}


def mismatch(
    step: CompiledStep, env: gymnasium.Env[Any, Any], architecture: Architecture
) -> str | None:
    """The first difference from `env` along a random walk, taken one step at a time."""
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(PROBE_STEPS):
        action = env.action_space.sample()
        state = np.array(step.state_of(env.unwrapped), np.float32).reshape(-1, 1)
        columns = np.array(action - architecture.actions.start, np.float32).reshape(-1, 1)
        ours = (
            np.zeros((architecture.encoding.width, 1), np.float32),
            *np.zeros((2, 1), np.float32),
        )
        _compile(step.step)(state, columns, *ours, 1)
        obs, reward, terminated, truncated, _ = env.step(action)
        theirs: Any = checked_rows(architecture.encoding, [obs]), reward, terminated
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


class LaneRollouts:
    name = "compiled lanes"

    def __init__(
        self,
        step: CompiledStep,
        env: gymnasium.Env[Any, Any],
        architecture: Architecture,
        max_steps: int,
    ) -> None:
        self.step, self.architecture, self.max_steps = _compile(step.step), architecture, max_steps
        states, rows = [], []
        for start in range(STARTS):
            obs, _ = env.reset(seed=None if start else 0)
            states.append(np.array(step.state_of(env.unwrapped), np.float32))
            rows.append(checked_rows(architecture.encoding, [obs])[0])
        self.starts = np.concatenate([rows, states], axis=1)

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        architecture = self.architecture
        starts = self.starts[seeds % STARTS]
        network = (architecture.widths, architecture.scaling, architecture.actions.limits)
        _play(
            self.step,
            np.require(thetas, np.float32, ["C", "W"]),
            starts,
            *network,
            self.max_steps,
            *into.flat(),
        )


_inlined = njit(forceinline=True, **OPTIONS)


@_inlined
def _larger(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@_inlined
def _add_to(totals: np.ndarray, row: int, value: Any) -> None:
    store(totals, row, add(load(totals, row), value))


@_inlined
def _layer(weights: np.ndarray, at: int, x: np.ndarray, y: np.ndarray, least: float) -> None:
    """y = max(x W + b, least) in each lane, with that lane's own weights."""
    inputs, outputs = len(x), len(y)
    for j in range(outputs):
        total = load(weights, at + inputs * outputs + j)
        for i in range(inputs):
            total = add(total, times(load(weights, at + i * outputs + j), load(x, i)))
        store(y, j, _larger(total, splat(least)))


@_inlined
def _choose(out: np.ndarray, action: np.ndarray) -> None:
    best, chosen = load(out, 0), splat(0)
    for j in range(1, len(out)):
        rival = load(out, j)
        best, chosen = _larger(rival, best), if_above(rival, best, splat(j), chosen)
    store(action, 0, chosen)


@njit(**OPTIONS)
def _fields(count: int) -> np.ndarray:
    """Zeros [count, LANES] that start on a cache line, so that no vector straddles two."""
    room = np.zeros(count * LANES + 16, np.float32)
    start = -np.int64(room.ctypes.data) % 64 // 4
    return room[start : start + count * LANES].reshape(count, LANES)


@njit(error_model="numpy")  # No fast-math, which would assume that bounds are finite.
def _squash(out: np.ndarray, limits: np.ndarray, action: np.ndarray, lanes: int) -> None:
    for j in range(len(out)):
        low, high = limits[0, j], limits[1, j]
        for lane in range(lanes):
            action[j, lane] = squash(out[j, lane], low, high)


_NETWORK = (types.int64[::1], _FIELDS, _FIELDS)
_OUTCOMES = (types.float64[::1], types.int64[::1], _FIELDS, f32[:, :, ::1])


@njit(
    types.void(types.FunctionType(_STEP), _FIELDS, _FIELDS, *_NETWORK, types.int64, *_OUTCOMES),
    **OPTIONS,
)
def _play(
    step: Any,
    thetas: np.ndarray,
    starts: np.ndarray,
    widths: np.ndarray,
    scaling: np.ndarray,
    limits: np.ndarray,
    max_steps: int,
    returns: np.ndarray,
    lengths: np.ndarray,
    sums: np.ndarray,
    traces: np.ndarray,
) -> None:
    """A lane whose episode ends takes the next one, or else the last lane's place."""
    width, size, summed = widths[0], thetas.shape[1], sums.shape[1]
    # All that a lane carries, in one array, so that moving a lane is one copy.
    carried = _fields(size + starts.shape[1] + summed + 2)
    weights, began = carried[:size], carried[size : size + starts.shape[1]]
    obs, state, totals = began[:width], began[width:], carried[-summed - 2 :]
    earned, taken = carried[-2], carried[-1]
    x, hidden = _fields(width), _fields(widths[1])
    out, action = _fields(widths[2]), _fields(summed - 2 * width)
    results = _fields(2)
    reward, over = results[0], results[1]
    over[:] = 1
    playing, begun = np.full(LANES, -1, np.int64), 0
    lanes = ended = min(LANES, len(starts))
    while lanes:
        for lane in range(lanes - 1, -1 if ended else lanes - 1, -1):
            if over[lane] == 0:
                continue
            episode = playing[lane]
            if episode >= 0:
                returns[episode], lengths[episode] = earned[lane], taken[lane]
                for i in range(summed):
                    sums[episode, i] = totals[i, lane]
                for i in range(width if traces.size else 0):
                    traces[episode, lengths[episode], i] = obs[i, lane]
            if begun < len(starts):
                theta = thetas[begun * len(thetas) // len(starts)]
                for i in range(size):
                    weights[i, lane] = theta[i]
                for i in range(len(began)):
                    began[i, lane] = starts[begun, i]
                totals[:, lane], playing[lane], begun = 0, begun, begun + 1
            else:
                lanes -= 1
                playing[lane] = playing[lanes]
                for i in range(len(carried)):
                    carried[i, lane] = carried[i, lanes]

        for i in range(width):
            seen = load(obs, i)
            store(x, i, times(add(seen, splat(-scaling[0, i])), splat(scaling[1, i])))
            _add_to(totals, i, seen)
            _add_to(totals, width + i, _larger(seen, times(seen, splat(-1))))
        _layer(weights, 0, x, hidden, 0)
        _layer(weights, (width + 1) * len(hidden), hidden, out, -3e38)
        if limits.size:
            _squash(out, limits, action, lanes)
        else:
            _choose(out, action)
        for lane in range(lanes if traces.size else 0):
            for i in range(traces.shape[2]):
                value = obs[i, lane] if i < width else action[i - width, lane]
                traces[playing[lane], int(taken[lane]), i] = value

        for row in range(len(results)):  # A step may write only what is not 0.
            store(results, row, splat(0))
        step(state, action, obs, reward, over, lanes)
        for j in range(len(action)):
            _add_to(totals, 2 * width + j, load(action, j))
        _add_to(totals, summed, load(results, 0))
        _add_to(totals, summed + 1, splat(1))
        store(
            results,
            1,
            if_above(load(totals, summed + 1), splat(max_steps - 1), splat(1), load(results, 1)),
        )
        ended = 0
        for lane in range(lanes):
            ended |= over[lane] != 0
