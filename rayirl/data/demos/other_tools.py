"""Readers of Minari's and imitation's formats.

Nothing is unpickled, and nothing that a file names is imported.
"""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from gymnasium import Space

from rayirl.data.demos.demonstrations import Demonstrations, Leaves, check_size
from rayirl.data.demos.trajectories import Trajectory, join
from rayirl.data.sheets.sheet import to_numpy
from rayirl.errors import InputError
from rayirl.io.storage import read_json

PICKLED = (
    "is pickled, and reading it could run any code. Where you trust it, load it with the tool that "
    "wrote it and export it again: with imitation.data.serialize.save, or as CSV or Parquet."
)
JPEG = (
    "Minari stored these images as JPEG, which is lossy, so they differ from the env's. For exact "
    "ones, collect the dataset with jpeg_encoding=False."
)


def read_minari(data: Path) -> Demonstrations:
    """Read the `data` folder of a Minari data set."""
    metadata = read_json(data / "metadata.json")
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError(
            f"{data / 'metadata.json'} lacks its spaces, so Minari would import and make the env "
            "that it names. Save the dataset again with observation_space and action_space."
        )
    check_size(data, metadata.get("total_steps", 0) + metadata.get("total_episodes", 0))
    try:
        from minari.dataset.minari_storage import MinariStorage

        storage = MinariStorage.read(data)
        episodes = storage.get_episodes(range(storage.total_episodes))
    except ImportError as error:
        message = f"{data} needs Minari ({error}): pip install 'minari[hdf5,arrow]'"
        raise InputError(message) from None
    trajectories = (
        Trajectory(
            _leaves(each["observations"]),
            np.asarray(each["actions"]),
            np.asarray(each["rewards"]),
            any(each["terminations"][-1:]),
        )
        for each in episodes
    )
    demos = join(data, trajectories, ends_known=True)
    is_lossy = getattr(storage, "jpeg_encoding", False) and _has_image(storage.observation_space)
    return demos.with_notes(JPEG) if is_lossy else demos


def _has_image(space: Space[object]) -> bool:
    """Return whether a space holds an image that Minari would compress."""
    from minari.dataset.minari_storage import is_image_space

    inner = getattr(space, "spaces", ())
    parts = inner.values() if isinstance(inner, Mapping) else inner
    return bool(is_image_space(space)) or any(map(_has_image, parts))


def read_imitation_folder(folder: Path) -> Demonstrations:
    """Read the folder of Arrow files that `imitation.data.serialize.save` writes."""
    listed = read_json(folder / "state.json")["_data_files"]
    paths = [folder / Path(each["filename"]).name for each in listed]
    check_size(folder, size=sum(path.stat().st_size for path in paths))

    def trajectories() -> Iterator[Trajectory]:
        for path in paths:
            with pa.OSFile(str(path)) as file:
                table = pa.ipc.open_stream(file).read_all()
            _require(folder, table.column_names, "obs", "acts", "terminal")
            for index, terminal in enumerate(to_numpy(table["terminal"].combine_chunks())):
                obs, acts, rews = (
                    to_numpy(table[key][index].values) if key in table.column_names else None
                    for key in ("obs", "acts", "rews")
                )
                yield Trajectory(_leaves(obs), np.asarray(acts), rews, terminal)

    return join(folder, trajectories(), ends_known=False)


def is_imitation_npz(path: Path) -> bool:
    """Return whether an archive is not a file of plain arrays: it has `indices`, or a pickle."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return {"indices.npy", "acts.npy"} <= set(names) or any(x.endswith(".pkl") for x in names)


def read_imitation_npz(path: Path) -> Demonstrations:
    """Read imitation's legacy `.npz` file, except for its `infos`, which are pickled."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(member.file_size for member in archive.infolist()))
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise InputError(f"{path} {PICKLED}")
    with np.load(path, allow_pickle=False) as file:
        _require(path, file.files, "obs", "acts", "indices", "terminal")
        try:
            obs, acts, cuts, terminal = (file[k] for k in ("obs", "acts", "indices", "terminal"))
            rews = file.get("rews")
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise InputError(f"{path} {PICKLED}") from None
            raise
    observations = np.split(obs, cuts + np.arange(len(cuts)) + 1)
    rewards = [None] * len(observations) if rews is None else np.split(rews, cuts)
    columns = (map(_leaves, observations), np.split(acts, cuts), rewards, terminal)
    return join(path, map(Trajectory._make, zip(*columns, strict=len(acts) > 0)), ends_known=False)


def _leaves(value: object, path: str = "") -> Leaves:
    """Return the arrays inside nested dicts and tuples, by their paths."""
    if not isinstance(value, Mapping | tuple):
        return {path: np.asarray(value)}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return dict(leaf for key, inner in items for leaf in _leaves(inner, f"{path}.{key}").items())


def _require(path: Path, found: list[str], *names: str) -> None:
    """Raise if any of the `names` is not among the arrays that were `found`."""
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{path} has no '{missing[0]}', so it is not a file of imitation's. Write other arrays "
            "as a CSV or Parquet table, with a row per step."
        )
