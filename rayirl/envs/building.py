"""Calls an env's or a wrapper's constructor, and checks that the result is a Gymnasium env."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import DelayObservation, FrameStackObservation, MaxAndSkipObservation

from rayirl.envs import arguments
from rayirl.envs.arguments import TIME_LIMIT, Arguments
from rayirl.envs.conforming import RESET_SIGNATURE, copied
from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.errors import InputError, Key

CHECKER = "disable_env_checker"
SPACES = ("observation_space", "action_space")


@watched("making the env")
def build_env(name: str, spec: EnvSpec, config: Arguments) -> Env:
    """Make the env of a registered id, a class or a factory, from a deep copy of `config`.

    Spaces that are class attributes are copied too, or all instances would share their generator.
    """
    given = {key: value for key, value in config.items() if key not in (TIME_LIMIT, CHECKER)}
    limit = config.get(TIME_LIMIT)
    limit = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
    is_registered = spec.id in gymnasium.registry
    hint = ""
    try:
        maker: Any = spec.entry_point
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        hint = arguments.spelling_hint(arguments.parameters_of(maker), given)
        forms = arguments.env_forms(maker, given, spec.kwargs, None if is_registered else limit)
        if is_registered or is_env_class(maker):
            options = {TIME_LIMIT: limit, CHECKER: config.get(CHECKER, True)}
            specs = [replace(spec, kwargs=spec.kwargs | form) for form in forms]
            env = _first_success(partial(gymnasium.make, **options), specs)
        else:
            env = _first_success(partial(_call_factory, maker, limit), forms)
    except (Exception, SystemExit) as error:
        message = f"making {name} raised {located(error)}. {hint}".strip()
        raise InputError(message, ("env_config",) if config else ("env",)) from error
    _check_is_env(name, env, ("env",))
    for attribute in SPACES:
        space = getattr(type(env.unwrapped), attribute, None)
        if isinstance(space, gymnasium.Space) and attribute not in vars(env.unwrapped):
            setattr(env.unwrapped, attribute, deepcopy(space))
    return env


@watched("making a wrapper")
def build_wrapper(name: str, wrapper: Callable[..., Any], env: Env, options: Arguments) -> Env:
    """Return `env` inside `wrapper`, which gets a deep copy of `options`.

    A wrapper that keeps past observations is given copies of them, since the env may write every
    observation into one array.
    """
    if wrapper in (FrameStackObservation, DelayObservation, MaxAndSkipObservation):
        env = gymnasium.wrappers.TransformObservation(env, copied, None)
    parameters = dict(list(arguments.parameters_of(wrapper).items())[1:])
    try:
        forms = arguments.keyword_forms(parameters, options)
        wrapped = _first_success(lambda form: wrapper(env, **form), forms)
    except (Exception, SystemExit) as error:
        hint = arguments.spelling_hint(parameters, options)
        raise InputError(f"{name} raised {located(error)}. {hint}".strip()) from error
    _check_is_env(name, wrapped, ())
    return wrapped


def check_spaces(env: Env) -> None:
    """Raise an InputError unless both of the env's spaces are Gymnasium spaces."""
    for name in SPACES:
        space = getattr(env, name, None)
        if _is_from_old_gym(space):
            message = f"the env's {name} is from the old Gym package. Use gymnasium.spaces."
            raise InputError(message, ("env",))
        if not isinstance(space, gymnasium.Space):
            problem = f"the env's {name} is {'missing' if space is None else repr(space)}"
            advice = f"Set self.{name} to one of gymnasium.spaces in __init__."
            raise InputError(f"{problem}. {advice}", ("env",))


def is_env_class(maker: object) -> bool:
    return isinstance(maker, type) and issubclass(maker, Env)


def _first_success(call: Callable[[Any], Any], candidates: Iterable[object]) -> Any:
    """Return `call` of the first candidate that works. If all raise, raise the first error."""
    errors = []
    for candidate in candidates:
        try:
            return call(candidate)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _call_factory(factory: Callable[..., Any], limit: int | None, form: Arguments) -> object:
    """Call a factory and add the time limit. It may return a thunk, as used for vector envs.

    This avoids `gymnasium.make`, which would replace the spec of the env that the factory returns.
    """
    env = factory(**form)
    if callable(env) and not hasattr(env, "observation_space"):
        env = env()
    if isinstance(env, Env) and limit is not None and limit != -1:
        return gymnasium.wrappers.TimeLimit(env, limit)
    return env


def _is_from_old_gym(value: object) -> bool:
    return any(kind.__module__.split(".")[0] == "gym" for kind in type(value).__mro__)


def _check_is_env(name: str, env: object, key: Key) -> None:
    if isinstance(env, Env):
        return
    if _is_from_old_gym(env):
        problem = f"{name} is written for the old Gym package. Use gymnasium in place of gym"
        advice = f"return five values from step, and write {RESET_SIGNATURE}."
        raise InputError(f"{problem}, {advice}", key)
    advice = "Return an instance of a subclass of gymnasium.Env."
    if hasattr(env, "num_envs"):
        advice = "Return a single env: rayirl makes the copies."
    raise InputError(f"{name} gave a {type(env).__name__}, not a Gymnasium env. {advice}", key)
