"""A trial of an algorithm that steps an env in a loop of its own, and learns only a policy."""

import time
from abc import ABC, abstractmethod
from statistics import fmean

from rayirl.baselines.figures import episode_returns
from rayirl.baselines.params import (
    DEFAULT_SCHEDULE_STEPS,
    STEPS_PER_CALL,
    STEPS_PER_ITERATION,
    schedule_for,
)
from rayirl.core.model import Player
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds, periodic_seeds
from rayirl.evaluation.observed import observed_risk

EVALUATION_ENVS = 32


class PolicyTraining(ABC):
    """Trains a policy that predicts no returns, and evaluates it on the episodes that all share."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.env_steps = trial, 0
        settings, copies = trial.evaluation, min(EVALUATION_ENVS, trial.evaluation.episodes)
        env_spec = trial.env_spec.with_config(settings.env_config)
        self.evaluator = Evaluator(env_spec, copies, settings.max_steps, settings.info)
        schedule_steps = schedule_for(trial.stop).get("schedule_steps", DEFAULT_SCHEDULE_STEPS)
        self.every = settings.interval(schedule_steps)

    @abstractmethod
    def train(self, env_steps: int) -> int:
        """Train for about `env_steps`, and return the number really taken."""

    @abstractmethod
    def model(self) -> Player:
        """Return the current policy."""

    def step(self, budget: Budget) -> Metrics:
        """Train up to the next multiple of `STEPS_PER_ITERATION`, or past it by a whole rollout."""
        start = self.env_steps
        end = int(min((start // STEPS_PER_ITERATION + 1) * STEPS_PER_ITERATION, budget.env_steps))
        while self.env_steps < end:
            self.env_steps += self.train(min(STEPS_PER_CALL, end - self.env_steps))
            if time.monotonic() > budget.deadline:
                break
        metrics: Metrics = {"env_steps": self.env_steps}
        if self.env_steps // self.every > start // self.every:
            # An overshoot must not change the episodes: these are of the iteration's planned end.
            planned = self.env_steps // STEPS_PER_ITERATION * STEPS_PER_ITERATION
            count = self.trial.evaluation.periodic_episodes
            seeds = periodic_seeds(self.trial.seed, max(planned, end), count)
            metrics |= self._evaluate(self.model(), seeds)[0]
        return metrics

    def finish(self) -> Outcome:
        model = self.model()
        seeds = episode_seeds(self.trial.seed, "final", self.trial.evaluation.episodes)
        metrics, episodes = self._evaluate(model, seeds)
        title = self.trial.title(model.gamma, self.env_steps)
        figure = episode_returns([episode.env_return for episode in episodes], title)
        return Outcome(model, metrics, {"episode_returns": figure}, self.evaluator.notes(episodes))

    def _evaluate(self, model: Player, seeds: list[int]) -> tuple[Metrics, list[Episode]]:
        episodes = self.evaluator.play(model.act_batch, seeds)
        metrics = episode_metrics(episodes) | observed_risk(episodes, model.gamma, model.cvar_level)
        if self.trial.env_spec.reward:
            returns = [episode.discounted_return(model.gamma) for episode in episodes]
            metrics["eval/learnt_return"] = fmean(returns)
        return metrics, episodes

    def close(self) -> None:
        self.evaluator.close()
