"""The evaluations of a trial that learns from demonstrations."""

from typing import Any

from rayirl.core.trial import Metrics, Outcome, Trial
from rayirl.data.demos.source import read_demos
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds
from rayirl.envs.learnt_reward import Reward
from rayirl.irl.lengths import length_notes
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.params import DemoParams, IRLParams
from rayirl.irl.summary import review

COPIES = 16


class IRLEvaluator:
    """`eval/` metrics follow `evaluation.env_config`. Evidence comes from the env trained in."""

    def __init__(self, trial: Trial, params: DemoParams) -> None:
        self.trial, self.params, evaluation = trial, params, trial.evaluation
        other, max_steps = evaluation.env_config, evaluation.max_steps
        self.evidence = IRLMetrics(read_demos(trial.demos), params, trial.env, other, max_steps)
        env_specs = [trial.env] + [trial.env.with_config(other)] * bool(other) if trial.env else []
        self.evaluators = [
            Evaluator(each, min(COPIES, evaluation.episodes), max_steps) for each in env_specs
        ]

    def look(self, model: Any, reward: Reward | None, env_steps: int) -> Metrics:
        count = self.trial.evaluation.periodic_episodes
        episodes, metrics = self._play(model, f"look at {env_steps}", count)
        metrics |= self.evidence.of_policy(model.network, episodes)
        return metrics | (self.evidence.of_reward(reward) if reward else {})

    def finish(
        self, model: Any, reward: Reward | None, env_steps: int
    ) -> tuple[Outcome, Reward | None, list[Episode]]:
        """Also the reward with its `success_return`, and the episodes in the env trained in."""
        episodes, metrics = self._play(model, "final", self.trial.evaluation.episodes)
        title = f"{self.trial.algorithm} on {self.trial.title(env_steps)}" if episodes else ""
        found = review(self.evidence, model.network, reward, episodes, title)
        notes = self.evidence.notes() + (self.evaluators[0].notes(episodes) if episodes else [])
        if reward and isinstance(self.params, IRLParams):
            notes += self.evidence.demonstrated.notes(reward.sees)
        notes += length_notes(self.evidence.demos, episodes) if reward else []
        return Outcome(model, metrics | found.metrics, found.figures, notes), found.reward, episodes

    def close(self) -> None:
        for evaluator in self.evaluators:
            evaluator.close()

    def _play(self, model: Any, purpose: str, count: int) -> tuple[list[Episode], Metrics]:
        seeds = episode_seeds(self.trial.seed, purpose, count)
        played = [
            evaluator.play(model.act_batch, seeds, traced=True) for evaluator in self.evaluators
        ]
        return (played[0], episode_metrics(played[-1])) if played else ([], {})
