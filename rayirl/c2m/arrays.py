"""NumPy files as tables."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rayirl.c2m.limits import MAX_BYTES, check_size
from rayirl.c2m.roles import LABELS
from rayirl.data.sheets.files import magic_bytes
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError

NAMED_COLUMNS = 64


def read_arrays(path: Path) -> Sheet:
    """The columns x0, x1, ..., or one column X of lists where they are many; and any `label`."""
    if magic_bytes(path)[:1] == b"\x80":
        raise InputError(f"{path} is a pickle, which could run code. Save it with numpy.save.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        points, labels = (
            (loaded, None) if isinstance(loaded, np.ndarray) else _members(path, loaded)
        )
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(f"{path} holds Python objects. Save an array of numbers.") from None
    if points.dtype.kind not in "biuf" or not points.ndim or not points[:1].size:
        raise InputError(
            f"{path} holds {points.dtype} of shape {points.shape}, not rows of numbers."
        )
    check_size(path, len(points), width := points[0].size)
    table = points.astype(float).reshape(len(points), width)
    if width <= NAMED_COLUMNS:
        columns = {f"x{index}": column for index, column in enumerate(table.T)}
    else:
        columns = {"X": pa.FixedSizeListArray.from_arrays(table.ravel(), width)}
    if labels is not None:
        if labels.size != len(points) or (labels.dtype.kind == "f" and (labels % 1 > 0).any()):
            raise InputError(f"{path} needs one whole number or name for each row as its labels.")
        columns["label"] = pa.array(labels.ravel().tolist())
    return Sheet(path, pa.table(columns), np.arange(len(points)))


def _members(path: Path, archive: Any) -> tuple[np.ndarray, np.ndarray | None]:
    with archive:
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**30} GB.")
        labels = [name for name in archive if name.lower() == "y" or re.fullmatch(LABELS, name)]
        others = [name for name in archive if name not in labels]
        points = [name for name in others if name.lower() in ("x", "data")] or others
        if len(points) != 1:
            raise InputError(
                f"{path} holds {', '.join(archive)}. Name the points X, and any labels y."
            )
        return archive[points[0]], archive[labels[0]] if labels else None
