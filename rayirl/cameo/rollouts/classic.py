"""Compiled steps of Gymnasium's classic control envs, at their default settings."""

import math
from operator import attrgetter

import numpy as np
from gymnasium.envs import classic_control
from numba import float32 as f32

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.rollouts.lanes import OPTIONS
from rayirl.utils.compiling import njit

Lanes = np.ndarray
_inlined = njit(inline="always", **OPTIONS)


@_inlined
def _wrap(angle: float) -> float:
    return angle - f32(2 * math.pi) * np.floor(angle * f32(0.5 / math.pi) + f32(0.5))


@_inlined
def sincos(angle: float) -> tuple[float, float]:
    """By Taylor series at half the angle. A call to the maths library would not vectorise."""
    x = f32(0.5) * _wrap(angle)
    s = x * x
    sin = f32(-1 / 5040) + s * (f32(1 / 362880) - s * f32(1 / 39916800))
    sin = x * (f32(1) + s * (f32(-1 / 6) + s * (f32(1 / 120) + s * sin)))
    cos = f32(-1 / 720) + s * (f32(1 / 40320) - s * f32(1 / 3628800))
    cos = f32(1) + s * (f32(-1 / 2) + s * (f32(1 / 24) + s * cos))
    return f32(2) * sin * cos, f32(1) - f32(2) * sin * sin


@_inlined
def _clip(x: float, limit: float) -> float:
    return min(max(x, -f32(limit)), f32(limit))


@_inlined
def _show(state: Lanes, obs: Lanes, lanes: int) -> None:
    """A loop of its own: with too many arrays in one, the compiler gives up on vectorising."""
    for field in range(len(state)):
        source, copy = state[field], obs[field]
        for i in range(lanes):
            copy[i] = source[i]


@_inlined
def _show_angle(angle: Lanes, cos: Lanes, sin: Lanes, lanes: int) -> None:
    for i in range(lanes):
        sin[i], cos[i] = sincos(angle[i])


def cart_pole(
    state: Lanes, action: Lanes, obs: Lanes, reward: Lanes, over: Lanes, lanes: int
) -> None:
    x, speed, angle, spin, right = state[0], state[1], state[2], state[3], action[0]
    for i in range(lanes):
        sin, cos = sincos(angle[i])
        push = (f32(20) * right[i] - f32(10) + f32(0.05) * spin[i] * spin[i] * sin) * f32(1 / 1.1)
        turn = (f32(9.8) * sin - cos * push) / (f32(2 / 3) - f32(0.05 / 1.1) * cos * cos)
        x[i] += f32(0.02) * speed[i]
        speed[i] += f32(0.02) * (push - f32(0.05 / 1.1) * turn * cos)
        angle[i] += f32(0.02) * spin[i]
        spin[i] += f32(0.02) * turn
    for i in range(lanes):
        reward[i], over[i] = 1, (abs(x[i]) > f32(2.4)) | (abs(angle[i]) > f32(math.pi / 15))
    _show(state, obs, lanes)


@_inlined
def _swing(a: float, b: float, da: float, db: float, torque: float) -> tuple[float, float]:
    """The angular accelerations of the acrobot's two joints."""
    (sin_a, cos_a), (sin_b, cos_b) = sincos(a), sincos(b)
    d1, d2 = f32(3.5) + cos_b, f32(1.25) + f32(0.5) * cos_b
    phi2 = f32(4.9) * (sin_a * cos_b + cos_a * sin_b)
    phi1 = -(f32(0.5) * db + da) * db * sin_b + f32(14.7) * sin_a + phi2
    ddb = (torque + d2 / d1 * phi1 - f32(0.5) * da * da * sin_b - phi2) / (f32(1.25) - d2 * d2 / d1)
    return -(d2 * ddb + phi1) / d1, ddb


def acrobot(
    state: Lanes, action: Lanes, obs: Lanes, reward: Lanes, over: Lanes, lanes: int
) -> None:
    first, second, first_spin, second_spin, choice = (
        state[0],
        state[1],
        state[2],
        state[3],
        action[0],
    )
    half, whole, two = f32(0.1), f32(0.2), f32(2)
    for i in range(lanes):  # One Runge-Kutta step.
        a, b, da1, db1, torque = (
            first[i],
            second[i],
            first_spin[i],
            second_spin[i],
            choice[i] - f32(1),
        )
        p1, q1 = _swing(a, b, da1, db1, torque)
        da2, db2 = da1 + half * p1, db1 + half * q1
        p2, q2 = _swing(a + half * da1, b + half * db1, da2, db2, torque)
        da3, db3 = da1 + half * p2, db1 + half * q2
        p3, q3 = _swing(a + half * da2, b + half * db2, da3, db3, torque)
        da4, db4 = da1 + whole * p3, db1 + whole * q3
        p4, q4 = _swing(a + whole * da3, b + whole * db3, da4, db4, torque)
        first[i] = _wrap(a + f32(0.2 / 6) * (da1 + two * (da2 + da3) + da4))
        second[i] = _wrap(b + f32(0.2 / 6) * (db1 + two * (db2 + db3) + db4))
        first_spin[i] = _clip(da1 + f32(0.2 / 6) * (p1 + two * (p2 + p3) + p4), 4 * math.pi)
        second_spin[i] = _clip(db1 + f32(0.2 / 6) * (q1 + two * (q2 + q3) + q4), 9 * math.pi)
    cos_a, sin_a, cos_b, sin_b = obs[0], obs[1], obs[2], obs[3]
    _show_angle(first, cos_a, sin_a, lanes)
    _show_angle(second, cos_b, sin_b, lanes)
    _show(state[2:], obs[4:], lanes)
    for i in range(lanes):
        over[i] = sin_a[i] * sin_b[i] - cos_a[i] * (f32(1) + cos_b[i]) > f32(1)
        reward[i] = over[i] - f32(1)


def mountain_car(
    state: Lanes, action: Lanes, obs: Lanes, reward: Lanes, over: Lanes, lanes: int
) -> None:
    place, speed, choice = state[0], state[1], action[0]
    for i in range(lanes):
        pull = f32(0.001) * (choice[i] - f32(1)) - f32(0.0025) * sincos(f32(3) * place[i])[1]
        v = _clip(speed[i] + pull, 0.07)
        x = min(max(place[i] + v, f32(-1.2)), f32(0.6))
        place[i], speed[i] = x, f32(0) if (x <= f32(-1.2)) & (v < 0) else v
        reward[i], over[i] = -1, (x >= f32(0.5)) & (v >= 0)
    _show(state, obs, lanes)


def pendulum(
    state: Lanes, action: Lanes, obs: Lanes, reward: Lanes, over: Lanes, lanes: int
) -> None:
    angle, spin, asked = state[0], state[1], action[0]
    for i in range(lanes):
        a, torque = _wrap(angle[i]), _clip(asked[i], 2)
        reward[i] = -(a * a + f32(0.1) * spin[i] * spin[i] + f32(0.001) * torque * torque)
        spin[i] = _clip(spin[i] + f32(0.75) * sincos(a)[0] + f32(0.15) * torque, 8)
        angle[i], over[i] = a + f32(0.05) * spin[i], 0
    _show_angle(angle, obs[0], obs[1], lanes)
    _show(state[1:], obs[2:], lanes)


STEPS = {
    kind: CompiledStep(step, attrgetter("state"))
    for kind, step in {
        classic_control.CartPoleEnv: cart_pole,
        classic_control.AcrobotEnv: acrobot,
        classic_control.MountainCarEnv: mountain_car,
        classic_control.PendulumEnv: pendulum,
    }.items()
}
