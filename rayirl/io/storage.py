"""Versioned JSON and safetensors files with checksums, written atomically and without pickle."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rayirl.errors import Damaged, InputError, StorageError, warn
from rayirl.io import fs
from rayirl.io.fs import StoragePath, replacing

VERSIONS = {"sweep": 2, "checkpoint": 2, "model": 2, "demos": 1, "dataset": 1}
MODEL_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"
CHECKSUM, FILE_CHECKSUMS = "crc32", "files_crc32"
_LINE_CHECKSUM = f', "{CHECKSUM}": "'.encode()
COPY_AGAIN = "Copy it again from its source."

Arrays = dict[str, np.ndarray]
State = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values or NumPy arrays."""


def to_json(data: dict[str, Any]) -> str:
    """Return the text of a JSON file that holds `data` and its checksum."""
    plain = json.loads(json.dumps(data))
    return json.dumps(plain | {CHECKSUM: _json_checksum(plain)}, indent=2) + "\n"


def write_json(path: StoragePath, data: dict[str, Any]) -> None:
    """Write `data` and its checksum atomically."""
    with replacing(path) as scratch:
        scratch.write_text(to_json(data), encoding="utf-8")


def read_json(path: StoragePath, missing: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the mapping in a JSON file, or `missing`, if given, when there is no such file.

    A wrong checksum only warns, since the user may have edited the file.
    """
    with _reading(path):
        try:
            data = dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            if missing is None:
                raise
            return missing
    if CHECKSUM in data and data.pop(CHECKSUM) != _json_checksum(data):
        warn(
            f"{path} has changed since rayirl wrote it. If you edited it, remove its '{CHECKSUM}' "
            "entry. Otherwise it is damaged: do not rely on the result, and copy it again."
        )
    return data


def to_json_line(data: dict[str, Any]) -> bytes:
    """Return one line of JSON whose last entry is the checksum of the text before it."""
    text = json.dumps(data)[:-1].encode()
    return b'%s%s%s"}\n' % (text, _LINE_CHECKSUM, _crc32(text).encode())


def from_json_line(line: bytes) -> Any:
    """Parse a line of JSON, or return None if it is invalid or its checksum differs."""
    text, has_checksum, end = line.rpartition(_LINE_CHECKSUM)
    if not has_checksum or end == b'%s"}' % _crc32(text).encode():
        with suppress(ValueError, RecursionError):
            return json.loads(text + b"}" if has_checksum else line)
    return None


def format_header(kind: str) -> dict[str, Any]:
    """Return the `format` and `version` entries for a file of this kind."""
    return {"format": f"rayirl-{kind}", "version": VERSIONS[kind]}


def check_format(data: dict[str, Any], kind: str, path: StoragePath) -> dict[str, Any]:
    """Return `data` without `format` and `version`, or raise if this release cannot read it."""
    if data.get("format") != f"rayirl-{kind}" or not isinstance(data.get("version"), int):
        raise Damaged(f"{path} is damaged, or is not a rayirl {kind}. {COPY_AGAIN}")
    if data["version"] > VERSIONS[kind]:
        raise InputError(
            f"{path} has {kind} format {data['version']}, and this rayirl reads up to "
            f"{VERSIONS[kind]}. Upgrade rayirl."
        )
    return {key: value for key, value in data.items() if key not in ("format", "version")}


def write_model(
    folder: Path, description: State, weights: Arrays, other_files: dict[str, bytes] | None = None
) -> None:
    """Write a model folder. Its description comes last, with the other files' checksums."""
    files = {WEIGHTS_FILE: safetensors.numpy.save(weights), **(other_files or {})}
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    checksums = {FILE_CHECKSUMS: {name: _crc32(content) for name, content in files.items()}}
    write_json(folder / MODEL_FILE, format_header("model") | description | checksums)


def read_model(folder: StoragePath) -> tuple[dict[str, Any], Arrays]:
    """Return a model's description and weights, after verifying the checksums of its files."""
    description = check_format(read_json(folder / MODEL_FILE), "model", folder / MODEL_FILE)
    with _reading(folder / MODEL_FILE):
        checksums = dict(description.pop(FILE_CHECKSUMS, {}))
        paths = {name: folder / Path(name).name for name in [*checksums, WEIGHTS_FILE]}
    contents = {}
    for name, path in paths.items():
        with _reading(path):
            if (content := fs.read(path)) is None:
                raise ValueError("it is missing")
            if name in checksums and checksums[name] != _crc32(content):
                raise ValueError("its checksum differs")
            contents[name] = content
    with _reading(folder / WEIGHTS_FILE):
        return description, safetensors.numpy.load(contents[WEIGHTS_FILE])


def write_checkpoint(path: StoragePath, state: State) -> None:
    """Write `state` as one safetensors file: arrays as tensors, and the rest as JSON metadata."""
    arrays: Arrays = {}

    def extract_array(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {"$array": name}

    header = json.dumps(format_header("checkpoint") | state, default=extract_array)
    metadata = {"state": header, "crc32": _checkpoint_checksum(header, arrays)}
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # Follow the umask; safetensors would set 0600.
        try:
            safetensors.numpy.save_file(arrays, scratch, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from None
        scratch.chmod(mode)


def read_checkpoint(path: StoragePath) -> State:
    """Return the state in a checkpoint. Raises Damaged if its checksum differs."""
    with fs.local(path) as copy, _reading(path), safe_open(copy, "np") as file:
        header = file.metadata()["state"]
        arrays = {str(index): file.get_tensor(str(index)) for index in range(len(file.keys()))}
        if _checkpoint_checksum(header, arrays) != file.metadata()["crc32"]:
            raise ValueError("its checksum differs")
        state = json.loads(
            header, object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item
        )
    return check_format(state, "checkpoint", path)


def _crc32(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _json_checksum(data: dict[str, Any]) -> str:
    return _crc32(json.dumps(data, sort_keys=True).encode())


def _checkpoint_checksum(header: str, arrays: Arrays) -> str:
    total = zlib.crc32(header.encode())
    for array in arrays.values():
        total = zlib.crc32(array.ravel().data, total)
    return str(total)


@contextmanager
def _reading(path: StoragePath) -> Iterator[None]:
    """Report a parsing error in the block as Damaged, and an OSError as a StorageError."""
    with fs.using(path):
        try:
            yield
        except StorageError:
            raise
        except (ValueError, TypeError, KeyError, RecursionError, SafetensorError) as error:
            raise Damaged(f"{path} is damaged ({error}). {COPY_AGAIN}") from None
