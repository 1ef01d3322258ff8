"""A trial of the user's own algorithm."""

from typing import cast

import numpy as np

from rayirl.algorithms.baseline import BaselineTraining
from rayirl.baselines.plug_in_model import PlugInModel
from rayirl.baselines.plug_in_params import PlugInParams
from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episodes import episode_seeds
from rayirl.envs.masks import stacked
from rayirl.io.storage import State

COMPARED_EPISODES, COMPARED_STEPS = 3, 256
NOT_REPRODUCED = (
    "The exported model acts differently from the trained agent, and the final scores are the "
    "model's. Either `state` omits something that `act` uses, or `act` is random. Run "
    "rayirl.check_baseline on the class."
)


class PlugInTraining(BaselineTraining):
    lost_on_resume = "Only what its `state` returned was kept."

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.params = cast(PlugInParams, find_algorithm(trial.algorithm).params.parse(trial.params))
        self.plug_in = self.params.build(trial.env_spec, trial.seed)

    def train(self, env_steps: int) -> int:
        return self.plug_in.train(env_steps)

    def model(self) -> PlugInModel:
        return PlugInModel(self.params, self.plug_in, self.trial.env_spec.with_own_reward())

    def finish(self) -> Outcome:
        """Evaluate an agent that is restored from the state, as the loaded model will be."""
        seeds = episode_seeds(self.trial.seed, "compare", COMPARED_EPISODES)
        episodes = self.evaluator.play(self.model().act_batch, seeds, traced=True)
        observations = [obs for each in episodes for obs, _ in each.trace or ()][:COMPARED_STEPS]
        masks = stacked([mask for each in episodes for mask in each.masks][:COMPARED_STEPS])
        trained = self.plug_in.act(observations, masks)
        self.restart(0, self.agent_state())
        outcome = super().finish()
        if not np.allclose(trained, self.plug_in.act(observations, masks), atol=1e-5):
            outcome.notes.append(NOT_REPRODUCED)
        return outcome

    def agent_state(self) -> State:
        return self.plug_in.state()

    def restart(self, seed: int, state: State) -> None:
        self.plug_in.close()
        self.plug_in = self.params.build(self.trial.env_spec, seed)
        self.plug_in.restore(state)

    def close(self) -> None:
        self.plug_in.close()
        super().close()
