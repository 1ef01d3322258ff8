"""Typed settings that refuse unknown keys and explain what is wrong."""

import reprlib
from collections.abc import Callable
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator

from rayirl.errors import InputError, Key, suggest


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def expecting(what: str) -> WrapValidator:
    """Return a validator that replaces the errors of a union's members by one plain message."""

    def validate(given: Any, inner: Callable[[Any], Any]) -> Any:
        try:
            return inner(given)
        except ValidationError:
            raise InputError(f"should be {what}; got {reprlib.repr(given)}.") from None

    return WrapValidator(validate)


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Real = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[Integer, Field(ge=1, le=10**15)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
OTHER_LIBRARIES_KEYS = {"learning_rate": "lr", "learning_starts": "warmup_steps"}
"""Keys whose spelling is no guide to ours."""


class Settings(BaseModel):
    """An immutable pydantic model that refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, data: Any) -> Self:
        """Validate `data`, and raise an InputError that names the key at fault if it is invalid."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # A misspelt key also makes the right one go missing: report the misspelling.
            problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            raise cls._explain(problem) from None

    @classmethod
    def _explain(cls, problem: Any) -> InputError:
        """Turn one of pydantic's error records into an InputError in plain words."""
        key, given = problem["loc"], reprlib.repr(problem["input"])
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            return cause.under(*key)
        match problem["type"]:
            case "extra_forbidden" if ":" in str(key[-1]):
                message = "put a space after the colon."
            case "extra_forbidden":
                meant = OTHER_LIBRARIES_KEYS.get(str(key[-1]), key[-1])
                message = f"unknown key. {suggest(meant, cls._keys_at(key[:-1]), most=70)}"
            case "missing":
                message = "this key is required."
            case "model_type" | "dict_type":
                message = f"should be a mapping such as {{key: value}}, not {given}."
            case "tuple_type" | "list_type":
                message = f"should be a list such as [a, b], not {given}."
            case _:
                rule = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
                message = f"{rule}; got {given}."
        return InputError(message, key)

    @classmethod
    def _keys_at(cls, key: Key) -> list[str]:
        """Return the keys that the nested settings at `key` accept."""
        if not key:
            return list(cls.model_fields)
        annotation = cls.model_fields[str(key[0])].annotation
        for kind in (annotation, *get_args(annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                return kind._keys_at(tuple(part for part in key[1:] if isinstance(part, str)))
        return []
