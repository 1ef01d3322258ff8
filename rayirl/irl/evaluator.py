"""The evaluation of a trial that learns from demonstrations."""

from dataclasses import replace
from typing import cast

from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.model import ReturnModel
from rayirl.agents.notes import training_notes
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.data.demos.source import read_demos
from rayirl.data.stored_dataset import StoredDataset
from rayirl.envs.episodes import Episode, Evaluator, episode_metrics, episode_seeds, periodic_seeds
from rayirl.evaluation import figures
from rayirl.evaluation.calibration import Calibration
from rayirl.evaluation.exact import ExactSolution
from rayirl.evaluation.off_policy import MIN_COVERAGE
from rayirl.evaluation.trial_dataset import TrialDataset
from rayirl.io.storage import State
from rayirl.irl.demo_params import DemoParams
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.model import PolicyModel
from rayirl.irl.params import IRLParams
from rayirl.irl.risk_learner import RiskFittingLearner
from rayirl.irl.summary import explained, length_notes, summarise

ENV_COPIES = 16
MOVING_REWARD = (
    "They were learnt while the reward still changed; the policy and the reward may well be sound. "
    "For reliable returns, train flow_dqn with reward_from."
)
UNCOVERED_RETURNS = (
    "The log does not cover the policy's actions, so do not rely on its predicted returns. Add "
    "the demonstrations to the dataset, or raise conservative_weight."
)
SAMPLED_OUTCOMES = (
    "The reward was learnt from sampled outcomes. Expected ones need objective: signed, discrete "
    "demonstrated actions, and a small transition table or `reward_hidden: []`."
)
UNTRAINED = "The model is untrained: it stopped within params.warmup_steps. Raise the stop."


class ImitationEvaluator:
    """Evaluates a policy and any learnt reward.

    `eval/` metrics follow `evaluation.env_config`. `irl/` metrics come from the training env.
    """

    def __init__(
        self, trial: Trial, params: DemoParams, dataset: StoredDataset | None = None
    ) -> None:
        """A `dataset` gives the spaces if there is no env, and is imitated if no demos are."""
        self.trial, self.params, evaluation = trial, params, trial.evaluation
        overrides, max_steps = evaluation.env_config, evaluation.max_steps
        demos = (
            dataset.demonstrations(trial.env)
            if dataset and not trial.demos
            else read_demos(trial.demos)
        )
        spaces = (dataset.encoding, dataset.actions) if dataset else None
        self.metrics = IRLMetrics(demos, params, trial.env, overrides, max_steps, spaces)
        env_specs = [trial.env] if trial.env else []
        if trial.env and overrides:
            env_specs.append(trial.env.with_config(overrides))
        copies = min(ENV_COPIES, evaluation.episodes)
        self.evaluators = [Evaluator(e, copies, max_steps, evaluation.info) for e in env_specs]

    def evaluate(self, model: ReturnModel | PolicyModel, env_steps: int) -> Metrics:
        seeds = periodic_seeds(self.trial.seed, env_steps, self.trial.evaluation.periodic_episodes)
        episodes, metrics = self._play(model, seeds)
        metrics |= self.metrics.of_policy(model.network, episodes)
        reward = model.learnt_reward
        return metrics | self.metrics.of_reward(reward) if reward else metrics

    def finish(
        self, model: ReturnModel | PolicyModel, env_steps: int
    ) -> tuple[Outcome, list[Episode]]:
        """Run the final evaluation, and also return its episodes in the training env.

        This sets the `success_return` of the model's reward.
        """
        trial = self.trial
        seeds = episode_seeds(trial.seed, "final", trial.evaluation.episodes)
        episodes, metrics = self._play(model, seeds)
        title = f"{trial.algorithm} on {trial.title(model.gamma, env_steps)}" if episodes else ""
        summary = summarise(self.metrics, model.network, model.learnt_reward, episodes, title)
        model.learnt_reward = summary.reward
        notes = self.metrics.notes() + (self.evaluators[0].notes(episodes) if episodes else [])
        if summary.reward:
            notes += length_notes(self.metrics.demos, episodes)
        return Outcome(model, metrics | summary.metrics, summary.figures, notes), episodes

    def close(self) -> None:
        for evaluator in self.evaluators:
            evaluator.close()

    def _play(
        self, model: ReturnModel | PolicyModel, seeds: list[int]
    ) -> tuple[list[Episode], Metrics]:
        """Return episodes in the training env, and the metrics of those in the evaluation env."""
        played = [each.play(model.act_batch, seeds, traced=True) for each in self.evaluators]
        return (played[0], episode_metrics(played[-1])) if played else ([], {})


class InverseRLEvaluator:
    """Evaluates the off-policy loop under a learnt reward.

    It exports the final weights: to choose among snapshots by return would leak the env's reward.
    """

    def __init__(self, trial: Trial, loop: OffPolicyLoop) -> None:
        assert isinstance(loop.params, IRLParams)
        self.trial, self.loop, self.params = trial, loop, loop.params
        self.imitation = ImitationEvaluator(trial, loop.params)

    def evaluate(self) -> Metrics:
        metrics = self.imitation.evaluate(policy := self.loop.policy(), self.loop.status.env_steps)
        if self.params.fits_risk_level:
            metrics["irl/risk_level"] = policy.cvar_level
        return metrics

    def finish(self) -> Outcome:
        status, env_spec, metrics = self.loop.status, self.trial.env_spec, self.imitation.metrics
        model, fit = self.loop.model(env=env_spec.with_own_reward()), None
        model.predicts_env_reward &= not env_spec.reward
        if self.params.fits_risk_level:
            fit = self.loop.call_learner(
                lambda learner: cast(RiskFittingLearner, learner).estimate()
            )
            model = model.with_risk("cvar", fit.level)
        outcome, episodes = self.imitation.finish(model, status.env_steps)
        if fit:
            outcome.metrics |= fit.metrics()
            outcome.notes += fit.notes(self.params.is_reward_known, metrics.demos.lengths.max() > 1)
        title = self.trial.title(model.gamma, status.env_steps)
        if reward := model.learnt_reward:
            title += ", learnt reward"
            if dict(self.params).get("expected_outcomes") and not reward.from_expected_outcomes:
                outcome.notes.append(SAMPLED_OUTCOMES)
            outcome.notes += metrics.demonstrated.notes(reward.inputs) + reward.notes()
            episodes = [
                replace(each, rewards=reward.rewards(metrics.transitions_of([each])).tolist())
                for each in episodes
            ]
        calibration = Calibration.of(model, episodes)
        exact = ExactSolution.of(env_spec, model.gamma, reward)
        comparison = exact.compare(model) if exact else calibration
        outcome.figures |= figures.of_predictions(comparison, title)
        outcome.notes += metrics.notes_on_masks(self.params.reward_objective().reads_policy)
        outcome.notes += self.loop.call_learner(training_notes)
        is_trained = status.updates or self.trial.init_from
        # A Box's returns are fitted at the end, on the final reward.
        cause = MOVING_REWARD if reward and model.actions.count else ""
        outcome.notes += calibration.notes(cause=cause) if is_trained else [UNTRAINED]
        return outcome

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Do nothing: it keeps no snapshots."""

    def close(self) -> None:
        self.imitation.close()


class OfflineInverseRLEvaluator:
    """Evaluates inverse RL on a dataset. Any rewards that it has serve only for `ope/` metrics."""

    def __init__(self, trial: Trial, loop: OffPolicyLoop, data: TrialDataset) -> None:
        assert isinstance(loop.params, IRLParams)
        self.trial, self.loop, self.data = trial, loop, data
        self.imitation = ImitationEvaluator(trial, loop.params, data.stored)

    def evaluate(self) -> Metrics:
        policy, updates = self.loop.policy(), self.loop.status.updates
        return self.imitation.evaluate(policy, updates) | self.data.evaluate(policy)

    def finish(self) -> Outcome:
        model, data = self.loop.policy(env=self.trial.env), self.data
        outcome = self.imitation.finish(model, self.loop.status.updates)[0]
        title = self.trial.title(model.gamma, self.loop.status.updates)
        outcome.notes += self.imitation.metrics.demonstrated.notes(model.reward.inputs)
        learnt = data.off_policy(model, model.reward)
        model.critic, model.has_inferred_spaces = learnt.critic, not self.trial.env
        if not self.trial.env:
            model.learnt_reward, plots = explained(
                self.imitation.metrics, model.reward, learnt.steps, title
            )
            outcome.figures |= plots
        if data.has_rewards:
            return data.finish(outcome, data.off_policy(model), title)
        outcome.metrics["ope/coverage"] = learnt.coverage
        outcome.notes += [UNCOVERED_RETURNS] * (learnt.coverage < MIN_COVERAGE)
        return outcome

    def close(self) -> None:
        self.imitation.close()
