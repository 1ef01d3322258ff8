"""Calling what makes an env or a wrapper, and checking that the result is a Gymnasium env."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rayirl.envs.arguments import (
    Arguments,
    Parameters,
    config_forms,
    first_that_works,
    keyword_forms,
    parameters_of,
    spelling_hint,
    takes_any_keyword,
)
from rayirl.envs.conforming import PORT_RESET, CopyObservations
from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.errors import InputError

Env = gymnasium.Env[Any, Any]
LIMIT, CHECKER = "max_episode_steps", "disable_env_checker"
_KEEP_OBSERVATIONS = (
    wrappers.FrameStackObservation,
    wrappers.DelayObservation,
    wrappers.MaxAndSkipObservation,
)


@watched("making the env")
def build_env(name: str, spec: EnvSpec, config: Arguments) -> Env:
    """The env of a registered id, a class or a factory. It shares no part of `config`."""
    key, hint = ("env_config",) if config else ("env",), ""
    try:
        maker: Any = spec.entry_point
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        parameters = parameters_of(maker)
        given = {each: value for each, value in config.items() if each not in (LIMIT, CHECKER)}
        hint = spelling_hint(parameters, given)
        limit = config.get(LIMIT)
        limit = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
        if spec.id in gymnasium.registry:
            forms = _forms(parameters, given, bound=spec.kwargs)
        else:
            forms = _forms(parameters, given, limit=limit, is_class=isinstance(maker, type))
        if spec.id in gymnasium.registry or is_env_class(maker):
            options = {LIMIT: limit, CHECKER: config.get(CHECKER, True)}
            env = first_that_works(lambda form: _by_gymnasium(spec, form, options), forms)
        else:
            env = first_that_works(lambda form: _by_factory(maker, form, limit), forms)
    except (Exception, SystemExit) as error:
        raise InputError(f"making {name} raised {located(error)}. {hint}".strip(), key) from error
    _check_is_env(name, env, ("env",))
    _unshare_spaces(env.unwrapped)
    return env


@watched("making a wrapper")
def build_wrapper(name: str, wrapper: Callable[..., Any], env: Env, options: Arguments) -> Env:
    """`env` in one more wrapper, which shares no part of `options`."""
    if wrapper in _KEEP_OBSERVATIONS:
        env = CopyObservations(env)
    parameters = dict(list(parameters_of(wrapper).items())[1:])
    try:
        forms = keyword_forms(parameters, options)
        wrapped = first_that_works(lambda form: wrapper(env, **form), forms)
    except (Exception, SystemExit) as error:
        hint = spelling_hint(parameters, options)
        raise InputError(f"{name} raised {located(error)}. {hint}".strip()) from error
    _check_is_env(name, wrapped, ())
    return wrapped


def check_spaces(env: Env) -> None:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if _is_from_old_gym(space):
            message = f"the env's {name} is from the old Gym package. Use gymnasium.spaces."
            raise InputError(message, ("env",))
        if not isinstance(space, gymnasium.Space):
            raise InputError(
                f"the env's {name} is {'missing' if space is None else repr(space)}. Set "
                f"self.{name} to one of gymnasium.spaces in __init__.",
                ("env",),
            )


def _forms(
    parameters: Parameters,
    given: Arguments,
    bound: Arguments | None = None,
    limit: int | None = None,
    is_class: bool = True,
) -> list[Arguments]:
    """The ways to pass `given`, likeliest first. `bound` are a registered id's own arguments."""
    limited = given if limit is None else given | {LIMIT: limit}
    keywords = list(keyword_forms(parameters, limited if LIMIT in parameters else given))
    if limit is not None and not is_class and takes_any_keyword(parameters):
        keywords = [*keyword_forms(parameters, limited), *keywords]
    first = next(iter(parameters.values()), None)
    mappings = [] if first and first.name in (bound or {}) else [*config_forms(parameters, limited)]
    if not (first and mappings):
        return keywords
    if first.default is not first.empty and limited.keys() <= parameters.keys():
        return keywords + mappings
    if takes_any_keyword(parameters) and first.default is not first.empty:
        # Either the mapping or the keywords may be what it reads, so it gets both.
        return [deepcopy(keywords[0] | mappings[0]), *keywords, *mappings]
    return mappings + keywords


def _by_gymnasium(spec: EnvSpec, arguments: Arguments, options: Arguments) -> Any:
    return gymnasium.make(replace(spec, kwargs=spec.kwargs | arguments), **options)


def _by_factory(factory: Callable[..., Any], arguments: Arguments, limit: int | None) -> Any:
    """Not through `gymnasium.make`, which would replace the spec of the env that it returns."""
    env = factory(**arguments)
    if callable(env) and not hasattr(env, "observation_space"):  # As vector envs take them.
        env = env()
    if isinstance(env, gymnasium.Env) and limit is not None and limit != -1:
        return wrappers.TimeLimit(env, limit)
    return env


def is_env_class(maker: Any) -> bool:
    return isinstance(maker, type) and issubclass(maker, gymnasium.Env)


def _is_from_old_gym(value: Any) -> bool:
    return any(kind.__module__.split(".")[0] == "gym" for kind in type(value).__mro__)


def _check_is_env(name: str, env: Any, key: tuple[str, ...]) -> None:
    if isinstance(env, gymnasium.Env):
        return
    if _is_from_old_gym(env):
        raise InputError(
            f"{name} is written for the old Gym package. Use gymnasium in place of gym, return "
            f"five values from step, and write {PORT_RESET}.",
            key,
        )
    way_out = "Return an instance of a subclass of gymnasium.Env."
    if hasattr(env, "num_envs"):
        way_out = "Return a single env: rayirl makes the copies."
    raise InputError(f"{name} gave a {type(env).__name__}, not a Gymnasium env. {way_out}", key)


def _unshare_spaces(env: Env) -> None:
    """A space that belongs to the class would give every copy one random generator."""
    for name in ("observation_space", "action_space"):
        space = getattr(type(env), name, None)
        if isinstance(space, gymnasium.Space) and name not in vars(env):
            setattr(env, name, deepcopy(space))
