"""The params of `meta_irl`."""

from typing import Annotated

from pydantic import Field

from rayirl.agents.base_params import Rate
from rayirl.irl.params import ImitatingParams
from rayirl.utils.settings import Count, Integer, Positive


class MetaIRLParams(ImitatingParams):
    algorithm = "meta_irl"

    context_size: Annotated[Integer, Field(ge=0, le=64)] = 4
    """The rank of the prior: the number of directions in which the tasks' rewards mainly differ."""
    temperature: Positive = 0.1
    """The expert is assumed to act by softmax(Q / temperature), for rewards within [-1, 1]."""
    reward_lr: Rate = 3e-3
    """Adam's initial learning rate for the reward. It decays as `lr` does."""
    updates_per_reward: Count = 8
    """The agent's updates for each update of the reward network."""

    discrete_params = ImitatingParams.discrete_params | {"temperature"}
    network_params = frozenset(
        {"context_size", "reward_hidden", "reward_features", "temperature", "gamma"}
    )
    warm_starts_agent = False

    def needs_actions(self) -> str:
        return ""
