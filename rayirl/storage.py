"""Versioned JSON and safetensors files, written atomically. Nothing here uses pickle."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rayirl import places
from rayirl.errors import Damaged, InputError
from rayirl.places import Place, replacing

VERSIONS = {"sweep": 1, "checkpoint": 2, "model": 2, "demos": 1}
MODEL_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"

Arrays = dict[str, np.ndarray]
State = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values or NumPy arrays."""


def write_json(path: Place, data: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")


def read_json(path: Place, missing: dict[str, Any] | None = None) -> dict[str, Any]:
    with _reading(path):
        try:
            return dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            if missing is None:
                raise
            return missing


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"rayirl-{kind}", "version": VERSIONS[kind]}


def check_stamp(data: dict[str, Any], kind: str, path: Place) -> dict[str, Any]:
    """Return `data` less its stamp, if this release can read it."""
    if data.get("format") != f"rayirl-{kind}" or not isinstance(data.get("version"), int):
        raise InputError(f"{path} is not a rayirl {kind}.")
    if data["version"] > VERSIONS[kind]:
        raise InputError(
            f"{path} has {kind} format {data['version']}, and this rayirl reads up to "
            f"{VERSIONS[kind]}. Upgrade rayirl."
        )
    return {key: value for key, value in data.items() if key not in ("format", "version")}


def write_model(folder: Path, description: dict[str, Any], weights: Arrays) -> None:
    write_json(folder / MODEL_FILE, stamp("model") | description)
    with replacing(folder / WEIGHTS_FILE) as scratch:
        scratch.write_bytes(safetensors.numpy.save(weights))


def read_model(folder: Place) -> tuple[dict[str, Any], Arrays]:
    description = check_stamp(read_json(folder / MODEL_FILE), "model", folder / MODEL_FILE)
    with _reading(folder / WEIGHTS_FILE):
        return description, safetensors.numpy.load((folder / WEIGHTS_FILE).read_bytes())


def write_checkpoint(path: Place, state: State) -> None:
    """One safetensors file: the arrays of `state`, and the rest as JSON in its header."""
    arrays: Arrays = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {"$array": name}

    header = json.dumps(stamp("checkpoint") | state, default=set_aside)
    metadata = {"state": header, "crc32": _checksum(header, arrays)}
    with replacing(path) as scratch:
        try:
            safetensors.numpy.save_file(arrays, scratch, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None


def read_checkpoint(path: Place) -> State:
    with places.local(path) as copy, _reading(path), safetensors.safe_open(copy, "np") as file:
        header = file.metadata()["state"]
        arrays = {str(index): file.get_tensor(str(index)) for index in range(len(file.keys()))}
        if _checksum(header, arrays) != file.metadata()["crc32"]:
            raise ValueError("its checksum differs")
        state = json.loads(
            header, object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item
        )
    return check_stamp(state, "checkpoint", path)


def _checksum(header: str, arrays: Arrays) -> str:
    total = zlib.crc32(header.encode())
    for array in arrays.values():
        total = zlib.crc32(array.ravel().data, total)
    return str(total)


@contextmanager
def _reading(path: Place) -> Iterator[None]:
    with places.using(path):
        try:
            yield
        except (
            ValueError,
            TypeError,
            KeyError,
            RecursionError,
            safetensors.SafetensorError,
        ) as error:
            raise Damaged(f"{path} is damaged ({error}). Copy it again from its source.") from None
