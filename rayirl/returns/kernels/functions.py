"""Elementary functions in float32 that make no library call, so that loops over them vectorise."""

import math

import numpy as np
from numba import float32 as f32

from rayirl.utils.compiling import kernel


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
    """Return Phi(u) - 1/2 and phi(u), to about 1e-6."""
    size = f32(6) if abs(u) > 6 else abs(u)
    s = size * size * f32(-1 / 64)  # exp(-u^2 / 2) = exp(s)^32
    e = f32(1 / 24) + s * (f32(1 / 120) + s * f32(1 / 720))
    e = f32(1) + s * (f32(1) + s * (f32(1 / 2) + s * (f32(1 / 6) + s * e)))
    for _ in range(5):
        e *= e
    density = e * f32(0.39894228)
    t = f32(1) / (f32(1) + f32(0.2316419) * size)  # Abramowitz and Stegun, 26.2.17
    tail = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * tail))
    return math.copysign(f32(0.5) - tail, u), density
