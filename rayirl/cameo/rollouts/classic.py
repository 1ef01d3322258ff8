"""Compiled steps of Gymnasium's classic control envs, at their default settings.

Each has the signature that `CompiledStep` describes, with `done` for `terminated`. Constants are
float32, so that the loops over the n env copies vectorise.
"""

import math
from operator import attrgetter

import numpy as np
from gymnasium.envs import classic_control
from numba import float32 as f32

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.rollouts.simd import OPTIONS
from rayirl.utils.compiling import njit

Array = np.ndarray
_inlined = njit(inline="always", **OPTIONS)


@_inlined
def _wrap(angle: float) -> float:
    """Wrap an angle into [-pi, pi)."""
    return angle - f32(2 * math.pi) * np.floor(angle * f32(0.5 / math.pi) + f32(0.5))


@_inlined
def sincos(angle: float) -> tuple[float, float]:
    """Return the sine and cosine, from Taylor series at half the angle.

    A call to the maths library would not vectorise.
    """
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
def _copy_rows(state: Array, obs: Array, n: int) -> None:
    """Copy `state` into `obs`. This is a separate loop: one with many arrays is not vectorised."""
    for field in range(len(state)):
        source, copy = state[field], obs[field]
        for i in range(n):
            copy[i] = source[i]


@_inlined
def _write_cos_sin(angle: Array, cos: Array, sin: Array, n: int) -> None:
    for i in range(n):
        sin[i], cos[i] = sincos(angle[i])


def cart_pole(state: Array, action: Array, obs: Array, reward: Array, done: Array, n: int) -> None:
    x, velocity, angle, omega, right = state[0], state[1], state[2], state[3], action[0]
    for i in range(n):
        sin, cos = sincos(angle[i])
        force = f32(20) * right[i] - f32(10)
        push = (force + f32(0.05) * omega[i] * omega[i] * sin) * f32(1 / 1.1)
        alpha = (f32(9.8) * sin - cos * push) / (f32(2 / 3) - f32(0.05 / 1.1) * cos * cos)
        x[i] += f32(0.02) * velocity[i]
        velocity[i] += f32(0.02) * (push - f32(0.05 / 1.1) * alpha * cos)
        angle[i] += f32(0.02) * omega[i]
        omega[i] += f32(0.02) * alpha
    for i in range(n):
        reward[i], done[i] = 1, (abs(x[i]) > f32(2.4)) | (abs(angle[i]) > f32(math.pi / 15))
    _copy_rows(state, obs, n)


@_inlined
def _accelerations(a: float, b: float, da: float, db: float, torque: float) -> tuple[float, float]:
    """Return the angular accelerations of the acrobot's two joints."""
    (sin_a, cos_a), (sin_b, cos_b) = sincos(a), sincos(b)
    d1, d2 = f32(3.5) + cos_b, f32(1.25) + f32(0.5) * cos_b
    phi2 = f32(4.9) * (sin_a * cos_b + cos_a * sin_b)
    phi1 = -(f32(0.5) * db + da) * db * sin_b + f32(14.7) * sin_a + phi2
    ddb = (torque + d2 / d1 * phi1 - f32(0.5) * da * da * sin_b - phi2) / (f32(1.25) - d2 * d2 / d1)
    return -(d2 * ddb + phi1) / d1, ddb


def acrobot(state: Array, action: Array, obs: Array, reward: Array, done: Array, n: int) -> None:
    angle1, angle2, omega1, omega2, choice = state[0], state[1], state[2], state[3], action[0]
    half_dt, dt, two = f32(0.1), f32(0.2), f32(2)
    for i in range(n):  # One Runge-Kutta step.
        a, b, da1, db1 = angle1[i], angle2[i], omega1[i], omega2[i]
        torque = choice[i] - f32(1)
        p1, q1 = _accelerations(a, b, da1, db1, torque)
        da2, db2 = da1 + half_dt * p1, db1 + half_dt * q1
        p2, q2 = _accelerations(a + half_dt * da1, b + half_dt * db1, da2, db2, torque)
        da3, db3 = da1 + half_dt * p2, db1 + half_dt * q2
        p3, q3 = _accelerations(a + half_dt * da2, b + half_dt * db2, da3, db3, torque)
        da4, db4 = da1 + dt * p3, db1 + dt * q3
        p4, q4 = _accelerations(a + dt * da3, b + dt * db3, da4, db4, torque)
        angle1[i] = _wrap(a + f32(0.2 / 6) * (da1 + two * (da2 + da3) + da4))
        angle2[i] = _wrap(b + f32(0.2 / 6) * (db1 + two * (db2 + db3) + db4))
        omega1[i] = _clip(da1 + f32(0.2 / 6) * (p1 + two * (p2 + p3) + p4), 4 * math.pi)
        omega2[i] = _clip(db1 + f32(0.2 / 6) * (q1 + two * (q2 + q3) + q4), 9 * math.pi)
    cos_a, sin_a, cos_b, sin_b = obs[0], obs[1], obs[2], obs[3]
    _write_cos_sin(angle1, cos_a, sin_a, n)
    _write_cos_sin(angle2, cos_b, sin_b, n)
    _copy_rows(state[2:], obs[4:], n)
    for i in range(n):
        done[i] = sin_a[i] * sin_b[i] - cos_a[i] * (f32(1) + cos_b[i]) > f32(1)
        reward[i] = done[i] - f32(1)


def mountain_car(
    state: Array, action: Array, obs: Array, reward: Array, done: Array, n: int
) -> None:
    position, velocity, choice = state[0], state[1], action[0]
    for i in range(n):
        force = f32(0.001) * (choice[i] - f32(1)) - f32(0.0025) * sincos(f32(3) * position[i])[1]
        v = _clip(velocity[i] + force, 0.07)
        x = min(max(position[i] + v, f32(-1.2)), f32(0.6))
        position[i], velocity[i] = x, f32(0) if (x <= f32(-1.2)) & (v < 0) else v
        reward[i], done[i] = -1, (x >= f32(0.5)) & (v >= 0)
    _copy_rows(state, obs, n)


def pendulum(state: Array, action: Array, obs: Array, reward: Array, done: Array, n: int) -> None:
    angle, omega, control = state[0], state[1], action[0]
    for i in range(n):
        a, torque = _wrap(angle[i]), _clip(control[i], 2)
        reward[i] = -(a * a + f32(0.1) * omega[i] * omega[i] + f32(0.001) * torque * torque)
        omega[i] = _clip(omega[i] + f32(0.75) * sincos(a)[0] + f32(0.15) * torque, 8)
        angle[i], done[i] = a + f32(0.05) * omega[i], 0
    _write_cos_sin(angle, obs[0], obs[1], n)
    _copy_rows(state[1:], obs[2:], n)


STEPS = {
    classic_control.CartPoleEnv: CompiledStep(cart_pole, attrgetter("state")),
    classic_control.AcrobotEnv: CompiledStep(acrobot, attrgetter("state")),
    classic_control.MountainCarEnv: CompiledStep(mountain_car, attrgetter("state")),
    classic_control.PendulumEnv: CompiledStep(pendulum, attrgetter("state")),
}
