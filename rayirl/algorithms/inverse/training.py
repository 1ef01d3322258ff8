"""An inverse-RL trial on the Q-learning loop."""

from dataclasses import replace

from rayirl.algorithms.inverse.examiner import Examiner
from rayirl.algorithms.q_learning.rllib_trial import RLlibTraining
from rayirl.algorithms.trial import Metrics, Outcome, Trial
from rayirl.envs.episodes import Episode
from rayirl.returns import figures
from rayirl.returns.calibration import Calibration
from rayirl.returns.truth import Truth
from rayirl.rewards.model import ImitatorModel

MOVING_REWARD = (
    "They were learnt while the reward still changed; the policy and the reward may well be sound. "
    "For reliable returns, train flow_dqn with reward_from."
)


class ImitatorTraining(RLlibTraining):
    """It exports its final weights: to choose among snapshots by return would leak the reward."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.examiner = Examiner(trial, self.algo.params)

    def look(self) -> Metrics:
        model = self.model()
        return self.examiner.look(model, model.reward, self.env_steps)

    def finish(self) -> Outcome:
        model = self.model()
        outcome, model.reward, episodes = self.examiner.finish(model, model.reward, self.env_steps)
        title = f"{self.trial.title(self.env_steps)}, learnt reward"
        calibration = self._calibration(model, episodes)
        truth = Truth.of(self.trial.recipe, model.params.gamma, model.reward)
        outcome.figures |= figures.of_check(truth.compare(model) if truth else calibration, title)
        outcome.notes += self.notes()
        if self.algo.status["updates"]:
            outcome.notes += calibration.notes(cause=MOVING_REWARD)
        else:
            outcome.notes.append(
                "The model is untrained: it stopped within params.warmup_steps. Raise the stop."
            )
        return outcome

    def _calibration(self, model: ImitatorModel, episodes: list[Episode]) -> Calibration:
        """The return distributions against those that the learnt reward really gives."""
        steps_of = self.examiner.evidence.steps_of
        paid = [replace(e, rewards=model.reward.worth(steps_of([e])).tolist()) for e in episodes]
        return Calibration.of(model, paid)

    def close(self) -> None:
        super().close()
        self.examiner.close()
