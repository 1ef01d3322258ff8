"""Demonstrations kept from training, and how likely a policy finds them."""

import numpy as np
from scipy.special import log_softmax

MIN_EPISODES, MIN_STEPS = 10, 50


def held_out(episode: np.ndarray, share: float) -> np.ndarray:
    """A mask [N], the same for every seed and method, so that their likelihoods compare.

    Whole episodes where there are enough. Otherwise single steps, but never an episode's last,
    which may be all that shows the goal. Of a handful of steps, none.
    """
    rng, episodes = np.random.default_rng(0), int(episode[-1]) + 1
    if episodes >= MIN_EPISODES:
        count = max(round(share * episodes), share > 0)
        return np.isin(episode, rng.permutation(episodes)[:count])
    inner = np.r_[np.diff(episode) == 0, False]
    return inner & (rng.random(len(episode)) < share) & (len(episode) >= MIN_STEPS)


def sharpness(values: np.ndarray, actions: np.ndarray) -> float:
    """The b under which softmax(b values [N, A]) best predicts `actions`.

    One imagined step of a random action keeps it finite where the values never disagree.
    """
    spread = np.ptp(values, axis=1).mean() or 1.0

    def fit(b: float) -> float:
        log_pi = log_softmax(b * values, axis=1)
        return float(log_pi[np.arange(len(actions)), actions].sum() + log_pi.mean())

    return max(np.geomspace(1e-2, 1e3, 31) / spread, key=fit)


def log_likelihood(values: np.ndarray, actions: np.ndarray, sharpness: float) -> float:
    return float(log_softmax(sharpness * values, axis=1)[np.arange(len(actions)), actions].mean())
