"""An experiment's plain data as the arguments that an env's or a wrapper's constructor expects."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from rayirl.errors import suggest

Arguments = dict[str, Any]
Parameters = Mapping[str, inspect.Parameter]
TUPLE = "tuple"
"""{tuple: [a, b]} stands for (a, b), which neither YAML nor JSON can hold."""
_ALSO_CONFIG = ("conf", "context", "env_context", "ctx", "params", "settings", "options", "_")


class EnvContext(dict[str, Any]):
    """The one argument of an env written for RLlib, with the attributes that RLlib gives it."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


def parameters_of(function: Callable[..., Any]) -> Parameters:
    for evaluated in (True, False):
        try:
            return inspect.signature(function, eval_str=evaluated).parameters
        except Exception:  # An annotation may name something that only a type checker imports.
            continue
    return {}


def keyword_forms(parameters: Parameters, given: Arguments) -> Iterator[Arguments]:
    """Fresh copies of `given` to try in turn: typed as the signature says, then with tuples."""
    yield {name: _typed(value, _types_of(parameters.get(name))) for name, value in given.items()}
    if holds_lists(given):
        yield _with_tuples(given)


def config_forms(parameters: Parameters, given: Arguments) -> Iterator[Arguments]:
    """Arguments to try for a constructor that takes its settings as one mapping, as in RLlib."""
    name = _config_parameter(parameters)
    if name is None or name in given:
        return
    for form in keyword_forms(parameters, given):
        own = {key: value for key, value in form.items() if key in parameters}
        yield own | {name: EnvContext(deepcopy(form))}


def first_that_works(call: Callable[[Arguments], Any], forms: Iterable[Arguments]) -> Any:
    """The first result of `call` on one of `forms`. If it raises on all, its first error."""
    errors = []
    for form in forms:
        try:
            return call(form)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def takes_any_keyword(parameters: Parameters) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters.values())


def spelling_hint(parameters: Parameters, given: Arguments) -> str:
    """A sentence on the first key that is no parameter, or nothing."""
    unknown = [name for name in given if name not in parameters]
    return suggest(unknown[0], parameters) if unknown and not takes_any_keyword(parameters) else ""


def holds_lists(value: Any) -> bool:
    if isinstance(value, dict) and not _is_tuple(value):
        return any(map(holds_lists, value.values()))
    return isinstance(value, list)


def _config_parameter(parameters: Parameters) -> str | None:
    """The name of the first parameter, if it stands for all of the settings.

    Beside other parameters only its name can say so, or a misspelt key would end up in it.
    """
    named = [p for p in parameters.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if not named:
        return None
    first, is_alone = named[0], len(named) == 1
    says_mapping = bool(re.search("dict|Dict|Mapping|EnvContext", str(first.annotation)))
    may_be_mapping = first.annotation in (first.empty, Any) and (
        first.default is first.empty or isinstance(first.default, dict | None)
    )
    is_named = re.search("config|cfg", first.name) or (is_alone and first.name in _ALSO_CONFIG)
    fits = (says_mapping and is_alone) or (is_named and (says_mapping or may_be_mapping))
    return first.name if fits else None


def _is_tuple(value: dict[str, Any]) -> bool:
    return list(value) == [TUPLE] and isinstance(value[TUPLE], list)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict) and not _is_tuple(value):
        return {name: _with_tuples(item) for name, item in value.items()}
    items = value[TUPLE] if isinstance(value, dict) else value
    return tuple(map(_with_tuples, items)) if isinstance(items, list) else deepcopy(value)


def _typed(value: Any, types: list[Any]) -> Any:
    """A deep copy of `value`, in which a list is a tuple or an array if `types` allows no list."""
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
        case int() if type(value) is int and _FloatDefault in origins and int not in origins:
            return float(value)  # As 1.0e3, which is read as a whole number.
    return deepcopy(value)


class _FloatDefault:
    """Stands for a default that is a float. An annotation of float allows whole numbers too."""


def _types_of(parameter: inspect.Parameter | None) -> list[Any]:
    return [*_options(parameter.annotation), _type_of(parameter.default)] if parameter else []


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _type_of(default: Any) -> Any:
    """The annotation that a default suggests, such as list[tuple[int]] for [(1, 2)]."""
    if isinstance(default, list | tuple | set | frozenset | dict):
        items = default.values() if isinstance(default, dict) else default
        outer: Any = tuple if isinstance(default, tuple) else list
        return outer[tuple({_type_of(item) for item in items})]
    return _FloatDefault if type(default) is float and math.isfinite(default) else type(default)
