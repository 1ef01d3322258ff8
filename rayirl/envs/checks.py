"""Checks an env by random play before training, so that its faults are reported as the env's.

Besides the Gymnasium API, this checks that copies of the env are independent, and that they give
the same episode for the same seed and actions.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Env

from rayirl.envs import normalizers
from rayirl.envs.arguments import holds_lists
from rayirl.envs.conforming import checked_reward as checked_reward
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import BadRow, Encoding
from rayirl.envs.extras import Atari
from rayirl.envs.info import InfoLog
from rayirl.envs.learnt_reward import ENV_REWARD, Relabelled
from rayirl.envs.masks import MASK, ActionMask, offered_by
from rayirl.envs.precision import notes_on_casting, notes_on_encoding
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import TimeStep, preserving_global_rngs, random_walk
from rayirl.envs.wrapping import altering_wrappers, is_masked, layers
from rayirl.errors import EnvError, InputError, suggest

STEPS = 16
"""The length of a random walk. No copy of a correct env takes more than three walks."""
INFO_STEPS = 1_000
CONFIRMATIONS = 8
"""Repeats of the test for shared state. An unseeded env fails all with probability at most 4^-8."""


def checked_spec(env_spec: EnvSpec) -> tuple[EnvSpec, list[str]]:
    """Run `check_env`, and return the env spec to train with and the notes.

    If `step` raises on a NumPy action but works with a Python int, the spec gets `int_actions`.
    """
    try:
        return env_spec, check_env(env_spec)
    except EnvError as error:
        if str(error).startswith("the env's step(np."):
            with suppress(EnvError):
                env_spec = env_spec.model_copy(update={"int_actions": True})
                return env_spec, check_env(env_spec)
        raise


def check_env(env_spec: EnvSpec) -> list[str]:
    """Play the env briefly and return notes for its user. Raises an EnvError if it is unusable."""
    env_spec = env_spec.with_own_reward()
    unused_mask = []
    try:
        unused_mask = _notes_on_unused_mask(env_spec)
        notes = check_copies(env_spec.make)
    except EnvError as error:
        if unused_mask and str(error).startswith("the env's step("):
            raise EnvError(f"{error} {unused_mask[0]}") from error
        if "list" in str(error) and any(map(holds_lists, [env_spec.config, *env_spec.wrappers])):
            raise EnvError(f"{error} To pass a tuple, write {{tuple: [a, b]}}.") from error
        raise
    with closing(env_spec.make_as_given()) as env:
        return normalizers.notes_on(env) + notes + unused_mask


@preserving_global_rngs()
def _notes_on_unused_mask(env_spec: EnvSpec) -> list[str]:
    if env_spec.action_mask:
        return []
    with closing(env_spec.make()) as env:
        first = next(random_walk(env, 0, 1))
        with suppress(Exception):  # Nothing else calls the env's action_masks().
            if source := offered_by(env, first.obs, first.info):
                return [
                    f"The env offers an action mask in {source}, which is not used, so illegal "
                    "actions are taken too. To obey it, add `action_mask: true`."
                ]
    return []


@preserving_global_rngs()
def unseen_info(env_spec: EnvSpec, keys: Iterable[str]) -> dict[str, str]:
    """Return the `keys` that random play never finds in a step's `info`, each with a hint."""
    log, offered = InfoLog(dict.fromkeys(keys, "sum")), set[str]()
    unseen = set(keys)
    with closing(env_spec.with_own_reward().make()) as env:
        for each in random_walk(env, 0, INFO_STEPS):
            if each.reward is not None:
                log.add(each.info)
                offered |= set(map(str, each.info)) - {MASK}
            if not (unseen := unseen - log.values.keys()):
                break
    return {key: suggest(key, sorted(offered)) for key in sorted(unseen)}


@preserving_global_rngs()
def check_copies(make: Callable[[], Env]) -> list[str]:
    """Check the envs that `make` returns, as `check_env` does for an env spec."""
    with closing(make()) as env:
        encoding = Encoding.of(env.observation_space)
        walk = list(random_walk(env, 0, STEPS))
        encode_checked(encoding, observations := [each.obs for each in walk])
        notes = list(notes_on_encoding(env.observation_space, observations))
        is_ours = any(isinstance(layer, Atari | Relabelled) for layer in layers(env))
        if not is_ours and not all(np.array_equal(each.env_reward, each.reward) for each in walk):
            notes.append(
                f"eval/return_mean sums the env's info['{ENV_REWARD}'], which differs from the "
                "reward that training sees. To evaluate by that reward, rename the key."
            )
        try:
            if note := _note_on_reproducibility(make, env, _comparable(env, walk)):
                notes.append(note)
        except BadRow as error:
            raise EnvError(f"the env's {error}") from None
    if altering_wrappers(env):
        with closing(make()) as env, suppress(Exception):  # The bare env may need its wrappers.
            observations = [each.obs for each in random_walk(_like(env, env.unwrapped), 0, STEPS)]
            notes += notes_on_casting(env.unwrapped.observation_space, observations)
    return list(dict.fromkeys(notes))


def encode_checked(encoding: Encoding, observations: Sequence[Any]) -> np.ndarray:
    """Encode observations that came from an env, and raise an EnvError for an invalid one."""
    try:
        return encoding.encode(observations)
    except InputError as error:
        raise EnvError(f"the env's {error}") from None


def _note_on_reproducibility(make: Callable[[], Env], env: Env, first: list[Any]) -> str | None:
    """Return why the walk `first`, which `env` took, cannot be reproduced, or None if it can.

    Raises an EnvError if copies of the env share state.
    """
    repeats = _trajectory(env) == first
    with closing(make()) as other:
        if other.unwrapped is env.unwrapped:
            raise EnvError("every copy of the env is the same object. Make a new env on each call.")
        copies_agree = _trajectory(other, interleaved=env) == first
    if copies_agree:
        return None if repeats else _note_on_episode_state(make)
    if all(_copies_interfere(make, first) for _ in range(CONFIRMATIONS)):
        raise EnvError(
            "copies of the env share state: stepping one changed what another gave, and rayirl "
            "steps several side by side. Keep the state on `self`, not in a class attribute, a "
            "default argument or a global."
        )
    if repeats:
        return (
            "Two copies of the env gave different episodes for the same seed and actions, so "
            "evaluation may use a different task from training. If __init__ samples anything, "
            "such as a map, give it a fixed seed or sample it in reset."
        )
    return (
        "The env gave different episodes for the same seed and actions, so trials cannot be "
        "repeated or resumed exactly. Call super().reset(seed=seed), sample from self.np_random, "
        "and keep no running statistics or other state from one episode to the next."
    )


def _like(env: Env, layer: Env) -> Env:
    """Return an inner layer of `env`, masked if `env` is."""
    return ActionMask(layer) if is_masked(env) else layer


def _comparable(env: Env, walk: Iterable[TimeStep]) -> list[Any]:
    """Return a walk as plain values, which compare with `==`."""
    encoding = Encoding.of(env.observation_space)
    return [(encoding.encode([each.obs]).tobytes(), each.reward, each.done) for each in walk]


def _trajectory(env: Env, interleaved: Env | None = None) -> list[Any]:
    """Return the walk of `env` for seed 0. Between its steps, `interleaved` takes another walk."""
    other_walk = iter(()) if interleaved is None else random_walk(interleaved, 1, STEPS)
    walk = []
    for time_step in random_walk(env, 0, STEPS):
        walk.append(time_step)
        next(other_walk, None)
    return _comparable(env, walk)


def _copies_interfere(make: Callable[[], Env], first: list[Any]) -> bool:
    """Return whether a new copy repeats `first` alone, but not when interleaved with another."""
    with closing(make()) as env:
        if _trajectory(env) != first:
            return False
        with closing(make()) as other:
            return _trajectory(other, interleaved=env) != first


def _note_on_episode_state(make: Callable[[], Env]) -> str:
    """Return a note that names the innermost layer whose episodes depend on earlier ones."""
    with closing(make()) as env:
        stateful = env.unwrapped
        for layer in [env.unwrapped, *reversed(altering_wrappers(env))]:
            with suppress(Exception):  # A layer may need the wrappers outside it.
                if _trajectory(_like(env, layer)) != _trajectory(_like(env, layer)):
                    stateful = layer
                    break
    return (
        f"{type(stateful).__name__} keeps state from one episode to the next, such as running "
        "statistics or a random generator that reset does not seed. Evaluation, saved models and "
        "resumed trials start without that state, so their env may differ from training's. Use "
        "fixed statistics, or none: rayirl standardises observations and scales rewards itself."
    )
