"""An experiment's `dataset`: checked once, and then kept in the sweep's folder or left in S3."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from rayirl.core.inputs import TrainingData
from rayirl.core.params import Env
from rayirl.data.dataset import MIN_EPISODES, Dataset
from rayirl.data.demos.demonstrations import Demonstrations
from rayirl.data.demos.fitting import EnvSpaces, check_actions, encode, fit_to_env, fit_to_spaces
from rayirl.data.demos.source import DatasetSource, DemoSource
from rayirl.data.demos.table_files import write_table
from rayirl.data.inferred_spaces import LoggedSpaces, SpaceInference
from rayirl.data.log_summary import BOUNDARIES, LogSummary
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError, redact
from rayirl.io import storage
from rayirl.io.fs import ScratchFolder, parse_path
from rayirl.utils.settings import Settings

DESCRIPTION = "dataset.json"
SINGLE_FLAG = (
    "One flag marks both kinds of end, so an episode that is not read as a time-out counts as "
    "terminal. If some are time-outs, give the recording's time limit."
)


class StoredDataset(Settings):
    """The content of `dataset.json`."""

    encoding: Encoding
    actions: Actions
    episodes: int
    rewards: tuple[float, float] | None
    """The lowest and the highest, if the log has any."""
    notes: tuple[str, ...]
    source: dict[str, Any] = {}
    """For a dataset in S3, its setting. Any other is copied beside this file, as tables."""
    digest: str = ""
    """For a dataset in S3, a digest of its content, since its owner may change it."""

    @classmethod
    def open(cls, uri: str) -> Self:
        """Read the description in a dataset's folder."""
        path = parse_path(uri) / DESCRIPTION
        stored = cls.parse(storage.check_format(storage.read_json(path), "dataset", path))
        return stored if stored.source else stored.model_copy(update={"source": {"path": uri}})

    def spaces(self, env: EnvSpec | None = None) -> Env:
        """Return a new `env`, or without one a stand-in that has the dataset's spaces."""
        return env.make() if env else LoggedSpaces(self.encoding, self.actions)

    def load(self, env: EnvSpec | None) -> Dataset:
        """Read the transitions. `env` is the one that they were checked against, if any."""
        summary, source = LogSummary(), DatasetSource.of(self.source)
        with closing(self.spaces(env)) as spaces:
            pieces = summary.of(_fitted(source.pieces(), spaces if env else None))
            dataset = encode_dataset(pieces, self.encoding, self.actions)
        if summary.episodes != self.episodes or self.digest not in ("", summary.digest.hexdigest()):
            raise InputError(
                "its files have changed since the sweep began. Restore them, or run a new sweep.",
                ("dataset",),
            )
        return dataset

    def demonstrations(self, env: EnvSpec | None) -> Demonstrations:
        """Read all episodes as demonstrations."""
        with closing(self.spaces(env)) as spaces:
            return next(_fitted([DatasetSource.of(self.source).read()], spaces if env else None))

    def check(self, holdout: float, needs_rewards: bool) -> None:
        """Raise an InputError if a trial cannot train on the dataset, and hold episodes out."""
        if needs_rewards:
            check_rewards(self.rewards)
        if holdout and self.episodes < MIN_EPISODES:
            raise InputError(
                f"holding episodes out takes at least {MIN_EPISODES}, and it has {self.episodes}. "
                f"If several were read as one, {BOUNDARIES}. Otherwise set params.holdout to 0, "
                "which makes the evaluation optimistic.",
                ("dataset",),
            )


def check_rewards(extremes: tuple[float, float] | None) -> None:
    """Raise an InputError if a log has no rewards, or only 0."""
    if not any(extremes or ()):
        raise InputError(
            f"{'all its rewards are 0' if extremes else 'it has no rewards'}. Name their column: "
            "`columns: {reward: NAME}`, or --column reward=NAME. A reward on an episode's last row "
            "needs `terminated` or `next_obs` there. To learn one, use dist_irl with `demos` too.",
            ("dataset",),
        )


def encode_dataset(
    pieces: Iterable[Demonstrations], encoding: Encoding, actions: Actions
) -> Dataset:
    """Return the pieces of a log as one dataset in these spaces."""

    def transitions(piece: Demonstrations) -> Transitions[np.ndarray]:
        reward = None if piece.reward is None else piece.reward.astype(np.float32)
        return replace(encode(piece, encoding, actions), reward=reward, truncated=piece.truncated)

    return Dataset.of(map(transitions, pieces), encoding, actions)


def read_for_evaluation(
    source: DatasetSource, encoding: Encoding, actions: Actions
) -> tuple[Dataset, list[str]]:
    """Read a log in a model's spaces, and return it with the notes on reading it."""
    summary = LogSummary()
    pieces = (fit_to_spaces(each, encoding, actions) for each in _fitted(source.pieces(), None))
    dataset = encode_dataset(summary.of(pieces), encoding, actions)
    check_rewards(summary.rewards)
    return dataset, summary.notes


def read(given: object, env: Env | None, folder: Path, demos: object = None) -> TrainingData:
    """Check the `dataset` setting of an experiment. The content is a `StoredDataset`.

    With no env, the spaces are inferred from the dataset and any `demos`. The copy waits in a
    temporary folder, since it may be too large for memory.
    """
    source, summary, scratch = DatasetSource.of(given), LogSummary(), ScratchFolder()
    if any(redact(path) != path for path in source.path):
        raise InputError("the URI holds a password, and this would be recorded. Remove it.")
    inference = SpaceInference(source.observations)
    for number, piece in enumerate(summary.of(_fitted(source.pieces(folder), env))):
        if env:
            check_actions(piece, Actions.of(env.action_space), ())
        else:
            inference.add(piece)
        if not source.is_remote:
            write_table(piece, scratch.path / f"part-{number}.parquet")
    notes: list[str] = []
    if env:
        encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
    else:
        if demos is not None:
            with suppress(InputError):  # It is raised where the demonstrations are read.
                if (demonstrated := DemoSource.of(demos).read(folder)).has_actions:
                    inference.add(demonstrated)
        encoding, actions, notes = inference.result()
    stored = StoredDataset(
        encoding=encoding,
        actions=actions,
        episodes=summary.episodes,
        rewards=summary.rewards,
        notes=(*summary.notes, *notes),
    )
    digest = summary.digest.hexdigest()
    if source.is_remote:
        setting = source.model_dump(exclude_unset=True)
        stored = stored.model_copy(update={"source": setting, "digest": digest})
    description = storage.format_header("dataset") | stored.model_dump()
    storage.write_json(scratch.path / DESCRIPTION, description)
    identity = (digest + stored.model_dump_json(include={"encoding", "actions"})).encode()

    def write(to: Path) -> None:
        shutil.copytree(scratch.path, to, copy_function=shutil.copyfile)

    return TrainingData(
        stored, {"": np.frombuffer(identity, np.uint8)}, "dataset-{}", write, stored.notes
    )


def _fitted(pieces: Iterable[Demonstrations], env: Env | None) -> Iterator[Demonstrations]:
    """Yield the pieces with their time-outs marked, and in the layout of any env."""
    for piece in pieces:
        piece.require_actions("a dataset", ())
        if env:
            yield fit_to_env(piece, EnvSpaces.of(env))
        elif piece.ends_known:
            yield piece
        else:
            marked = piece.with_time_limit(None, stated=False)
            yield marked.with_notes(SINGLE_FLAG) if marked.terminated.any() else marked
