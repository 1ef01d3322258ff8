"""The params of the return families that both Q-learning and the actor-critic can use."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from rayirl.agents.base_params import Quantiles
from rayirl.core.params import AlgorithmParams
from rayirl.utils.settings import Count

if TYPE_CHECKING:
    from rayirl.returns.families.base import ReturnFamily


class FlowHead(AlgorithmParams):
    network_params = frozenset({"components", "layers", "loss"})

    components: Annotated[Count, Field(le=256)] = 8
    """Gaussians in each flow layer."""
    layers: Annotated[Count, Field(le=8)] = 1
    """Flow layers."""
    quantiles: Quantiles = 32
    """The number of quantile levels sampled for each transition's loss."""
    loss: Literal["cramer", "surrogate"] = "cramer"
    """`cramer`: a tail-weighted quantile loss. `surrogate`: the thesis's loss (eq. 4.10)."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families import flow

        family = flow.OneLayerFlowFamily if self.layers == 1 else flow.FlowFamily
        if self.loss == "surrogate":
            family = flow.SurrogateFlowFamily
        return family(self.components, self.layers, self.quantiles)


class QuantileHead(AlgorithmParams):
    network_params = frozenset({"quantiles"})

    quantiles: Quantiles = 64
    """The levels, evenly spaced, whose returns are learnt."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.quantile import QuantileFamily

        return QuantileFamily(self.quantiles)


class ScalarHead(AlgorithmParams):
    is_distributional: ClassVar[bool] = False

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.scalar import ScalarFamily

        return ScalarFamily()
