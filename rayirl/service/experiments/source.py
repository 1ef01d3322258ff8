"""An experiment as plain data, with the place that each key came from."""

import datetime
import glob
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.scanner import Scanner

from rayirl.envs.arguments import TUPLE
from rayirl.errors import InputError, Key, suggest
from rayirl.service.experiments.search_space import LISTS, RANGES

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 20, 100_000
_OLD_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


@dataclass
class Source:
    data: dict[str, Any]
    folder: Path
    """Where relative paths start, and where the user's modules are."""
    default_name: str
    places: dict[Key, str] = field(default_factory=dict)
    file: Path | None = None

    @classmethod
    def of(cls, experiment: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Self:
        if isinstance(experiment, Mapping):
            source = cls(
                _plain(experiment), Path.cwd(), f"sweep-{datetime.datetime.now():%Y%m%d-%H%M%S}"
            )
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
            raise InputError(
                f"{path} is over {MAX_BYTES // 1024} KB, the limit for an experiment file."
            )
        source = cls({}, path.absolute().parent, path.stem, {(): str(path)}, path.absolute())
        with source.locating():
            data = source._parse(
                content, (), f"{path}, line {{}}" if "{" not in str(path) else "line {}"
            )
            if data is None:
                raise InputError("the file is empty. It needs at least env, algorithm and stop.")
            if not isinstance(data, dict):
                raise InputError(
                    "an experiment is a mapping, with lines such as 'env: CartPole-v1'."
                )
        source.data = data
        return source

    def override(self, assignment: str) -> None:
        """Apply `key.inner=value`, where the value is YAML."""
        dotted, equals, text = assignment.partition("=")
        key = tuple(dotted.strip().split("."))
        if not equals or not all(key) or len(key) > MAX_DEPTH or len(text) > MAX_BYTES:
            raise InputError(
                f"--set takes KEY=VALUE, such as params.lr=1e-3; got '{assignment[:80]}'."
            )
        self.places = {old: place for old, place in self.places.items() if old[: len(key)] != key}
        self.places[key] = "--set"
        with self.locating():
            parent = self.data
            for depth, name in enumerate(key[:-1], 1):
                if parent.get(name) is None:
                    parent[name], self.places[key[:depth]] = {}, "--set"
                parent = parent[name]
                if not isinstance(parent, dict) or (list(parent) == ["grid"] != [key[depth]]):
                    raise InputError(f"{name} is not a plain mapping, so set it whole.", key)
            parent[key[-1]] = text.strip() if key == ("name",) else self._parse(text, key, "--set")
        if key[0] == "params" and len(key) == 2 and isinstance(self.data.get("algorithm"), dict):
            for own in self.data["algorithm"].values():  # These would win over what was just set.
                if isinstance(own, dict):
                    own.pop(key[1], None)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Put the file and line of its key in front of any InputError."""
        try:
            yield
        except InputError as error:
            parents = (error.key[:length] for length in range(len(error.key), -1, -1))
            place = next((self.places[key] for key in parents if key in self.places), None)
            if place is None:
                raise
            raise InputError(f"{place}: {error}") from None

    def _parse(self, content: bytes | str, root: Key, place: str) -> Any:
        try:
            composer = YAML(typ="safe", pure=True)
            composer.Scanner = _Scanner
            self._index(composer.compose(content), root, place, _Budget())
            reader = YAML(typ="safe", pure=True)
            reader.Constructor = _Constructor
            return _plain(reader.load(content), root)
        except RecursionError:
            raise InputError(f"nested deeper than {MAX_DEPTH} levels.", root) from None
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            if mark is None:
                raise InputError("this is not UTF-8 text. Save it as UTF-8.", root) from None
            self.places[root] = place.format(mark.line + 1)
            problem = str(getattr(error, "problem", error))
            hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
            raise InputError(f"this is not valid YAML: {problem}.{hint}", root) from None
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AssertionError) as error:
            raise InputError(f"a value cannot be read: {error}.", root) from None

    def _index(self, node: Any, key: Key, place: str, budget: "_Budget") -> None:
        """Note the line of each key, and refuse what loading would take badly."""
        budget.spend(key)
        if isinstance(node, MappingNode):
            lines: dict[str, int] = {}
            for name_node, value in node.value:
                name, line = str(name_node.value), name_node.start_mark.line + 1
                self.places[(*key, name)] = place.format(line)
                if name in lines:
                    raise InputError(
                        f"repeats the key on line {lines[name]}. Keep one.", (*key, name)
                    )
                if name.isdigit() and node.flow_style and value.value == "":
                    raise InputError("write numbers without commas, as 50000 or 5e4.", key)
                lines[name] = line
                self._index(value, (*key, name), place, budget)
        elif isinstance(node, SequenceNode):
            for position, item in enumerate(node.value):
                self.places[(*key, position)] = place.format(item.start_mark.line + 1)
                self._index(item, (*key, position), place, budget)
        elif node and key == ("name",) and node.tag.endswith((":int", ":float")):
            raise InputError("put a name that is a number in quotes.", key)
        elif node and not node.style and {"env_config", "wrappers"} & set(key):
            # YAML 1.2 reads `no` as text, which an env would take for true.
            meant = _OLD_BOOLEANS.get(node.value.lower())
            if meant:
                raise InputError(f'write {meant}, or "{node.value}" in quotes for text.', key)


class _Scanner(Scanner):
    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        """Stop at the limit: each further token costs time for every bracket left open."""
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*args, **kwargs)


class _Constructor(SafeConstructor):
    def construct_number(self, node: Any) -> float:
        """5e4 and 2.5e3 are whole numbers, as envs need of a time limit. 1.0 stays a float."""
        value: float = self.construct_yaml_float(node)
        is_whole = "e" in node.value.lower() and value.is_integer() and abs(value) < 2**63
        return int(value) if is_whole else value


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)


class _Budget:
    """Bounds the walk over a document, which aliases can make far larger than its file."""

    def __init__(self) -> None:
        self.left = MAX_VALUES

    def spend(self, key: Key) -> None:
        self.left -= 1
        if len(key) > MAX_DEPTH:
            raise InputError(f"nested deeper than {MAX_DEPTH} levels.", key[:2])
        if self.left < 0:
            raise InputError(f"an experiment holds at most {MAX_VALUES:,} values.", key[:1])


def _is_argument(key: Key) -> bool:
    """Whether the value at `key` goes to an env or a wrapper as it is."""
    in_wrapper = key[:1] == ("wrappers",) and any(":" in str(name) for name in key[:-1])
    in_config = "env_config" in key[:-1][:2]
    return (in_wrapper or in_config) and key[-1] not in (*LISTS, *RANGES, TUPLE)


def _plain(value: Any, key: Key = (), budget: _Budget | None = None) -> Any:
    """A copy of `value` that a trip through JSON leaves unchanged."""
    budget = budget or _Budget()
    budget.spend(key)
    match value:
        case np.generic() | np.ndarray():
            return _plain(value.tolist(), key, budget)
        case float() if math.isnan(value):
            raise InputError("is not a number.", key)
        case None | bool() | int() | float() | str():
            return value
        case Path() | datetime.date():
            return str(value)
        case tuple() if _is_argument(key):
            return {TUPLE: _plain(list(value), key, budget)}
        case list() | tuple() | range():
            return [_plain(item, (*key, position), budget) for position, item in enumerate(value)]
        case Mapping():
            for name in value:
                if not isinstance(name, str):
                    raise InputError(
                        "keys must be text: put this one in quotes.", (*key, str(name))
                    )
            return {name: _plain(item, (*key, name), budget) for name, item in value.items()}
    raise InputError(
        f"a {type(value).__name__} cannot be stored. Use numbers, text, lists and mappings.", key
    )
