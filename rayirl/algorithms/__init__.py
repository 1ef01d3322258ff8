"""The methods as RLlib algorithms. Ray is imported when one of them is first named."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from rayirl.algorithms.rllib.methods import (
        C51,
        DQN,
        IQN,
        QRDQN,
        C51Config,
        DQNConfig,
        FlowDQN,
        FlowDQNConfig,
        IQNConfig,
        QRDQNConfig,
    )

__all__ = [
    "AIRL",
    "C51",
    "DQN",
    "GAIL",
    "GCL",
    "IQN",
    "QRDQN",
    "WAIL",
    "AIRLConfig",
    "C51Config",
    "DQNConfig",
    "DistIRL",
    "DistIRLConfig",
    "FlowDQN",
    "FlowDQNConfig",
    "GAILConfig",
    "GCLConfig",
    "IQNConfig",
    "QRDQNConfig",
    "WAILConfig",
]
_MODULES = dict.fromkeys(
    ["FlowDQN", "DQN", "C51", "QRDQN", "IQN"], "q_learning.methods"
) | dict.fromkeys(["DistIRL", "GCL", "GAIL", "AIRL", "WAIL"], "inverse.methods")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name.removesuffix('Config')]}"), name)
