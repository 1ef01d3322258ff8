"""Elementary functions in float32 that make no library call, so that loops over them vectorise."""

import math

import numpy as np
from numba import float32 as f32

from rayirl.utils.compiling import kernel

# fmt: off
CENTRAL = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
           -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)
TAIL = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
        -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)
NORMAL = (0.0000053830, 0.0000488906, 0.0000380036, 0.0032776263, 0.0211410061, 0.0498673470, 1.0)
"""Coefficients of polynomials, highest power first."""
# fmt: on


@kernel
def exp(x: float) -> float:
    """Return e^x for x <= 0, with a relative error of 3e-7. Below -60 it is e^-60."""
    x = f32(-60) if x < -60 else x
    twos = np.floor(x * f32(1 / math.log(2)) + f32(0.5))
    r = x - twos * f32(math.log(2))
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)  # The bits of 2^twos.


@kernel
def softplus(x: float) -> float:
    """Return log(1 + e^x), by the series of log(1 + e) = 2 atanh(e / (2 + e))."""
    e = exp(-abs(x))
    s = e / (f32(2) + e)
    t = s * s
    series = f32(1 / 7) + t * (f32(1 / 9) + t * f32(1 / 11))
    series = f32(1) + t * (f32(1 / 3) + t * (f32(1 / 5) + t * series))
    return (f32(0) if x < 0 else x) + f32(2) * s * series


@kernel
def normal(u: float) -> tuple[float, float]:
    """Return Phi(u) - 1/2 and phi(u), to about 1e-5.

    The tail is p(|u|)^-16 / 2, with the polynomial p of Abramowitz and Stegun, 26.2.19.
    """
    size = f32(8) if abs(u) > 8 else abs(u)
    p, slope = f32(NORMAL[0]), f32(0)
    for coefficient in NORMAL[1:]:
        p, slope = p * size + f32(coefficient), slope * size + p
    power = reciprocal = f32(1) / p
    for _ in range(4):
        power *= power
    return math.copysign(f32(0.5) - f32(0.5) * power, u), f32(8) * power * reciprocal * slope


@kernel
def log(x: float) -> float:
    """Return log x for x > 1e-37, from its exponent and the series of atanh on its mantissa."""
    bits = np.float32(x).view(np.int32)
    twos = np.int32((bits - 0x3F3504F3) >> 23)  # The bits of sqrt(1 / 2) centre the mantissa on 1.
    mantissa = np.int32(bits - (twos << 23)).view(np.float32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    t = s * s
    series = f32(1) + t * (f32(1 / 3) + t * (f32(1 / 5) + t * f32(1 / 7)))
    return f32(twos) * f32(math.log(2)) + f32(2) * s * series


@kernel
def ndtri(p: float) -> float:
    """Return Phi^-1(p) for p from 1e-7 to 1 - 1e-7, by the approximation of Giles (2011)."""
    w = -log(f32(4) * p * (f32(1) - p))
    central = tail = f32(0)
    for coefficient in CENTRAL:
        central = central * (w - f32(2.5)) + f32(coefficient)
    for coefficient in TAIL:
        tail = tail * (math.sqrt(abs(w)) - f32(3)) + f32(coefficient)
    return f32(math.sqrt(2)) * (central if w < 5 else tail) * (f32(2) * p - f32(1))
