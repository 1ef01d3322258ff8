"""What an env gives, checked, so that a fault is blamed on the env."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs import normalizers
from rayirl.envs.arguments import holds_lists
from rayirl.envs.conforming import checked_reward as checked_reward
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import BadRow, Encoding
from rayirl.envs.extras import Atari
from rayirl.envs.learnt_reward import ENV_REWARD, Relabelled
from rayirl.envs.precision import notes_on_casting, notes_on_encoding
from rayirl.envs.repeatability import notes_on_repeating
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import STEPS, Seen, keeping_global_generators, random_walk
from rayirl.envs.wrapping import altering_layers, layers
from rayirl.errors import EnvError, InputError

Env = gymnasium.Env[Any, Any]


def usable(env_spec: EnvSpec) -> tuple[EnvSpec, list[str]]:
    """As `check_env`, and with the recipe to use: some envs work with Python ints alone."""
    try:
        return env_spec, check_env(env_spec)
    except EnvError as error:
        if str(error).startswith("the env's step(np."):
            with suppress(EnvError):
                env_spec = env_spec.model_copy(update={"int_actions": True})
                return env_spec, check_env(env_spec)
        raise


def check_env(env_spec: EnvSpec) -> list[str]:
    """Play the env briefly. Raises where it is unusable, and returns notes for its user."""
    env_spec = env_spec.with_own_reward()
    try:
        notes = check_copies(env_spec.make)
    except EnvError as error:
        given = [env_spec.config, *env_spec.wrappers]
        if "list" in str(error) and any(map(holds_lists, given)):
            raise EnvError(f"{error} To pass a tuple, write {{tuple: [a, b]}}.") from error
        raise
    with closing(env_spec.make_as_given()) as env:
        return normalizers.notes_on(env) + notes


@keeping_global_generators()
def check_copies(make: Callable[[], Env]) -> list[str]:
    """As `check_env`, for the envs that `make` returns."""
    with closing(make()) as env:
        encoding, walk = Encoding.of(env.observation_space), list(random_walk(env, 0, STEPS))
        checked_rows(encoding, observations := [each.obs for each in walk])
        notes = list(notes_on_encoding(env.observation_space, observations))
        notes += _notes_on_env_reward(env, walk)
        try:
            notes += notes_on_repeating(make, env, walk)
        except BadRow as error:
            raise EnvError(f"the env's {error}") from None
    if altering_layers(env):
        # The bare env need not be usable without its wrappers.
        with closing(make()) as env, suppress(Exception):
            observations = [each.obs for each in random_walk(env.unwrapped, 0, STEPS)]
            notes += notes_on_casting(env.unwrapped.observation_space, observations)
    return list(dict.fromkeys(notes))


@keeping_global_generators()
def check_api(env: Env) -> None:
    """Raise an EnvError unless `env` resets and steps as Gymnasium specifies."""
    list(random_walk(env, 0, 1))


def checked_rows(encoding: Encoding, observations: Sequence[Any]) -> np.ndarray:
    try:
        return encoding.encode(observations)
    except InputError as error:
        raise EnvError(f"the env's {error}") from None


def _notes_on_env_reward(env: Env, walk: list[Seen]) -> list[str]:
    """An env may use the key by chance, unaware that evaluation reports it."""
    is_ours = any(isinstance(layer, Atari | Relabelled) for layer in layers(env))
    if is_ours or all(np.array_equal(each.env_reward, each.reward) for each in walk):
        return []
    return [
        f"eval/return_mean sums the env's info['{ENV_REWARD}'], which differs from the reward "
        "that training sees. To evaluate by that reward, rename the key."
    ]
