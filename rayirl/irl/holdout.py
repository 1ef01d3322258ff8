"""Held-out demonstrations, and their likelihood under a policy."""

import numpy as np
from scipy.special import log_softmax

MIN_EPISODES, MIN_STEPS = 10, 50


def held_out(episode: np.ndarray, fraction: float) -> np.ndarray:
    """Return a mask [N] of the steps to hold out, the same for every seed and algorithm.

    It holds whole episodes if there are enough. Otherwise it holds single steps, but never an
    episode's last, which may be the only one that shows the goal. Of very few steps it holds none.
    """
    rng, episodes = np.random.default_rng(0), int(episode[-1]) + 1
    if episodes >= MIN_EPISODES:
        count = max(round(fraction * episodes), fraction > 0)
        return np.isin(episode, rng.permutation(episodes)[:count])
    inner = np.r_[np.diff(episode) == 0, False]
    return inner & (rng.random(len(episode)) < fraction) & (len(episode) >= MIN_STEPS)


def inverse_temperature(values: np.ndarray, actions: np.ndarray) -> float:
    """Return the b for which softmax(b * values [N, A]) best predicts `actions`.

    A pseudo-count of one random action keeps b finite where the values predict every action. An
    illegal action has the value -inf.
    """
    legal = np.isfinite(values)
    spread = (values.max(1) - values.min(1, where=legal, initial=np.inf)).mean() or 1.0

    def fit(b: float) -> float:
        log_pi = log_softmax(b * values, axis=1)
        return float(log_pi[np.arange(len(actions)), actions].sum() + log_pi[legal].mean())

    return max(np.geomspace(1e-2, 1e3, 31) / spread, key=fit)


def log_likelihood(values: np.ndarray, actions: np.ndarray, beta: float) -> float:
    return float(log_softmax(beta * values, axis=1)[np.arange(len(actions)), actions].mean())


def gaussian_log_likelihood(fit: np.ndarray, test: np.ndarray, min_std: np.ndarray) -> float:
    """Return the mean log density of the errors `test` [N, columns], at the spread of `fit`.

    An actor's own spread is set for exploration, and says nothing about the demonstrator's.
    """
    std = np.sqrt(np.square(fit).mean(0)).clip(min_std.clip(1e-6))
    return float(-(np.square(test / std) / 2 + np.log(std * np.sqrt(2 * np.pi))).sum(1).mean())
