"""Random actions and Gaussian noise on a policy, to record logs that explore."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rayirl.envs.actions import Actions
from rayirl.envs.episodes import Episode, EpisodePolicy
from rayirl.envs.masks import random_legal
from rayirl.errors import InputError


class Noise(NamedTuple):
    epsilon: float = 0
    """The probability of a uniformly random action."""
    std: float = 0
    """The standard deviation of the noise on a Box's entries, relative to half their range."""

    def around(
        self, act: EpisodePolicy, actions: Actions, rng: np.random.Generator
    ) -> EpisodePolicy:
        """Return the policy `act` with this noise."""
        if self.std and actions.count:
            raise InputError("--noise needs continuous actions. For discrete ones, give --epsilon.")
        if any(self) and not np.isfinite(actions.limits).all():
            raise InputError("the actions are unbounded, so leave out --epsilon and --noise.")
        anything = np.ones(actions.count or 0, bool)

        def noisy(episodes: Sequence[Episode]) -> list[Any]:
            chosen = actions.read(act(episodes))
            if actions.count:
                masks = [e.last_mask if e.last_mask is not None else anything for e in episodes]
                random = random_legal(np.array(masks, bool), rng)
            else:
                low, high = actions.limits
                chosen = rng.normal(chosen, self.std * (high - low) / 2).clip(low, high)
                random = rng.uniform(low, high, chosen.shape)
            is_random = rng.random(len(chosen)) < self.epsilon
            chosen[is_random] = random[is_random]
            return list(actions.for_env(chosen))

        return noisy if any(self) else act
