"""The methods as RLlib algorithms. Ray is imported when one of them is first named."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rayirl.algorithms.flow_dqn import FlowDQN, FlowDQNConfig
    from rayirl.algorithms.inverse.methods import (
        AIRL,
        GAIL,
        GCL,
        WAIL,
        AIRLConfig,
        DistIRL,
        DistIRLConfig,
        GAILConfig,
        GCLConfig,
        WAILConfig,
    )

__all__ = [
    "AIRL",
    "GAIL",
    "GCL",
    "WAIL",
    "AIRLConfig",
    "DistIRL",
    "DistIRLConfig",
    "FlowDQN",
    "FlowDQNConfig",
    "GAILConfig",
    "GCLConfig",
    "WAILConfig",
]
_MODULES = {"FlowDQN": "flow_dqn"} | dict.fromkeys(
    ["DistIRL", "GCL", "GAIL", "AIRL", "WAIL"], "inverse.methods"
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name.removesuffix('Config')]}"), name)
