"""The adapters that run each algorithm on Ray.

Each algorithm on the off-policy loop is here as an RLlib `Algorithm` and its config, such
as `FlowDQN` and `FlowDQNConfig`. Ray is imported when one of them is first named.
"""

from typing import Any

from rayirl.core.catalogue import ALGORITHMS

_CLASSES = {
    f"{spec.rllib_name}{suffix}": (name, position)
    for name, spec in ALGORITHMS.items()
    for position, suffix in enumerate(["", "Config"])
    if spec.rllib_name
}
__all__ = sorted(_CLASSES)


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rayirl.algorithms.rllib.algorithm import rllib_classes

    algorithm, position = _CLASSES[name]
    return rllib_classes(algorithm)[position]
