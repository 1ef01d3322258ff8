"""The evaluation of a trial that trains on a dataset's rewards."""

from rayirl.agents.loop import OffPolicyLoop
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.evaluation.env_evaluation import EnvEvaluation
from rayirl.evaluation.trial_dataset import TrialDataset

ENV_COPIES = 16
FITTED_TO_LOG = (
    "They were fitted to the dataset. Check ope/coverage, and that the log is of this env; or "
    "raise evaluation_updates."
)


class OfflineEvaluator:
    """It exports the final weights: to choose a snapshot in the env would train on the env."""

    def __init__(self, trial: Trial, loop: OffPolicyLoop, data: TrialDataset) -> None:
        self.trial, self.loop, self.data = trial, loop, data
        self.env = EnvEvaluation(trial, loop.params, ENV_COPIES) if trial.env else None

    def evaluate(self) -> Metrics:
        policy = self.loop.policy()
        metrics = self.data.evaluate(policy)
        if self.env:
            metrics |= self.env.observed(self.env.play_periodic(policy, self.loop.status.updates))
        return metrics

    def finish(self) -> Outcome:
        model = self.loop.policy(env=self.trial.env)
        evaluation = self.data.off_policy(model)
        title = self.trial.title(model.gamma, self.loop.status.updates)
        model.critic, model.has_inferred_spaces = evaluation.critic, not self.env
        outcome = Outcome(model, {}, {})
        if self.env:
            episodes = self.env.play_final(model)
            outcome = self.env.outcome(model, episodes, title, is_trained=True, cause=FITTED_TO_LOG)
        return self.data.finish(outcome, evaluation, title)

    def close(self) -> None:
        if self.env:
            self.env.evaluator.close()
