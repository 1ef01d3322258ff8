"""The maximum-likelihood estimate of the CVaR level by which a demonstrator chooses.

The demonstrator is taken to act by a softmax of each action's CVaR, and at times at random. The
temperature and the rate of random actions are fitted anew at each level. If the reward is learnt,
so is a rising utility of the return: a harsher reward then cannot pass for caution.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax

from rayirl.returns.atoms import Atoms

CHI_SQUARED_90, MIN_EVIDENCE = 2.706, 5
UTILITY_PIECES, MAX_WEIGHT, MAX_RANDOM_RATE = 8, 100, 0.9
WIDE_INTERVAL, TIE = 0.4, 2e-3
UNEXPLAINED = (
    "At no CVaR level do the returns explain the demonstrated actions better than chance, so "
    "irl/risk_level means nothing. Check gamma and the demonstrations, or raise the stop."
)
ABSORBED = (
    "Over several steps, a learnt reward can take the place of caution by penalising the risky "
    "states, and the interval of irl/risk_level does not allow for that. If the env's reward is "
    "the demonstrator's, use objective: known."
)


class RiskLevel(NamedTuple):
    level: float
    low: float
    high: float
    """With `low`, a 90% interval."""
    evidence: float
    """The log-likelihood of the choices, less that of uniformly random ones."""

    def metrics(self) -> dict[str, float]:
        ends = {"irl/risk_level_low": self.low, "irl/risk_level_high": self.high}
        return {"irl/risk_level": self.level} | ends

    def notes(self, is_reward_known: bool, has_long_episodes: bool) -> list[str]:
        if self.evidence < MIN_EVIDENCE:
            return [UNEXPLAINED]
        if self.high - self.low <= WIDE_INTERVAL:
            return [ABSORBED] if has_long_episodes and not is_reward_known else []
        cause = "show how cautious the demonstrator is"
        cause = cause if is_reward_known else "tell caution from a harsher reward"
        return [
            f"The choices cannot {cause}: CVaR levels from {self.low:.2f} to {self.high:.2f} "
            "explain them as well. Add choices between safe and risky actions, at several odds."
        ]


def fit_risk_level(
    returns_at: Callable[[float], Atoms],
    counts: np.ndarray,
    legal: np.ndarray,
    is_reward_known: bool,
    levels: int,
    margin: float = 0,
) -> RiskLevel:
    """Return the best of so many evenly spaced `levels`, with a profile-likelihood interval.

    `returns_at` gives the distributions [N, A] of N states' actions, for a policy at some level.
    `counts` [N, A] are the demonstrated actions. The interval widens where these stray from the
    fit by more than sampling explains, and by a `margin` for any error in the distributions.
    """
    grid = np.arange(levels, 0, -1) / levels
    fits = [
        _fit_choices(_features(returns_at(level), level, is_reward_known), counts, legal)
        for level in grid
    ]
    likelihoods = np.array([(counts * np.log(each)).sum() for each in fits])
    best = int(likelihoods.round(1).argmax())  # Of equals, it takes the least cautious.
    limit = CHI_SQUARED_90 / 2 * _dispersion(counts, fits[best], legal)
    # The margin also reaches most of the way to the next level of the grid.
    plausible, margin = grid[likelihoods >= likelihoods[best] - limit], margin + 0.75 / levels
    chance = -(counts.sum(1) * np.log(legal.sum(1))).sum()
    low, high = max(plausible.min() - margin, 0), min(plausible.max() + margin, 1)
    return RiskLevel(*map(float, (grid[best], low, high, likelihoods[best] - chance)))


def _features(z: Atoms, level: float, is_reward_known: bool) -> np.ndarray:
    """Return [N, A, K] values, of which any positive combination is the CVaR of a rising utility.

    Each is the CVaR of the return clipped to one of K adjacent ranges, or of the return itself.
    """
    tail = z.masses.cumsum(-1).clamp_max(level).diff(prepend=torch.zeros_like(z.masses[..., :1]))
    possible = z.values[z.masses > 1e-3]
    knots = torch.linspace(possible.min(), possible.max(), UTILITY_PIECES + 1)
    pieces = z.values[..., None]
    pieces = pieces if is_reward_known else pieces.clamp(knots[:-1], knots[1:])
    return (tail[..., None, :] @ pieces)[..., 0, :].double().numpy() / level


def _fit_choices(features: np.ndarray, counts: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """Return the most likely policy [N, A] of the form (1 - e) softmax(features w) + e uniform."""
    uniform = legal / legal.sum(1, keepdims=True)
    features = (features - (uniform[..., None] * features).sum(1, keepdims=True)) * legal[..., None]
    features = features / (features.sum(-1).std() or 1)

    def policies(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        intended = softmax(np.where(legal, features @ x[1:], -np.inf), axis=1)
        return intended, ((1 - x[0]) * intended + x[0] * uniform).clip(1e-12)

    def loss_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        intended, policy = policies(x)
        ratio = counts / policy
        by_logit = (1 - x[0]) * intended * (ratio - (ratio * intended).sum(1, keepdims=True))
        gradient = np.r_[(ratio * (uniform - intended)).sum(), np.tensordot(by_logit, features, 2)]
        return -(counts * np.log(policy)).sum(), -gradient

    pieces = features.shape[-1]
    bounds = [(1e-4, MAX_RANDOM_RATE), *[(0, MAX_WEIGHT)] * pieces]
    found = minimize(loss_and_gradient, np.r_[0.05, np.ones(pieces)], jac=True, bounds=bounds)
    values = np.where(legal, features @ found.x[1:], -np.inf)
    candidates = policies(found.x)[1], _epsilon_greedy(values, counts, uniform)
    return max(candidates, key=lambda policy: (counts * np.log(policy)).sum())


def _epsilon_greedy(values: np.ndarray, counts: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Return the limit of that policy as the softmax hardens, which the optimiser cannot reach.

    Without it, a greedy demonstrator's level would be the one with the widest gaps between values.
    """
    is_best = values >= values.max(1, keepdims=True) - TIE * values[uniform > 0].std()
    exposed = (counts.sum(1, keepdims=True) * uniform)[~is_best].sum()
    rate = np.clip(counts[~is_best].sum() / max(exposed, 1), 1e-4, 1)
    return ((1 - rate) * is_best / is_best.sum(1, keepdims=True) + rate * uniform).clip(1e-12)


def _dispersion(counts: np.ndarray, policy: np.ndarray, legal: np.ndarray) -> float:
    """Return Pearson's chi-squared per degree of freedom, over states that recur; at least 1."""
    recurs = counts.sum(1) > 1
    expected = counts.sum(1, keepdims=True) * policy
    squares = (np.square(counts - expected) / expected.clip(0.5))[recurs].sum()
    return max(float(squares / max((legal.sum(1) - 1)[recurs].sum(), 1)), 1)
