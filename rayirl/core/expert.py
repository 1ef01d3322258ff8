"""An expert that can be asked for its action in any state: a model, or a function of the user's."""

import inspect
import re
import reprlib
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from rayirl.core.catalogue import PLUG_IN_NAME, find_algorithm
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import copied
from rayirl.envs.origins import located
from rayirl.envs.spec import EnvSpec
from rayirl.envs.watchdog import watched
from rayirl.errors import InputError, Stalled
from rayirl.io import fs, storage

KEY = ("expert",)


def is_function(reference: object) -> bool:
    """Return whether `expert:` is given as module:function, and not as a model."""
    return isinstance(reference, str) and bool(re.match(PLUG_IN_NAME, reference))


class Expert:
    """Calls `act` on one observation, with its `mask` too if it has a parameter of that name."""

    def __init__(self, act: Callable[..., Any], actions: Actions) -> None:
        self.act, self.actions = act, actions
        try:
            self.takes_mask = "mask" in inspect.signature(act).parameters
        except ValueError:  # A compiled function may have no signature.
            self.takes_mask = False

    @classmethod
    def of(cls, reference: str, env_spec: EnvSpec, actions: Actions) -> Self:
        """Import module:function, or load the sweep's copy of a model, which was checked."""
        if is_function(reference):
            function = env_spec.find(reference, KEY)
            if inspect.isclass(function) or not callable(function):
                advice = "Name a function from an observation to an action."
                raise InputError(f"{reference} is not a function. {advice}", KEY)
            return cls(function, actions)
        with fs.local(fs.parse_path(reference)) as folder:
            description, weights = storage.read_model(folder)
            spec = find_algorithm(description["algorithm"])
            params = spec.params.parse(description["params"])
            model = resolve_name(spec.model).from_stored(params, description, weights, folder)
        return cls(model.act, actions)

    def label(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        """Return the expert's action as `Transitions` holds it: an index, or a Box's [columns].

        A Box's action is clipped to its bounds. Any other that the env would refuse is an error.
        """
        given = self._call(obs, mask)
        try:
            (action,) = self.actions.read([given])
        except InputError as error:
            problem = f"the expert returned {reprlib.repr(given)}, but {error.message}"
            raise InputError(
                f"{problem} Return one action, as the env's step takes it.", KEY
            ) from None
        if mask is not None and not mask[action]:
            advice = "Give its function a parameter `mask`, which then holds the legal actions."
            raise InputError(f"the expert chose {given!r}, which is not legal there. {advice}", KEY)
        return action if self.actions.count else action.clip(*self.actions.limits)

    @watched("the expert")
    def _call(self, obs: Any, mask: np.ndarray | None) -> Any:
        try:
            return self.act(copied(obs), **{"mask": copied(mask)} if self.takes_mask else {})
        except Stalled:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"the expert raised {located(error)}.", KEY) from error
