"""An inverse-RL trial on the Q-learning loop."""

from dataclasses import replace

from rayirl.algorithms.rllib.training import RLlibTraining
from rayirl.core.trial import Metrics, Outcome, Trial
from rayirl.envs.episodes import Episode
from rayirl.evaluation import figures
from rayirl.evaluation.calibration import Calibration
from rayirl.evaluation.exact import ExactSolution
from rayirl.irl.evaluator import IRLEvaluator
from rayirl.irl.model import IRLModel

MOVING_REWARD = (
    "They were learnt while the reward still changed; the policy and the reward may well be sound. "
    "For reliable returns, train flow_dqn with reward_from."
)


class IRLTraining(RLlibTraining):
    """It exports its final weights: to choose among snapshots by return would leak the reward."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.evaluator = IRLEvaluator(trial, self.algo.params)

    def look(self) -> Metrics:
        model = self.model()
        return self.evaluator.look(model, model.reward, self.env_steps)

    def finish(self) -> Outcome:
        model = self.model()
        outcome, model.reward, episodes = self.evaluator.finish(model, model.reward, self.env_steps)
        title = f"{self.trial.title(self.env_steps)}, learnt reward"
        calibration = self._calibration(model, episodes)
        truth = ExactSolution.of(self.trial.env_spec, model.params.gamma, model.reward)
        outcome.figures |= figures.of_check(truth.compare(model) if truth else calibration, title)
        outcome.notes += self.notes()
        if self.algo.status["updates"]:
            outcome.notes += calibration.notes(cause=MOVING_REWARD)
        else:
            outcome.notes.append(
                "The model is untrained: it stopped within params.warmup_steps. Raise the stop."
            )
        return outcome

    def _calibration(self, model: IRLModel, episodes: list[Episode]) -> Calibration:
        """The return distributions against those that the learnt reward really gives."""
        transitions_of = self.evaluator.evidence.transitions_of
        paid = [
            replace(e, rewards=model.reward.rewards(transitions_of([e])).tolist()) for e in episodes
        ]
        return Calibration.of(model, paid)

    def close(self) -> None:
        super().close()
        self.evaluator.close()
