"""One step in each of several envs, for training, evaluation and CAMEO alike.

Gymnasium's vector envs do not serve: here the number of active envs varies from step to step, and
each episode is reset with a seed of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium

from rayirl.envs.conforming import checked_reward
from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.envs.masks import MASK


class Step(NamedTuple):
    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def env_reward(self) -> float:
        """The env's own reward, even where a learnt or a clipped one replaces it in `reward`."""
        return checked_reward(self.info[ENV_REWARD]) if ENV_REWARD in self.info else self.reward

    @property
    def mask(self) -> Any:
        """The mask of the actions that are legal next, or None if the env is not masked."""
        return self.info.get(MASK)


def step_envs(envs: Sequence[gymnasium.Env[Any, Any]], actions: Sequence[Any]) -> list[Step]:
    """Step each env with its action. The envs are `Conforming`, so rewards are finite floats."""
    return [Step._make(env.step(action)) for env, action in zip(envs, actions, strict=True)]
