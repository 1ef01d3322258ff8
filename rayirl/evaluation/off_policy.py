"""Off-policy evaluation: a policy's return distribution, estimated from logged episodes alone.

Fitted Q evaluation learns a distributional critic. The mean is then corrected by that critic's TD
errors, weighted by the policy's occupancy, which makes it doubly robust (Kallus and Uehara, 2019).
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from torch import Generator, Tensor

from rayirl.agents.evaluation_critic import EvaluationCritic
from rayirl.core.model import Player
from rayirl.data.dataset import discounted_sums
from rayirl.envs.transitions import Transitions
from rayirl.evaluation.behaviour import supported
from rayirl.evaluation.observed import empirical_cvar
from rayirl.evaluation.occupancy import Occupancy, distinct_rows, is_tabular
from rayirl.nn.devices import seeded
from rayirl.nn.layers import ObservationNormalizer
from rayirl.returns.families.base import MAX_SCALED_RETURN
from rayirl.returns.strata import equal_strata

CONFIDENCE = 0.9
MAX_STEPS, MAX_VALUES, VALUES_PER_BATCH = 200_000, 2**25, 2**20
"""The most steps and observed numbers that are used, and the most in a network at once."""
MAX_CHAIN_STEPS, MAX_CHAIN_FEATURES = 50_000, 16
"""The limits of the search for neighbours."""
NEAR_FRACTION = 0.2
"""Half of each batch has the policy's action. For a Box, it is among this nearest fraction."""
BLOCK_STEPS = 200
"""Errors count as independent between episodes, and between such blocks of a long one."""
CORRECTION_ERROR, RESOLUTION = 0.5, 1e-3
"""Standard errors: of a correction by neighbours, relative to it; of any, relative to returns."""
MAX_CORRECTION = 0.15
"""The largest correction that passes without a note, relative to the size of the returns."""
MAX_STARTS, SAMPLES = 2_000, 200_000
MIN_COVERAGE, MIN_EFFECTIVE_STEPS, MAX_PAST_THE_END = 0.9, 30, 0.05

UNCOVERED = (
    "Do not rely on the off-policy estimate: the log does not cover the policy's actions, so the "
    "value, its interval and the CVaR are guesses. Log those actions, or keep the policy nearer "
    "to the log, as a higher conservative_weight does."
)
FEW_STEPS = (
    "Do not rely on the off-policy estimate: it rests on a few logged steps, since the policy goes "
    "where the log seldom does. Log more episodes there."
)
UNFITTED = (
    "The off-policy critic's mean is far from the corrected value, so its CVaR and its predicted "
    "returns are doubtful. Raise evaluation_updates, or --updates."
)
PAST_THE_END = (
    "The logged episodes stop at a time limit, and the off-policy value looks past it. If the task "
    "ends there, mark those steps as terminated, and put the time left in the observation."
)


def max_steps(width: int) -> int:
    """Return how many steps with observations of this width an evaluation should be given."""
    return min(MAX_STEPS, MAX_VALUES // width)


class OffPolicyEvaluation:
    """Estimates the discounted return of `policy` from the first states of logged episodes.

    `steps` holds whole episodes in random order, with their rewards and both kinds of end. The
    critic learns from all. The first `tested` steps give the correction and the interval: if the
    policy was not trained on those, what it overfitted does not count in its favour.
    """

    def __init__(
        self,
        policy: Player,
        steps: Transitions[np.ndarray],
        gamma: float,
        updates: int,
        tested: int | None = None,
        seed: int = 0,
    ) -> None:
        assert steps.reward is not None and steps.truncated is not None
        self.policy, self.steps, self.gamma = policy, steps, gamma
        self.reward, self.tested = steps.reward, tested or len(steps)
        self.is_last = steps.terminated | steps.truncated
        self.starts = np.flatnonzero(np.roll(self.is_last, 1))
        self.action = self._actions(steps.obs, steps.mask)
        self.next_action = self._actions(steps.next_obs, steps.next_mask)
        self.returns_to_go = discounted_sums(self.reward[::-1], self.is_last[::-1], gamma)[::-1]
        self.critic = self._fitted_critic(updates, seed)
        self.is_tabular = bool(policy.actions.count) and is_tabular(steps.obs)
        self.chain_steps = self._chain_steps()
        self.occupancy = self._occupancy()
        self.fitted_value, self.value, self.standard_error = self._estimate()

    def _actions(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Return the policy's actions, in the shape and the dtype of the logged ones."""
        chosen, logged = self._batched(self.policy.choose, obs, mask), self.steps.action
        return chosen.reshape(logged.shape).astype(logged.dtype)

    def _fitted_critic(self, updates: int, seed: int) -> EvaluationCritic:
        steps, next_action = self.steps.map(torch.from_numpy), torch.from_numpy(self.next_action)
        with seeded(seed):
            critic = EvaluationCritic(self.policy.encoding, self.policy.actions)
        critic.standardise(steps.obs, steps.action)
        critic.return_scale.fill_((np.abs(self.returns_to_go).max() or 1e-12) / MAX_SCALED_RETURN)
        near = torch.from_numpy(self._steps_near_policy())

        def sample(count: int, generator: Generator) -> tuple[Transitions[Tensor], Tensor]:
            index = torch.randint(len(steps), (count,), generator=generator)
            if len(near):
                index[::2] = near[torch.randint(len(near), (count // 2,), generator=generator)]
            return steps[index], next_action[index]

        critic.fit(sample, self.gamma, updates, seed)
        return critic

    def _steps_near_policy(self) -> np.ndarray:
        logged = self.steps.action
        if self.policy.actions.count:
            return np.flatnonzero(logged == self.action)
        distance = np.square((logged - self.action) / (logged.std(0) + 1e-30)).clip(max=1e6).sum(1)
        return np.flatnonzero(distance <= np.quantile(distance, NEAR_FRACTION))

    def _chain_steps(self) -> np.ndarray:
        """Return the tested steps; in a tabular log, with the others of any pair that they lack."""
        if not self.is_tabular:
            return np.arange(min(self.tested, MAX_CHAIN_STEPS))
        cell = distinct_rows(np.c_[self.steps.obs, self.steps.action])[1]
        is_tested = np.arange(len(cell)) < self.tested
        return np.flatnonzero(is_tested | ~np.isin(cell, cell[is_tested]))

    @cached_property
    def _queries(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations that the chain can reach, and the policy's actions on them."""
        index, starts = self.chain_steps, self.starts
        obs = np.r_[self.steps.next_obs[index], self.steps.obs[starts]]
        return obs, np.r_[self.next_action[index], self.action[starts]]

    def _occupancy(self) -> Occupancy:
        steps = self.steps[self.chain_steps]
        pairs = (steps.obs, steps.action), self._queries
        if self.is_tabular:
            logged, queries = (np.c_[obs, action] for obs, action in pairs)
        else:
            logged, queries = (np.c_[self._features(s), self._action_features(a)] for s, a in pairs)
        return Occupancy(logged, queries, self.gamma * ~steps.terminated, self.is_tabular)

    def _features(self, obs: np.ndarray) -> np.ndarray:
        """Return standardised observations, as their principal components if they are wide."""
        normalizer, projection = self._whitening
        return self._batched(lambda x: (normalizer(torch.from_numpy(x)) @ projection).numpy(), obs)

    @cached_property
    def _whitening(self) -> tuple[ObservationNormalizer, Tensor]:
        encoding = self.policy.encoding
        stride = math.ceil(len(self.steps) * encoding.features / (8 * VALUES_PER_BATCH))
        sample = torch.from_numpy(self.steps.obs[::stride])
        normalizer = ObservationNormalizer(encoding)
        normalizer.update(sample)
        if encoding.features <= MAX_CHAIN_FEATURES:
            return normalizer, torch.eye(encoding.features)
        with seeded(0):
            components = torch.pca_lowrank(
                normalizer(sample), min(MAX_CHAIN_FEATURES, len(sample))
            )[2]
        return normalizer, components / (normalizer(sample) @ components[:, 0]).std().clamp_min(1)

    def _action_features(self, action: np.ndarray) -> np.ndarray:
        """Return a Box's actions standardised, and discrete ones too far apart to be neighbours."""
        if self.policy.actions.count:
            return 1e3 * action
        return (action - self.critic.centre.numpy()) * self.critic.action_gain.numpy()

    def _estimate(self) -> tuple[float, float, float]:
        """Return the critic's value, the corrected value, and its standard error."""
        steps, starts = self.steps[self.chain_steps], len(self.starts)
        next_values, first_values = np.split(self._values(*self._queries), [len(steps)])
        targets = steps.reward + self.occupancy.discount * next_values
        td_errors = targets - self._values(steps.obs, steps.action)
        values, noise = self.occupancy.corrected(first_values, td_errors)
        episode_start = self.starts[self.starts.searchsorted(self.chain_steps, "right") - 1]
        block = self.chain_steps - (self.chain_steps - episode_start) % BLOCK_STEPS
        variance = np.square(np.bincount(block, noise)).sum() + values.var() / max(starts - 1, 1)
        variance += (RESOLUTION * self.critic.max_abs_return) ** 2
        if not self.is_tabular:
            variance += (CORRECTION_ERROR * (values.mean() - first_values.mean())) ** 2
        return float(first_values.mean()), float(values.mean()), math.sqrt(variance)

    @torch.no_grad()
    def _values(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        def means(obs: np.ndarray, action: np.ndarray) -> np.ndarray:
            return (
                self.critic.family.means(self.critic.predicted_outputs(obs, action))
                .double()
                .numpy()
            )

        return self._batched(means, obs, action) * float(self.critic.return_scale)

    def _batched(
        self, function: Callable[..., np.ndarray], *arrays: np.ndarray | None
    ) -> np.ndarray:
        """Apply `function` to the rows of `arrays` in batches, which bounds its memory."""
        count = len(arrays[0])  # type: ignore[arg-type]
        width = self.policy.encoding.features + 128 * (self.policy.actions.count or 1)
        size = max(VALUES_PER_BATCH // width, 1)
        batches = (
            [x if x is None else x[i : i + size] for x in arrays] for i in range(0, count, size)
        )
        return np.concatenate([function(*batch) for batch in batches])

    @cached_property
    def coverage(self) -> float:
        """The share of the policy's steps that the log covers; in a tabular log, of episodes."""
        if self.is_tabular:
            return max(1 - self.occupancy.lost, 0)
        (obs, action), steps = self._queries, self.steps
        logged = self._features(steps.obs), steps.action
        is_covered = supported(*logged, self._features(obs), action, self.policy.actions)
        return float(np.average(is_covered, weights=self.occupancy.query_weight))

    @property
    def interval(self) -> tuple[float, float]:
        """The interval at CONFIDENCE. What is not covered may have a return beyond any logged."""
        margin = ndtri((1 + CONFIDENCE) / 2) * self.standard_error
        extremes = np.array([self.returns_to_go.min(), self.returns_to_go.max()])
        sides, spread = np.array([-1, 1]), max(np.ptp(extremes), np.abs(extremes).max()) / 2
        doubt = np.maximum(sides * (extremes - self.value), 0) + spread
        low, high = self.value + sides * (margin + (1 - self.coverage) * doubt)
        return float(low), float(high)

    @cached_property
    def returns(self) -> np.ndarray:
        """Samples of the policy's return: the critic's, shifted, and of the rewards' sign."""
        starts = self.starts[:MAX_STARTS]
        levels = equal_strata(SAMPLES // len(starts)).sample(
            len(starts), Generator().manual_seed(0)
        )

        def quantiles(obs: np.ndarray, action: np.ndarray, levels: np.ndarray) -> np.ndarray:
            return self.critic.returns(obs, action).icdf(torch.from_numpy(levels).T).T.numpy()

        samples = self._batched(
            quantiles, self.steps.obs[starts], self.action[starts], levels.numpy()
        )
        signs = np.where([self.reward.min() < 0, self.reward.max() > 0], [-np.inf, np.inf], 0)
        return (samples.ravel() + (self.value - samples.mean(dtype=float))).clip(*signs)

    @property
    def logged_returns(self) -> np.ndarray:
        """The discounted return [E] of each logged episode, as far as it went."""
        return self.returns_to_go[self.starts]

    def metrics(self, cvar_level: float) -> dict[str, float]:
        return {
            "ope/value": self.value,
            "ope/value_low": self.interval[0],
            "ope/value_high": self.interval[1],
            "ope/cvar": empirical_cvar(self.returns, cvar_level),
            "ope/cvar_level": cvar_level,
            "ope/coverage": self.coverage,
            "ope/logged_value": float(self.logged_returns.mean()),
        }

    def notes(self) -> list[str]:
        lengths = np.diff(self.starts, append=len(self.steps))
        past_the_end = np.mean(self.gamma**lengths * ~self.steps.terminated[self.is_last])
        notes = [PAST_THE_END] if past_the_end > MAX_PAST_THE_END else []
        if self.coverage < MIN_COVERAGE:
            return [UNCOVERED, *notes]
        if self.occupancy.effective_steps < MIN_EFFECTIVE_STEPS:
            return [FEW_STEPS, *notes]
        size = max(np.sqrt(np.square(self.returns).mean()), 0.1 * self.critic.max_abs_return)
        is_unfitted = abs(self.value - self.fitted_value) > MAX_CORRECTION * size
        return [UNFITTED, *notes] if is_unfitted else notes
