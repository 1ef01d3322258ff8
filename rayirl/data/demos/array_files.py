"""Files of named arrays with a row per step, as tables: npz, and HDF5 as D4RL writes it.

Nothing is unpickled, and only the arrays that have a role are read.
"""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rayirl.data.demos.columns import FLAGS, Columns
from rayirl.data.demos.demonstrations import check_size
from rayirl.data.demos.table_files import nested
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError

NPZ, HDF5 = (".npz",), (".hdf5", ".h5")
STARTS = "episode_starts"
ALIASES = {
    "obs": ("obs", "observations", "observation", "states", "state"),
    "action": ("action", "actions", "acts", "act"),
    "next_obs": ("next_obs", "next_observations", "next_observation", "next_states", "next_state"),
    "reward": ("reward", "rewards", "rews"),
    "episode": ("episode", "episodes", "episode_id", "episode_ids", "episode_index"),
    "terminated": ("terminated", "terminations", "terminateds"),
    "truncated": ("truncated", "truncations", "truncateds", "timeouts"),
    "done": ("done", "dones", "terminals", "terminal"),
    STARTS: (STARTS,),
}
"""The usual names of each role. D4RL's `terminals` include time-outs, unless it has `timeouts`."""
BOUNDARIES = {"episode", STARTS, *FLAGS}
UNPICKLE = "Where you trust the file, load it yourself, and save that array again as plain numbers."

Loaders = Mapping[str, tuple[int, Callable[[], np.ndarray | None]]]
"""For each array's name, its size in bytes and a function that reads it, or None if pickled."""


def read_arrays(path: Path, columns: Columns) -> Sheet:
    """Read the arrays that `columns` name, and for any other role those with its usual name."""
    with _hdf5(path) if path.suffix.lower() in HDF5 else _npz(path) as loaders:
        wanted = _column_names(list(loaders), columns)
        roles = {name.partition(".")[0] for name in wanted.values()} | columns.model_fields_set
        if "obs" not in roles:
            raise InputError(
                f"{path} has no array 'obs', only {', '.join(loaders)[:300] or 'none'}. Say which "
                "to read: `columns: {obs: NAME}`, or --column obs=NAME."
            )
        check_size(path, size=sum(loaders[name][0] for name in wanted))
        loaded = {name: loaders[name][1]() for name in wanted}
    arrays = {wanted[name]: values for name, values in loaded.items() if values is not None}
    pickled = {name: wanted[name] for name, values in loaded.items() if values is None}
    has_boundaries = bool(BOUNDARIES & (arrays.keys() | columns.model_fields_set))
    for name, role in pickled.items():
        if role not in ("reward", "next_obs", *(BOUNDARIES if has_boundaries else ())):
            raise InputError(
                f"{path}: its array '{name}' is needed, and is pickled, so reading it could run "
                f"any code. {UNPICKLE}"
            )
    _check_lengths(path, {name: arrays[wanted[name]] for name in loaded.keys() - pickled.keys()})
    if not has_boundaries and not columns.model_fields_set:
        raise InputError(
            f"{path} has no episode boundaries. Add an array of ends (`terminals` and `timeouts`), "
            "of `episode_starts` or of `episode` ids, or name yours: `columns: {done: NAME}`."
        )
    table = pa.table({name: _column(values) for name, values in _with_ids(arrays).items()})
    notes = tuple(f"The array '{name}' is pickled, so it is not read." for name in pickled)
    return Sheet(path, table, np.arange(len(table)), notes=notes)


def _column_names(names: list[str], columns: Columns) -> dict[str, str]:
    """Return the column's name for each array that has a role. `obs/goal` becomes `obs.goal`."""
    given = Columns.model_construct(
        _fields_set=None, **{k: v if k in columns.model_fields_set else () for k, v in columns}
    )
    found = {name: name for name in names if given.includes(name)}
    for role in ALIASES.keys() - columns.model_fields_set:
        parts = {name: name.replace("/", ".").partition(".") for name in names if name not in found}
        heads = {head.lower() for head, _, _ in parts.values()}
        alias = next((alias for alias in ALIASES[role] if alias in heads), None)
        found |= {n: role + dot + rest for n, (x, dot, rest) in parts.items() if x.lower() == alias}
    return {name: found[name] for name in names if name in found}


def _check_lengths(path: Path, arrays: dict[str, np.ndarray]) -> None:
    lengths = {name: len(values) if values.ndim else 0 for name, values in sorted(arrays.items())}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"{path}: each array needs one row for each step, and {listed}.")


def _with_ids(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add episode ids, if there are none. Without end flags, `episode_starts` also give `done`."""
    starts = arrays.pop(STARTS, None)
    flags = [arrays[name].ravel() != 0 for name in FLAGS if name in arrays]
    if starts is not None:
        starts = starts.ravel() != 0
        arrays = arrays if flags else arrays | {"done": np.r_[starts[1:], True][: len(starts)]}
    elif flags and {len(each) for each in flags} == {len(each) for each in arrays.values()}:
        starts = np.roll(np.any(flags, axis=0), 1)
    if starts is None or "episode" in arrays:
        return arrays
    return arrays | {"episode": starts.cumsum(dtype=np.int32) - starts[:1]}


def _column(values: np.ndarray) -> pa.Array:
    return nested(values.astype(values.dtype.newbyteorder("="), copy=False))


@contextmanager
def _npz(path: Path) -> Iterator[Loaders]:
    def load(name: str) -> np.ndarray | None:
        try:
            return file[name]
        except ValueError as error:
            if "allow_pickle" in str(error):
                return None
            raise

    with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as file:
        sizes = {each.filename.removesuffix(".npy"): each.file_size for each in archive.infolist()}
        yield {name: (size, lambda name=name: load(name)) for name, size in sizes.items()}


@contextmanager
def _hdf5(path: Path) -> Iterator[Loaders]:
    try:
        import h5py
    except ImportError:
        message = f"{path} needs an extra. In rayirl's folder: pip install '.[hdf5]'"
        raise InputError(message) from None
    loaders = {}

    def add(name: str, item: Any) -> None:
        # The values of an external or a virtual dataset are in other files, which it names.
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            loaders[name] = item.nbytes, lambda: np.asarray(item[()])

    with h5py.File(path, "r") as file:
        file.visititems(add)
        yield loaders
