"""The experiment file as a JSON Schema, for editors. `rayirl check` knows more than it can say."""

from typing import Any

from rayirl.core.catalogue import ALGORITHMS
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.search_space import LISTS, RANGES

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}

Schema = dict[str, Any]


def experiment_schema() -> Schema:
    schema = Experiment.model_json_schema()
    keys, shared = schema["properties"], schema["$defs"]
    pair = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    kinds = {kind: {"type": "array", "minItems": 1} for kind in LISTS} | dict.fromkeys(RANGES, pair)
    shared["search"] = _mapping(kinds) | {"minProperties": 1, "maxProperties": 1}
    for name, method in ALGORITHMS.items():
        own = method.params.model_json_schema()
        shared |= own.get("$defs", {})
        shared[name] = _mapping({key: _searchable(each) for key, each in own["properties"].items()})
        shared[name]["type"] = ["object", "null"]
    names = {"type": "array", "items": {"enum": list(ALGORITHMS)}, "minItems": 1}
    with_params = _mapping({name: _ref(name) for name in ALGORITHMS} | {"grid": names})
    keys["algorithm"] = {
        "description": keys["algorithm"]["description"],
        "anyOf": [names["items"], names, with_params],
    }
    keys["params"] = {"description": keys["params"]["description"], "type": ["object", "null"]}
    schema["allOf"] = [
        {
            "if": {"properties": {"algorithm": {"const": name}}, "required": ["algorithm"]},
            "then": {"properties": {"params": _ref(name)}},
        }
        for name in ALGORITHMS
    ]
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A rayirl experiment"}
    return _with_bounds(schema | about | {"required": ["algorithm", "stop"]})


def _with_bounds(schema: Any) -> Any:
    """Pydantic leaves bounds under its own names where a validator comes before them."""
    if isinstance(schema, dict):
        return {BOUNDS.get(key, key): _with_bounds(each) for key, each in schema.items()}
    return list(map(_with_bounds, schema)) if isinstance(schema, list) else schema


def _searchable(schema: Any) -> Any:
    """A search space may stand for the value, or for any item within it."""
    within = dict(schema)
    if isinstance(within.get("items"), dict):
        within["items"] = _searchable(within["items"])
    about = {key: within.pop(key) for key in ("description", "default") if key in within}
    return about | {"anyOf": [within, _ref("search")]}


def _mapping(keys: dict[str, Any]) -> Schema:
    return {"type": "object", "properties": keys, "additionalProperties": False}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
