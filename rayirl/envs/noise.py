"""Random actions and Gaussian noise on a policy, to record logs that explore."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rayirl.envs.actions import Actions
from rayirl.envs.masks import random_legal
from rayirl.errors import InputError

Act = Callable[..., list[Any]]


class Noise(NamedTuple):
    epsilon: float = 0
    """The probability of a uniformly random action."""
    std: float = 0
    """The standard deviation of the noise on a Box's entries, relative to half their range."""

    def around(self, act: Act, actions: Actions, rng: np.random.Generator) -> Act:
        """Return a policy like `act`, which maps observations and any masks to env actions."""
        if self.std and actions.count:
            raise InputError("--noise needs continuous actions. For discrete ones, give --epsilon.")
        if any(self) and not np.isfinite(actions.limits).all():
            raise InputError("the actions are unbounded, so leave out --epsilon and --noise.")

        def noisy(observations: Sequence[Any], masks: Any = None) -> list[Any]:
            chosen = actions.read(act(observations, masks))
            if actions.count:
                legal = (
                    np.ones((len(chosen), actions.count), bool)
                    if masks is None
                    else np.array(masks, bool)
                )
                random = random_legal(legal, rng)
            else:
                low, high = actions.limits
                chosen = rng.normal(chosen, self.std * (high - low) / 2).clip(low, high)
                random = rng.uniform(low, high, chosen.shape)
            is_random = rng.random(len(chosen)) < self.epsilon
            chosen[is_random] = random[is_random]
            return list(actions.for_env(chosen))

        return noisy if any(self) else act
