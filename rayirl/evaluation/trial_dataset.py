"""A trial's dataset: its training episodes, and off-policy evaluation on the held-out ones."""

from dataclasses import replace

import numpy as np

from rayirl.agents.base_params import DatasetParams
from rayirl.core.model import Player
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.data.stored_dataset import StoredDataset
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.transitions import Transitions
from rayirl.evaluation import figures
from rayirl.evaluation.off_policy import OffPolicyEvaluation, max_steps

PERIODIC_FRACTION = 0.1
"""An evaluation during training takes this fraction of the final one's steps and updates."""
NOT_HELD_OUT = "No episodes were held out, so the off-policy value is likely to be too high."
NO_MASKS = (
    "The dataset has no action masks, so training and off-policy evaluation count every action as "
    "legal. Put the mask in the observation, as `action_mask`."
)


class TrialDataset:
    def __init__(self, trial: Trial, params: DatasetParams) -> None:
        assert trial.dataset
        self.trial, self.updates = trial, params.evaluation_updates
        self.stored = StoredDataset.open(trial.dataset)
        dataset = self.stored.load(trial.env)
        needs_masks = bool(trial.env and trial.env.action_mask)
        self.dataset = dataset.with_masks() if needs_masks else dataset
        self.training, self.held_out = dataset.split(params.holdout)
        self.notes = [*self.stored.notes, *[NO_MASKS] * (needs_masks > self.dataset.is_masked)]
        self.has_rewards = any(self.stored.rewards or ())

    def evaluate(self, policy: Player) -> Metrics:
        """Return a rough estimate of the policy's value, for the learning curve."""
        if not self.has_rewards:
            return {}
        return {"ope/value": self.off_policy(policy, fraction=PERIODIC_FRACTION).value}

    def finish(self, outcome: Outcome, evaluation: OffPolicyEvaluation, title: str) -> Outcome:
        """Add the metrics, the figure and the notes of the final `evaluation` to `outcome`."""
        metrics = evaluation.metrics(evaluation.policy.cvar_level)
        outcome.metrics |= metrics
        outcome.figures["off_policy"] = figures.off_policy(evaluation, metrics, title)
        outcome.notes += evaluation.notes() + ([] if len(self.held_out) else [NOT_HELD_OUT])
        return outcome

    def off_policy(
        self, policy: Player, reward: Reward | None = None, fraction: float = 1
    ) -> OffPolicyEvaluation:
        """Evaluate the policy under the logged rewards, or under a learnt `reward`."""
        limit = max(int(fraction * max_steps(self.dataset.encoding.width)), 2)
        tested = self.dataset.episodes(self.held_out, limit // 2)
        others = self.dataset.episodes(self.training, limit - len(tested))
        steps = Transitions.join([tested, others])
        if reward:
            steps = replace(steps, reward=reward.rewards(steps).astype(np.float32))
        updates = max(int(fraction * self.updates), 1)
        return OffPolicyEvaluation(
            policy, steps, policy.gamma, updates, len(tested), self.trial.seed
        )
