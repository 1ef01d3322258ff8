"""The methods as RLlib algorithms. Ray is imported when one of them is first named."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rayirl.algorithms.flow_dqn import FlowDQN, FlowDQNConfig

__all__ = ["FlowDQN", "FlowDQNConfig"]
_MODULES = {"FlowDQN": "flow_dqn"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name.removesuffix('Config')]}"), name)
