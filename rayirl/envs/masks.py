"""Action masks: finding the one that an env offers, checking it, and choosing among legal actions.

Algorithms use a mask as booleans [A] over action indices, or None where every action is legal.
"""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Env, Space, Wrapper

from rayirl.envs.actions import Actions
from rayirl.envs.conforming import checked_reset, checked_step
from rayirl.errors import EnvError, InputError

KEY = "action_mask"
"""The key of the user's mask, in `info` or in the observation."""
MASK = "rayirl.action_mask"
"""The key in `info` of the checked mask."""

SOURCES: dict[str, Callable[[Env, Any, Any], Any]] = {
    f"info['{KEY}']": lambda env, obs, info: in_mapping(info),
    "action_masks()": lambda env, obs, info: _call_action_masks(env),
    f"observation['{KEY}']": lambda env, obs, info: in_mapping(obs),
}
"""Where a mask is looked for, in order. Each maps (env, observation, info) to a mask or None."""


WRAPPERS = "A wrapper that changes observations or actions must pass on a mask that fits."


class CheckedMask(np.ndarray):
    """Booleans over action indices, as `read_mask` gives them.

    For two binary entries, only this type tells a joint mask from the masks of the entries.
    """


class ActionMask(Wrapper):
    """Checks the mask that the env offers with each observation, and puts it in `info[MASK]`.

    No action follows an episode's last step, so its mask may be missing or allow nothing. Every
    action then counts as legal.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.actions = Actions.of(env.action_space)
        if not self.actions.count:
            raise InputError(f"a mask needs discrete actions, not {env.action_space}.", (KEY,))

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = checked_reset(self.env.reset(**options))
        if (source := offered_by(self.env, obs, info)) is None:
            raise EnvError(
                f"action_mask is set, and the env's reset gave no mask. Give it as one of "
                f"{', '.join(SOURCES)}, or remove the setting. {WRAPPERS}"
            )
        self._source = source
        return obs, info | {MASK: self._read(obs, info, is_last=False)}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = checked_step(self.env.step(action))
        mask = self._read(obs, info, is_last=bool(np.any(terminated) or np.any(truncated)))
        return obs, reward, terminated, truncated, (info or {}) | {MASK: mask}

    def action_masks(self) -> np.ndarray:
        """Return the env's latest mask as flat booleans, as sb3-contrib asks for it."""
        return np.hstack(self._given).astype(bool)

    def _read(self, obs: Any, info: Any, is_last: bool) -> np.ndarray:
        self._given = SOURCES[self._source](self.env, obs, info)
        everything = np.ones(self.actions.count or 0, bool).view(CheckedMask)
        if self._given is None and is_last:
            return everything
        if self._given is None:
            raise EnvError(f"the env gave {self._source} on reset, and not on a later step.")
        try:
            mask = read_mask(self._given, self.actions)
        except InputError as error:
            raise EnvError(f"in the env's {self._source}, {error} {WRAPPERS}") from None
        if not (mask.any() or is_last):
            raise EnvError(
                f"the env's {self._source} allows no action, and the episode has not ended. End "
                "it there, or add an action that passes."
            )
        return mask if mask.any() else everything


def offered_by(env: Env, obs: Any, info: Any) -> str | None:
    """Return the name of the first source that gives a mask, after a reset or a step."""
    return next((name for name, get in SOURCES.items() if get(env, obs, info) is not None), None)


def in_mapping(obs_or_info: Any) -> Any:
    """Return the user's mask in an observation or an info, or None."""
    return obs_or_info.get(KEY) if isinstance(obs_or_info, Mapping) else None


def _call_action_masks(env: Env) -> Any:
    offered = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return offered() if callable(offered) else offered


def read_mask(given: Any, actions: Actions) -> CheckedMask:
    """Return a mask as booleans [A].

    For joint actions, `given` may hold a mask for each entry: as a tuple, as in Gymnasium, or
    concatenated, as in sb3-contrib. That reading wins where it has as many values as a joint mask.
    """
    if isinstance(given, CheckedMask):
        return given
    sizes = actions.sizes or (actions.count or 0,)
    per_entry = f", or {sum(sizes)}, one for each value of each entry" if sizes[1:] else ""
    form = f"length {actions.count:,}, one for each action{per_entry}"
    try:
        is_split = isinstance(given, tuple | list) and len(given) == len(actions.sizes)
        lengths = tuple(map(np.size, given)) if is_split else ()
        values = np.asarray(np.hstack(given) if is_split else given, dtype=float).ravel()
    except (TypeError, ValueError):
        lengths, values = (), np.array(np.nan)
    mask = values == 1
    if not (mask | (values == 0)).all():
        shown = reprlib.repr(given.tolist() if isinstance(given, np.ndarray) else given)
        raise InputError(
            f"the mask is {shown}. Give 1 for each legal action, and 0 for the others, with {form}."
        )
    if sizes[1:] and mask.size == sum(sizes):
        if lengths not in ((), sizes):
            raise InputError(f"the entries' masks have lengths {lengths}, and must have {sizes}.")
        mask = reduce(np.logical_and.outer, np.split(mask, np.cumsum(sizes)[:-1])).ravel()
    if mask.size != actions.count:
        raise InputError(f"the mask has length {mask.size:,}, and must have {form}.")
    return mask.view(CheckedMask)


def stacked(masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Return B checked masks as one array [B, A], or None if the env has none."""
    return None if masks[0] is None else np.array(masks)


def best_legal(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return the index [B] of the legal action with the highest of `values` [B, A]."""
    return (values if mask is None else np.where(mask, values, -np.inf)).argmax(-1)


def random_legal(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the index [B] of a uniformly random legal action, for each mask [B, A]."""
    return (mask.cumsum(1) > rng.integers(mask.sum(1))[:, None]).argmax(1)


def sample_action(space: Space, mask: np.ndarray | None) -> Any:
    """Sample a legal action from `space`, with the space's own generator."""
    if mask is None:
        return space.sample()
    action = Actions.of(space).at(random_legal(np.array([mask]), space.np_random))[0]
    return np.asarray(action, space.dtype)[()]
