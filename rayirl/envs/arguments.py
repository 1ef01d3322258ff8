"""Converts an experiment's JSON values to the arguments that an env or a wrapper expects.

A signature does not always say how it wants its settings, so callers try several sets of keyword
arguments in turn. Each such set is called a form.
"""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from rayirl.errors import suggest

Arguments = dict[str, Any]
Parameters = Mapping[str, inspect.Parameter]
TUPLE = "tuple"
"""{tuple: [a, b]} stands for (a, b), which neither YAML nor JSON can hold."""
_CONFIG_NAMES = ("conf", "context", "env_context", "ctx", "params", "settings", "options", "_")
"""Besides `config` and `cfg`, the names that mark a sole parameter as the config mapping."""
TIME_LIMIT = "max_episode_steps"
_FLOAT_DEFAULT = object()
"""The type of a parameter whose default is a float. A `float` annotation also allows an int."""


class EnvContext(dict[str, Any]):
    """The config mapping of an env written for RLlib, with the attributes that RLlib gives it."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """Return the parameters of a function or class, or none if it has no readable signature."""
    for evaluated in (True, False):
        with suppress(Exception):  # An annotation may name what only a type checker imports.
            return inspect.signature(function, eval_str=evaluated).parameters
    return {}


def keyword_forms(parameters: Parameters, given: Arguments) -> Iterator[Arguments]:
    """Yield copies of `given`: first typed as the signature says, then with all lists as tuples."""
    yield {name: _typed(value, _types_of(parameters.get(name))) for name, value in given.items()}
    if holds_lists(given):
        yield _with_tuples(given)


def env_forms(maker: Any, given: Arguments, bound: Arguments, limit: int | None) -> list[Arguments]:
    """Return the forms in which to pass `given` to an env's class or factory, likeliest first.

    The settings go as keywords, or as one config mapping as in RLlib. A `maker` with both an
    optional config and `**kwargs` might read either, so it first gets both. `bound` holds the
    kwargs of a registered id, and `limit` is the `max_episode_steps` to offer to `maker`.
    """
    parameters = parameters_of(maker)
    limited = given if limit is None else given | {TIME_LIMIT: limit}
    keywords = list(keyword_forms(parameters, limited if TIME_LIMIT in parameters else given))
    if limit is not None and not isinstance(maker, type) and _takes_kwargs(parameters):
        keywords = [*keyword_forms(parameters, limited), *keywords]
    first = next(iter(parameters.values()), None)
    name = _config_parameter(parameters)
    if first is None or name is None or first.name in bound or name in limited:
        return keywords
    mappings = [
        {key: form[key] for key in form if key in parameters} | {name: EnvContext(deepcopy(form))}
        for form in keyword_forms(parameters, limited)
    ]
    if first.default is not first.empty and limited.keys() <= parameters.keys():
        return keywords + mappings
    if first.default is not first.empty and _takes_kwargs(parameters):
        return [deepcopy(keywords[0] | mappings[0]), *keywords, *mappings]
    return mappings + keywords


def _takes_kwargs(parameters: Parameters) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters.values())


def spelling_hint(parameters: Parameters, given: Arguments) -> str:
    """Return a suggestion for the first key of `given` that is not a parameter, or ""."""
    unknown = [name for name in given if name not in parameters]
    return suggest(unknown[0], parameters) if unknown and not _takes_kwargs(parameters) else ""


def holds_lists(value: Any) -> bool:
    """Return whether `value` is a list, or a nested dict that holds one."""
    if isinstance(value, dict) and not _is_tuple(value):
        return any(map(holds_lists, value.values()))
    return isinstance(value, list)


def _config_parameter(parameters: Parameters) -> str | None:
    """Return the name of the first parameter if it takes the whole config as a mapping.

    If there are other parameters, it must have `config` or `cfg` in its name. Otherwise a misspelt
    key would silently end up in it.
    """
    named = [p for p in parameters.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if not named:
        return None
    first, *others = named
    says_mapping = bool(re.search("dict|Dict|Mapping|EnvContext", str(first.annotation)))
    may_be_mapping = first.annotation in (first.empty, Any) and (
        first.default is first.empty or isinstance(first.default, dict | None)
    )
    is_named = re.search("config|cfg", first.name) or (not others and first.name in _CONFIG_NAMES)
    fits = (says_mapping and not others) or (is_named and (says_mapping or may_be_mapping))
    return first.name if fits else None


def _is_tuple(value: dict[str, Any]) -> bool:
    """Return whether `value` has the form {tuple: [...]}."""
    return list(value) == [TUPLE] and isinstance(value[TUPLE], list)


def _with_tuples(value: Any) -> Any:
    """Return a deep copy of `value` with every list turned into a tuple."""
    if isinstance(value, dict) and not _is_tuple(value):
        return {name: _with_tuples(item) for name, item in value.items()}
    items = value[TUPLE] if isinstance(value, dict) else value
    return tuple(map(_with_tuples, items)) if isinstance(items, list) else deepcopy(value)


def _typed(value: Any, types: list[Any]) -> Any:
    """Return a deep copy of `value`, converted to the tuples, arrays or floats in `types`.

    A list stays a list if `types` allows one.
    """
    origins = [get_origin(each) or each for each in types]
    inner = [option for each in types for item in get_args(each) for option in _options(item)]
    match value:
        case dict() if _is_tuple(value):
            return tuple(_typed(item, inner) for item in value[TUPLE])
        case dict():
            return {name: _typed(item, inner) for name, item in value.items()}
        case list():
            items = [_typed(item, inner) for item in value]
            if list in origins:
                return items
            if tuple in origins:
                return tuple(items)
            return np.array(items) if np.ndarray in origins else items
        case int() if type(value) is int and _FLOAT_DEFAULT in origins and int not in origins:
            return float(value)  # An experiment's 1.0e3 is parsed as an int.
    return deepcopy(value)


def _types_of(parameter: inspect.Parameter | None) -> list[Any]:
    """Return the types that a parameter accepts, judging by its annotation and its default."""
    return [*_options(parameter.annotation), _type_of(parameter.default)] if parameter else []


def _options(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union, or else the annotation alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _type_of(default: Any) -> Any:
    """Return the annotation that a default suggests, such as list[tuple[int]] for [(1, 2)]."""
    if isinstance(default, list | tuple | set | frozenset | dict):
        items = default.values() if isinstance(default, dict) else default
        outer: Any = tuple if isinstance(default, tuple) else list
        return outer[tuple({_type_of(item) for item in items})]
    return _FLOAT_DEFAULT if type(default) is float and math.isfinite(default) else type(default)
