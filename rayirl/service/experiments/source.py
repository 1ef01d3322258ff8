"""An experiment as plain data, with the file and line of each key for error messages."""

import datetime
import glob
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.scanner import Scanner

from rayirl.envs.arguments import TUPLE
from rayirl.errors import InputError, Key, suggest
from rayirl.service.experiments.search_space import LISTS, RANGES

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000
_YAML_1_1_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
Locate = Callable[[int], str]
"""Turns a line number into a location for messages."""


@dataclass
class Source:
    data: dict[str, Any]
    folder: Path
    """Where relative paths start, and where the user's modules are."""
    default_name: str
    locations: dict[Key, str] = field(default_factory=dict)
    """Where each key was given, such as "pole.yaml, line 3" or "--set"."""
    file: Path | None = None

    @classmethod
    def of(cls, experiment: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Self:
        """Read an experiment from a file or a mapping, and apply overrides as for `--set`."""
        if isinstance(experiment, Mapping):
            name = f"sweep-{datetime.datetime.now():%Y%m%d-%H%M%S}"
            source = cls(_plain(experiment, (), count(1)), Path.cwd(), name)
        else:
            source = cls._read(Path(experiment))
        for override in overrides:
            source.override(override)
        return source

    @classmethod
    def _read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            others = [] if os.path.exists(path) else glob.glob("*.y*ml", root_dir=path.parent)
            hint = suggest(path.name, sorted(others))
            raise InputError(f"cannot read {path}: {error.strerror}. {hint}".strip()) from None
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 1024} KB, the limit for an experiment.")
        source = cls({}, path.absolute().parent, path.stem, {(): str(path)}, path.absolute())
        with source.locating():
            source.data = source._parse(content, (), lambda line: f"{path}, line {line}")
            if source.data is None:
                raise InputError("the file is empty. It needs at least env, algorithm and stop.")
            if not isinstance(source.data, dict):
                raise InputError("an experiment is a mapping, with lines like 'env: CartPole-v1'.")
        return source

    def override(self, assignment: str) -> None:
        """Apply `key.inner=value`, where the value is YAML."""
        dotted, equals, text = assignment.partition("=")
        key = tuple(dotted.strip().split("."))
        if not equals or not all(key) or len(key) > MAX_DEPTH or len(text) > MAX_BYTES:
            given = assignment[:80]
            raise InputError(f"--set takes KEY=VALUE, such as params.lr=1e-3; got '{given}'.")
        self.locations = {old: at for old, at in self.locations.items() if old[: len(key)] != key}
        self.locations[key] = "--set"
        with self.locating():
            parent = self.data
            for depth, name in enumerate(key[:-1], 1):
                if parent.get(name) is None:
                    parent[name], self.locations[key[:depth]] = {}, "--set"
                parent = parent[name]
                if not isinstance(parent, dict) or (list(parent) == ["grid"] != [key[depth]]):
                    raise InputError(f"{name} is not a plain mapping, so set it whole.", key)
            value = text.strip() if key == ("name",) else self._parse(text, key, lambda _: "--set")
            parent[key[-1]] = value
        if key[0] == "params" and len(key) == 2 and isinstance(self.data.get("algorithm"), dict):
            for own in self.data["algorithm"].values():  # These would override the new value.
                if isinstance(own, dict):
                    own.pop(key[1], None)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Prefix any InputError with the location of its key, or of that key's nearest parent."""
        try:
            yield
        except InputError as error:
            parents = (error.key[:length] for length in range(len(error.key), -1, -1))
            for location in filter(None, map(self.locations.get, parents)):
                raise InputError(f"{location}: {error}") from None
            raise

    def _parse(self, content: bytes | str, root: Key, locate: Locate) -> Any:
        """Parse the YAML that gives the value at `root`, and record its keys' locations."""
        try:
            composer = YAML(typ="safe", pure=True)
            composer.Scanner = _Scanner
            self._index(composer.compose(content), root, locate, count(1))
            reader = YAML(typ="safe", pure=True)
            reader.Constructor = _Constructor
            return _plain(reader.load(content), root, count(1))
        except RecursionError:
            raise InputError(f"nested deeper than {MAX_DEPTH} levels.", root) from None
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            if mark is None:
                raise InputError("this is not UTF-8 text. Save it as UTF-8.", root) from None
            self.locations[root] = locate(mark.line + 1)
            problem = str(getattr(error, "problem", error))
            hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
            raise InputError(f"this is not valid YAML: {problem}.{hint}", root) from None
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AssertionError) as error:
            raise InputError(f"a value cannot be read: {error}.", root) from None

    def _index(self, node: Any, key: Key, locate: Locate, counter: Iterator[int]) -> None:
        """Record the location of each key, and refuse YAML that would load as something unmeant."""
        _check_limits(key, next(counter))
        if isinstance(node, MappingNode):
            lines: dict[str, int] = {}
            for name_node, value in node.value:
                name, line = str(name_node.value), name_node.start_mark.line + 1
                child = (*key, name)
                self.locations[child] = locate(line)
                if name in lines:
                    raise InputError(f"repeats the key on line {lines[name]}. Keep one.", child)
                if name.isdigit() and node.flow_style and value.value == "":
                    raise InputError("write numbers without commas, as 50000 or 5e4.", key)
                lines[name] = line
                self._index(value, child, locate, counter)
        elif isinstance(node, SequenceNode):
            for position, item in enumerate(node.value):
                self.locations[(*key, position)] = locate(item.start_mark.line + 1)
                self._index(item, (*key, position), locate, counter)
        elif node and key == ("name",) and node.tag.endswith((":int", ":float")):
            raise InputError("put a name that is a number in quotes.", key)
        elif node and not node.style and {"env_config", "wrappers"} & set(key):
            # YAML 1.2 reads `no` as text, which an env would take for true.
            meant = _YAML_1_1_BOOLEANS.get(node.value.lower())
            if meant:
                raise InputError(f'write {meant}, or "{node.value}" in quotes for text.', key)


class _Scanner(Scanner):
    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        """Stop at the depth limit, since each token takes time in proportion to the depth."""
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*args, **kwargs)


class _Constructor(SafeConstructor):
    def construct_number(self, node: Any) -> float:
        """Read 5e4 and 2.5e3 as integers, which a time limit must be. 1.0 stays a float."""
        value: float = self.construct_yaml_float(node)
        is_whole = "e" in node.value.lower() and value.is_integer() and abs(value) < 2**63
        return int(value) if is_whole else value


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)


def _check_limits(key: Key, values_seen: int) -> None:
    """Bound a walk over a document, which YAML aliases can make far larger than its file."""
    if len(key) > MAX_DEPTH:
        raise InputError(f"nested deeper than {MAX_DEPTH} levels.", key[:2])
    if values_seen > MAX_VALUES:
        raise InputError(f"an experiment holds at most {MAX_VALUES:,} values.", key[:1])


def _is_argument(key: Key) -> bool:
    """Return whether the value at `key` is passed to an env or a wrapper as it is."""
    in_wrapper = key[:1] == ("wrappers",) and any(":" in str(name) for name in key[:-1])
    in_config = "env_config" in key[:-1][:2]
    return (in_wrapper or in_config) and key[-1] not in (*LISTS, *RANGES, TUPLE)


def _plain(value: Any, key: Key, counter: Iterator[int]) -> Any:
    """Return a copy of `value` that JSON can hold exactly. `counter` counts the values seen."""
    _check_limits(key, next(counter))
    match value:
        case np.generic() | np.ndarray():
            return _plain(value.tolist(), key, counter)
        case float() if math.isnan(value):
            raise InputError("is not a number.", key)
        case None | bool() | int() | float() | str():
            return value
        case Path() | datetime.date():
            return str(value)
        case tuple() if _is_argument(key):
            return {TUPLE: _plain(list(value), key, counter)}
        case list() | tuple() | range():
            return [_plain(item, (*key, index), counter) for index, item in enumerate(value)]
        case Mapping():
            for name in value:
                if not isinstance(name, str):
                    raise InputError("keys must be text: put this in quotes.", (*key, str(name)))
            return {name: _plain(item, (*key, name), counter) for name, item in value.items()}
    kind = type(value).__name__
    raise InputError(f"a {kind} cannot be stored. Use numbers, text, lists and mappings.", key)
