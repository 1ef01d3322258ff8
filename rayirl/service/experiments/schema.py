"""The experiment file as a JSON Schema, for editors. `rayirl check` is stricter than this."""

from typing import Any

from rayirl.core.catalogue import ALGORITHMS, PLUG_IN_NAME
from rayirl.service.experiments import entry_points
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.search_space import LISTS, RANGES

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}

Schema = dict[str, Any]


def experiment_schema() -> Schema:
    """Return the schema. It checks `params` too where the file names a single algorithm."""
    schema = Experiment.model_json_schema()
    keys, defs = schema["properties"], schema["$defs"]
    pair = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    kinds = {kind: {"type": "array", "minItems": 1} for kind in LISTS} | dict.fromkeys(RANGES, pair)
    defs["search"] = _mapping(kinds) | {"minProperties": 1, "maxProperties": 1}
    for name, spec in ALGORITHMS.items():
        own = spec.params.model_json_schema()
        defs |= own.get("$defs", {})
        defs[name] = _mapping({key: _searchable(each) for key, each in own["properties"].items()})
        defs[name]["type"] = ["object", "null"]
    any_params = {"type": ["object", "null"]}
    known = {name: _ref(name) for name in ALGORITHMS}
    known |= dict.fromkeys(entry_points.installed(), any_params)
    one = {"anyOf": [{"enum": list(known)}, {"type": "string", "pattern": PLUG_IN_NAME}]}
    names = {"type": "array", "items": one, "minItems": 1}
    with_params = _mapping(known | {"grid": names})
    with_params["patternProperties"] = {PLUG_IN_NAME: any_params}
    forms = [one, names, with_params]
    keys["algorithm"] = {"description": keys["algorithm"]["description"], "anyOf": forms}
    keys["params"] = {"description": keys["params"]["description"], "type": ["object", "null"]}
    schema["allOf"] = [
        {
            "if": {"properties": {"algorithm": {"const": name}}, "required": ["algorithm"]},
            "then": {"properties": {"params": _ref(name)}},
        }
        for name in ALGORITHMS
    ]
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A rayirl experiment"}
    return _rename_bounds(schema | about | {"required": ["algorithm", "stop"]})


def _rename_bounds(schema: Any) -> Any:
    """Give bounds their JSON Schema names, which pydantic omits after a `BeforeValidator`."""
    if isinstance(schema, dict):
        return {BOUNDS.get(key, key): _rename_bounds(each) for key, each in schema.items()}
    return list(map(_rename_bounds, schema)) if isinstance(schema, list) else schema


def _searchable(schema: Schema) -> Schema:
    """Return a schema that also accepts a search space, for the value or for any of its items."""
    within = dict(schema)
    if isinstance(within.get("items"), dict):
        within["items"] = _searchable(within["items"])
    about = {key: within.pop(key) for key in ("description", "default") if key in within}
    return about | {"anyOf": [within, _ref("search")]}


def _mapping(keys: dict[str, Any]) -> Schema:
    return {"type": "object", "properties": keys, "additionalProperties": False}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
