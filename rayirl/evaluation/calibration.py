"""A model's predicted returns against the returns of its evaluation episodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch

from rayirl.agents.model import ReturnModel
from rayirl.core.model import Player
from rayirl.envs.episodes import Episode
from rayirl.evaluation.observed import empirical_cvar, observed_risk
from rayirl.returns.strata import equal_strata

SAMPLES, MIN_EACH, MAX_EACH, BATCH = 200_000, 8, 1_000, 256
"""How many returns are sampled in all and for each episode, and for how many episodes at once."""
SIMULATIONS, SIGNIFICANCE = 1_000, 0.01
OPTIMISM_TOLERANCE, PESSIMISM_TOLERANCE, MAX_RETURN_TOLERANCE = 0.05, 0.1, 0.01
"""Errors too small to report, as fractions of the returns' size and of the largest seen."""
MIN_TAIL_EPISODES, WIDEST_INTERVAL, MAX_BOOTSTRAPPED = 20, 1.0, 0.5
DEEP_TAIL = 0.5
NO_TAIL = (
    "{} predicts a mean and no tail, so eval/predicted_cvar is far above the real CVaR. To "
    "predict how bad it can get, use {}."
)
OTHER_ENV = "It predicts the returns of the env that it was trained on, and this is another."

Statistic = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Calibration:
    """Discounted returns from the first state of each of E episodes, as samples [E, K].

    Predictions look past time limits, so an episode that did not terminate is completed by samples
    of the predicted return from its last state. The K samples of any other episode are equal.
    """

    model: ReturnModel
    predicted: np.ndarray
    observed: np.ndarray
    episodes: Sequence[Episode]
    bootstrapped: float
    """The mean weight, gamma^length, of the predictions that complete the episodes."""

    @classmethod
    def of(cls, model: ReturnModel, episodes: Sequence[Episode]) -> Self:
        gamma = model.gamma
        count = min(max(SAMPLES // len(episodes), MIN_EACH), MAX_EACH)
        weights = np.array([0 if e.terminated else gamma ** len(e.rewards) for e in episodes])
        observed = np.repeat([[episode.discounted_return(gamma)] for episode in episodes], count, 1)
        ends = [(episode.last_obs, episode.last_mask) for episode in episodes]
        if unfinished := weights.nonzero()[0].tolist():
            rest = _sample_returns(model, [ends[i] for i in unfinished], count)
            observed[unfinished] += weights[unfinished, None] * rest
        predicted = _sample_returns(model, [(e.first_obs, e.first_mask) for e in episodes], count)
        return cls(model, predicted, observed, episodes, float(weights.mean()))

    @property
    def level(self) -> float:
        return self.model.cvar_level

    @property
    def is_distributional(self) -> bool:
        return self.model.predictor.family.is_distributional

    @property
    def w1(self) -> float:
        """The 1-Wasserstein distance between the predicted and the observed returns."""
        return float(np.abs(np.sort(self.predicted, None) - np.sort(self.observed, None)).mean())

    def cvar(self, returns: np.ndarray) -> float:
        return empirical_cvar(returns, self.level)

    def metrics(self) -> dict[str, float]:
        """Return the metrics. Those in a learnt reward's units are named `eval/learnt_*`."""
        prefix = "eval/" if self.model.predicts_env_reward else "eval/learnt_"
        return observed_risk(self.episodes, self.model.params.gamma, self.level) | {
            f"{prefix}discounted_return": float(self.observed.mean()),
            f"{prefix}predicted_return": float(self.predicted.mean()),
            f"{prefix}cvar": self.cvar(self.observed),
            f"{prefix}predicted_cvar": self.cvar(self.predicted),
            "eval/calibration_error": self.w1,
        }

    def errors(self) -> dict[str, str]:
        """Say which of the predicted mean and CVaR are `too high` or `too low`.

        One is so if the observed value lies outside the range that sampling noise gives a correct
        model, by more than a tolerance. Without one, a deterministic env would fail every model.
        """
        statistics: dict[str, Statistic] = {"mean": np.mean}
        if self.is_distributional:
            statistics["CVaR"] = self.cvar
        found = {}
        for name, statistic in statistics.items():
            observed, (low, high) = statistic(self.observed), self._null_interval(statistic)
            size = self._size(observed)
            least = MAX_RETURN_TOLERANCE * self.model.network.max_abs_return
            if observed < low - max(OPTIMISM_TOLERANCE * size, least):
                found[name] = "too high"
            elif observed > high + max(PESSIMISM_TOLERANCE * size, least):
                found[name] = "too low"
        return found

    def episodes_needed(self) -> int:
        """Estimate how many episodes would put enough in the tail, and pin its CVaR down."""
        low, high = self._null_interval(self.cvar)
        size = self._size(self.cvar(self.predicted)) or math.inf
        precise = len(self.observed) * ((high - low) / (WIDEST_INTERVAL * size)) ** 2
        return math.ceil(max(round(MIN_TAIL_EPISODES / self.level, 6), precise))

    def notes(self, episodes_option: str = "evaluation.episodes", cause: str = "") -> list[str]:
        """Describe what is wrong or unchecked. A known `cause` of errors replaces the advice.

        They hold no measured value, so that the trials which share a note are listed together.
        """
        notes = []
        if errors := self.errors():
            wrong = " and its ".join(f"{name} is {how}" for name, how in errors.items())
            learnt = "" if self.model.predicts_env_reward else " of the learnt reward"
            notes.append(
                f"Do not rely on the predicted returns{learnt}. Against the evaluation's episodes, "
                f"and beyond sampling noise, the model's {wrong}. {cause or self._advice(errors)}"
            )
        if not self.is_distributional and self.model.predicts_env_reward:
            real, predicted = self.cvar(self.observed), self.cvar(self.predicted)
            mean = self.observed.mean()
            if min(mean, predicted) - real > DEEP_TAIL * abs(mean):
                names = ("dqn", "flow_dqn") if self.model.actions.count else ("sac", "flow_sac")
                notes.append(NO_TAIL.format(*names))
        is_risk_averse = self.model.network.risk.measure != "mean"
        if is_risk_averse and len(self.observed) < (needed := self.episodes_needed()):
            step = 10 ** (len(str(needed)) - 1)
            notes.append(
                f"There were too few episodes to measure the worst {self.level * 100:g}% of "
                "returns, or to check their prediction: a rare loss may have gone unseen. "
                f"Raise {episodes_option} to {math.ceil(needed / step) * step} or more."
            )
        if self.bootstrapped > MAX_BOOTSTRAPPED and self.model.predicts_env_reward:
            notes.append(
                "Episodes stop at a time limit and predictions look past it, so the evaluation's "
                "discounted return and CVaR are mostly the model's own predictions. If the task "
                "ends there, have the env set terminated; if not, lower gamma or raise the limit."
            )
        return notes

    def _null_interval(self, statistic: Statistic) -> tuple[float, float]:
        """Return the range of `statistic` over as many episodes, if the model were right."""
        episodes, count = self.predicted.shape
        if not self.is_distributional:
            # The residuals give the noise. An outcome of probability 3 / E may not have shown.
            noise = 3 * (self.observed - self.predicted).std() / math.sqrt(episodes)
            noise += 3 * self.model.network.max_abs_return / episodes
            return statistic(self.predicted) - noise, statistic(self.predicted) + noise
        rng, rows = np.random.default_rng(0), np.arange(episodes)
        simulated = [
            statistic(self.predicted[rows, rng.integers(count, size=episodes)])
            for _ in range(SIMULATIONS)
        ]
        low, high = np.quantile(simulated, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2])
        return float(low), float(high)

    def _size(self, value: float) -> float:
        """Return the root mean square of the observed returns, or |value| if that is larger."""
        return max(float(np.sqrt(np.square(self.observed).mean())), abs(value))

    def _advice(self, errors: dict[str, str]) -> str:
        remedies = ["train for longer", *self.model.predictor.family.remedies]
        is_discrete = self.model.actions.count
        if not is_discrete or (self.bootstrapped and not self.model.has_memory):
            remedies.append("raise evaluation_updates")
        if is_discrete and self.model.params.n_step > 1:
            remedies.insert(0, "set n_step to 1, since longer returns include random actions")
        if not self.bootstrapped:
            remedies.append("check that observations show all that matters, such as the time left")
        elif is_discrete and errors.get("mean") == "too low":
            remedies.append("lower gamma or target_every, so that long horizons fill in sooner")
        elif is_discrete:
            remedies.append("lower gamma, since errors add up over a long horizon")
        return f"To try: {'; '.join(remedies)}."


def check_predictions(
    model: Player, episodes: Sequence[Episode], cause: str
) -> tuple[dict[str, float], list[str]]:
    """Return the metrics and notes of `rayirl evaluate` for a model that predicts returns."""
    calibration = Calibration.of(cast(ReturnModel, model), episodes)
    metrics = calibration.metrics()
    if not calibration.is_distributional:
        del metrics["eval/predicted_cvar"]
    return metrics, calibration.notes("--episodes", cause)


def _sample_returns(
    model: ReturnModel, states: Sequence[tuple[Any, Any]], count: int
) -> np.ndarray:
    """Draw stratified samples [B, count] of the greedy return from each (observation, mask)."""
    strata, generator, parts = equal_strata(count), torch.Generator().manual_seed(0), []
    for start in range(0, len(states), BATCH):
        observations, masks = zip(*states[start : start + BATCH], strict=True)
        z = model.greedy_returns(observations, None if masks[0] is None else masks)
        parts.append(z.icdf(strata.sample(len(observations), generator).T).T)
    return torch.cat(parts).double().numpy()
