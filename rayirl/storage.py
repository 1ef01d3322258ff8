"""Versioned JSON and safetensors files, written atomically. Nothing here uses pickle."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rayirl.errors import InputError

VERSIONS = {"sweep": 1, "checkpoint": 1, "model": 1, "demos": 1}
MODEL_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"

Arrays = dict[str, np.ndarray]
State = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values or NumPy arrays."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, a file or a folder, once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        if scratch.is_dir() and path.is_dir():
            shutil.rmtree(path)
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        return dict(json.loads(path.read_bytes()))


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"rayirl-{kind}", "version": VERSIONS[kind]}


def check_stamp(data: dict[str, Any], kind: str, path: Path) -> dict[str, Any]:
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


def read_model(folder: Path) -> tuple[dict[str, Any], Arrays]:
    description = check_stamp(read_json(folder / MODEL_FILE), "model", folder / MODEL_FILE)
    with _reading(folder / WEIGHTS_FILE):
        return description, safetensors.numpy.load_file(folder / WEIGHTS_FILE)


def write_checkpoint(path: Path, state: State) -> None:
    """One safetensors file: the arrays of `state`, and the rest as JSON in its header."""
    arrays: Arrays = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {"$array": name}

    header = json.dumps(stamp("checkpoint") | state, default=set_aside)
    with replacing(path) as scratch:
        safetensors.numpy.save_file(arrays, scratch, metadata={"state": header})


def read_checkpoint(path: Path) -> State:
    with _reading(path), safetensors.safe_open(path, "np") as file:
        state = json.loads(
            file.metadata()["state"],
            object_hook=lambda item: file.get_tensor(item["$array"]) if "$array" in item else item,
        )
    return check_stamp(state, "checkpoint", path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, TypeError, KeyError, RecursionError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again from its source.") from None
