"""A dataset as the loop's source of transitions."""

from dataclasses import replace

import numpy as np

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.collector import Rollout
from rayirl.data.dataset import Dataset
from rayirl.io.storage import Arrays, State

MAX_VALUES_PER_ROUND = 2**22


class DatasetSampler:
    """Samples a minibatch of the training `episodes` for each update of the next round.

    The learner's replay buffer holds only that round's sample, so the dataset is never copied. In
    a tabular dataset, the actions that were not logged in a state are masked there, as in
    batch-constrained Q-learning (Fujimoto et al., 2019).
    """

    def __init__(
        self, dataset: Dataset, episodes: np.ndarray, params: OffPolicyParams, seed: int
    ) -> None:
        self.dataset, self.batch_size, self.episodes = dataset, params.batch_size, episodes
        self.cumulative_lengths = dataset.lengths[episodes].cumsum()
        self.max_abs_return = dataset.max_abs_return(params.gamma)
        is_tabular = (
            dataset.encoding.states and dataset.actions.count and params.conservative_weight
        )
        self.logged = self._logged_actions() if is_tabular else None
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))

    def loop_params(self, params: OffPolicyParams) -> OffPolicyParams:
        """Return `params` with one update for each step, and a buffer that holds one round."""
        in_memory = MAX_VALUES_PER_ROUND // (self.batch_size * self.dataset.encoding.width)
        steps = max(min(params.steps_per_round, in_memory), 1)
        sizes = {"steps_per_round": steps, "buffer_size": steps * self.batch_size}
        return params.model_copy(update=params.fixed_offline | sizes)

    def collect(self, steps: int, weights: Arrays, epsilon: float) -> Rollout:
        position = self.rng.integers(self.cumulative_lengths[-1], size=steps * self.batch_size)
        found = self.cumulative_lengths.searchsorted(position, "right")
        index = self.dataset.ends[self.episodes[found]] + position - self.cumulative_lengths[found]
        sample = self.dataset.take(index)
        if self.logged is not None:
            mask, next_mask = (self.logged[self._states(x)] for x in (sample.obs, sample.next_obs))
            sample = replace(sample, mask=mask, next_mask=next_mask)
        return Rollout(sample, [], self.max_abs_return, self.batch_size)

    def _logged_actions(self) -> np.ndarray:
        """Return a mask [S, A] of the actions that were logged in each state; all, if none was."""
        dataset = self.dataset
        is_training = np.isin(np.arange(len(dataset.ends)), self.episodes).repeat(dataset.lengths)
        logged = np.zeros((dataset.encoding.states or 0, dataset.actions.count or 0), bool)
        states = self._states(dataset.observations)[dataset.row[is_training]]
        logged[states, dataset.action[is_training]] = True
        return logged | ~logged.any(1, keepdims=True)

    def _states(self, obs: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(obs.T.astype(int)), self.dataset.encoding.categories)

    def state(self) -> State:
        return {"rng": self.rng.bit_generator.state}

    def restore(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]
