"""The protocol of a plug-in, and the checks of a class against it that run none of its code."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from rayirl.core.params import Env
from rayirl.errors import InputError, suggest
from rayirl.io.storage import Arrays

KEY = ("algorithm",)
METHODS = {
    "train": ["env_steps"],
    "act": ["observations"],
    "state": [],
    "restore": ["state"],
}


class Baseline(Protocol):
    """An algorithm of your own, for `algorithm: module:Class`. It need not inherit from this."""

    def __init__(self, make_env: Callable[[], Env], seed: int, **params: Any) -> None:
        """Build an untrained agent. Each call of `make_env` returns a new copy of the env."""

    def train(self, env_steps: int) -> None:
        """Train for about `env_steps` more steps. The steps really taken are counted."""

    def act(self, observations: Sequence[Any]) -> Sequence[Any]:
        """Return the deterministic action for each observation.

        To support `action_mask: true`, also take `masks=None`: booleans [B, A] of legal actions.
        """

    def state(self) -> Arrays:
        """Return what is needed to act and to train on, as a dict of NumPy arrays."""

    def restore(self, state: Arrays) -> None:
        """Continue from what `state` returned."""


def check_class(cls: Any, name: str, masked: bool) -> None:
    """Raise an InputError if `cls` lacks a method of `Baseline`, or cannot take masks."""
    if not inspect.isclass(cls):
        raise InputError(f"{name} is not a class. Name one that follows rayirl.Baseline.", KEY)
    calls = {
        method: f"{method}({', '.join(['self', *given])})" for method, given in METHODS.items()
    }
    if missing := [calls[each] for each in METHODS if not callable(getattr(cls, each, None))]:
        message = f"{name} lacks {' and '.join(missing)}. See help(rayirl.Baseline)."
        raise InputError(message, KEY)
    for method, given in METHODS.items():
        function = inspect.getattr_static(cls, method)
        if function is getattr(Baseline, method):
            raise InputError(f"{name} lacks {calls[method]}. See help(rayirl.Baseline).", KEY)
        if inspect.isfunction(function) and not _accepts(function, "self", *given):
            raise InputError(f"{name}.{method} must be callable as {calls[method]}.", KEY)
    if list(inspect.signature(cls).parameters)[:2] != ["make_env", "seed"]:
        raise InputError(f"{name} needs __init__(self, make_env, seed, ...).", KEY)
    if masked and not takes_masks(cls):
        raise InputError(
            f"{name} cannot use masks. Give it act(self, observations, masks=None), and let it "
            "train on legal actions only; or remove this key.",
            ("action_mask",),
        )


def takes_masks(cls: Any) -> bool:
    return "masks" in inspect.signature(cls.act).parameters


def params_of(cls: type) -> dict[str, Any]:
    """Return the params that the constructor names, with their defaults or `Parameter.empty`."""
    after_seed = list(inspect.signature(cls).parameters.values())[2:]
    named = [
        each for each in after_seed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return {each.name: each.default for each in named}


def check_params(cls: type, name: str, given: Iterable[str]) -> None:
    """Raise an InputError for a param that the constructor does not take, or needs and lacks."""
    parameters = list(inspect.signature(cls).parameters.values())
    known, takes_any = params_of(cls), parameters[-1].kind == inspect.Parameter.VAR_KEYWORD
    for key in given:
        if key in ("make_env", "seed"):
            message = "each trial supplies this, from `env` and `seeds`. Remove it."
            raise InputError(message, ("params", key))
        if key not in known and not takes_any:
            raise InputError(f"{name} has no such param. {suggest(key, known)}", ("params", key))
    for key, default in known.items():
        if default is inspect.Parameter.empty and key not in given:
            raise InputError(f"{name} requires this param.", ("params", key))


def _accepts(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
