"""The acceptance rule, the prior and the local proposals, as pure functions of weights [C, D]."""

import numpy as np


def accept(log_ratio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return True with probability min(1, exp(log_ratio))."""
    return -rng.exponential(size=log_ratio.shape) < log_ratio


def normal(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def box_log_prior(thetas: np.ndarray) -> np.ndarray:
    """Return the log prior of the thesis's equation 3.8, which is flat inside [-1, 1]^D.

    It is -mean(max(theta^2 - 1, 0)^2), up to a constant.
    """
    return -np.square(np.maximum(np.square(thetas) - 1, 0)).mean(-1)


def random_walk(thetas: np.ndarray, step: float, rng: np.random.Generator) -> np.ndarray:
    return thetas + step * normal(thetas.shape, rng)


def crank_nicolson(thetas: np.ndarray, step: float, rng: np.random.Generator) -> np.ndarray:
    """Return a preconditioned Crank-Nicolson (pCN) proposal: sqrt(1 - b^2) theta + b z.

    z is N(0, I), and b is log-uniform from step / 5 to step. The proposal leaves N(0, I) invariant,
    so that prior drops out of the acceptance ratio.
    """
    b = (step * 0.2 ** rng.random((len(thetas), 1))).astype(np.float32)
    return np.sqrt(1 - b * b) * thetas + b * normal(thetas.shape, rng)
