"""The validated transitions that demonstrations of every format are read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rayirl.errors import InputError, Key

MAX_STEPS, MAX_BYTES = 20_000_000, 4 * 2**30
ROUND_LIMIT, MIN_TIMEOUTS = 50, 3
"""The thresholds for inferring a time limit. See `Demonstrations.with_time_limit`."""
LOG_LAST_OBS = "Log each episode's last observation, as one more row with no action."
NAME_ACTIONS = "If the log has them: `columns: {action: NAME}`, or --column action=NAME."
REWARD_MOVED = " Its reward is added to the step before, except in a `dataset` read from this log."
REWARD_LOST = (
    " Their last rewards are lost. If the episodes ended there, add a `terminated` column."
)

Leaves = dict[str, np.ndarray]
"""N observations as arrays [N, ...] by path: "" if not nested, else such as ".goal" or ".0"."""


class Origin(NamedTuple):
    """The file, episode id and row number from which each of N steps was read, for messages.

    `file` holds indices into `files`.
    """

    files: Sequence[str]
    file: np.ndarray
    episode: np.ndarray
    row: np.ndarray

    def __str__(self) -> str:
        more = f" and {len(self.files) - 1:,} more files" if len(self.files) > 1 else ""
        return f"{self.files[0]}{more}"

    def of(self, step: int) -> str:
        """Return the location of one step."""
        return f"{self.files[self.file[step]]}, episode {self.episode[step]}, row {self.row[step]}"

    def take(self, steps: np.ndarray | slice) -> "Origin":
        return Origin(self.files, self.file[steps], self.episode[steps], self.row[steps])


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """N transitions, episode after episode. Each episode ends terminated or else truncated."""

    obs: Leaves
    action: np.ndarray
    next_obs: Leaves
    terminated: np.ndarray
    truncated: np.ndarray
    reward: np.ndarray | None
    has_next_obs: np.ndarray
    """False for a terminal step whose next observation was not logged. `next_obs` repeats `obs`."""
    origin: Origin
    has_actions: bool = True
    """False if only observations were logged. `action` is then a placeholder of zeros."""
    ends_known: bool = True
    """False if the format has a single `done` flag, so that `terminated` includes time-outs."""
    keeps_returns: bool = True
    """Whether a dropped last step's reward is added to the step before, to keep the episode's
    return. A dataset needs each step's own reward instead."""
    obs_names: tuple[str, ...] = ()
    """The columns of a log that make up its observation."""
    feature_names: tuple[str, ...] = ()
    """The log's names for the observation's entries, which label figures."""
    action_words: tuple[str, ...] = ()
    """The words that a log's actions stood for, in the order of their indices."""
    reading_notes: tuple[str, ...] = ()
    """What was dropped or assumed while reading."""
    action_notes: tuple[str, ...] = ()
    """What was assumed about the action space. Fitting to an env clears these."""

    def __post_init__(self) -> None:
        if not len(self):
            raise InputError(f"{self.origin} holds no episodes.")
        shapes = [shapes_of(self.obs), shapes_of(self.next_obs)]
        if shapes[0] != shapes[1]:
            raise InputError(f"{self.origin}: obs and next_obs differ in shape: {shapes}.")
        for name, values in self._columns(self.next_obs).items():
            if values.dtype.kind not in "biuf":
                raise InputError(f"{self.origin}: {name} holds {values.dtype}, not numbers.")
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                step = int(finite.reshape(len(self), -1).all(1).argmin())
                raise InputError(
                    f"{self.origin.of(step)}: {name} is empty, NaN or infinite. "
                    "Correct the value, or remove the episode."
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in what is missing from those in a pickled RLlib checkpoint of the first release."""
        state.setdefault("has_next_obs", np.ones(len(state["action"]), bool))
        state.setdefault("reading_notes", state.pop("notes", ()))
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self.action)

    def __deepcopy__(self, memo: object) -> Self:
        """Return this object itself. It is immutable, and RLlib copies a config many times."""
        return self

    def __repr__(self) -> str:
        return f"<{len(self.lengths):,} demonstrations of {len(self):,} steps from {self.origin}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything that the user should be told about these demonstrations."""
        notes = self.reading_notes + self.action_notes
        if not self.has_actions:
            notes += (
                f"No actions were read, so only a reward of states can be learnt. {NAME_ACTIONS}",
            )
        if count := np.sum(~self.has_next_obs):
            notes += (
                f"{count:,} terminal steps have no next observation. They stay terminal, but a "
                "reward of the next observation (dist_irl, airl, gcl) cannot learn from them, "
                f"unless the env's transition table tells where they led. {LOG_LAST_OBS}",
            )
        return notes

    def require_actions(self, user: str, key: Key = ("demos",)) -> None:
        """Raise an InputError if there are no actions, which `user` needs."""
        if not self.has_actions:
            raise InputError(
                f"{self.origin} has no column 'action', and {user} needs actions. {NAME_ACTIONS} "
                "dist_irl's default objective learns from demonstrations that have none.",
                key,
            )

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with these notes added, without duplicates."""
        if not notes:
            return self
        return replace(self, reading_notes=tuple(dict.fromkeys(self.reading_notes + notes)))

    def columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the flat table. A next observation that was not logged is NaN."""
        next_obs = dict(self.next_obs)
        if not self.has_next_obs.all():
            for path, values in self.next_obs.items():
                next_obs[path] = values.astype(np.promote_types(values.dtype, np.float32))
                next_obs[path][~self.has_next_obs] = np.nan
        return self._columns(next_obs)

    def _columns(self, next_obs: Leaves) -> dict[str, np.ndarray]:
        return {
            "episode": self.episode,
            **{f"obs{path}": values for path, values in self.obs.items()},
            **({"action": self.action} if self.has_actions else {}),
            **{f"next_obs{path}": values for path, values in next_obs.items()},
            "terminated": self.terminated,
            "truncated": self.truncated,
            **({} if self.reward is None else {"reward": self.reward}),
        }

    @cached_property
    def last_steps(self) -> np.ndarray:
        """The index of each episode's last step, [E]."""
        return np.flatnonzero(self.terminated | self.truncated)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.last_steps, prepend=-1)

    @property
    def episode(self) -> np.ndarray:
        """The episode of each step, [N], numbered from 0."""
        return np.repeat(np.arange(len(self.last_steps)), self.lengths)

    @property
    def returns(self) -> np.ndarray | None:
        """The undiscounted return of each episode, [E], or None if there are no rewards."""
        return None if self.reward is None else np.bincount(self.episode, self.reward)

    def summary(self) -> dict[str, Any]:
        """Return the statistics that `rayirl demos inspect` prints.

        `terminated` and `truncated` are None if the format does not distinguish them.
        """
        episodes, ends = len(self.last_steps), int(self.terminated.sum())
        shapes = {name: list(values.shape[1:]) for name, values in self._columns({}).items()}
        return {
            "episodes": episodes,
            "steps": len(self),
            "return_mean": None if self.returns is None else float(self.returns.mean()),
            "length_min": int(self.lengths.min()),
            "length_max": int(self.lengths.max()),
            "terminated": ends if self.ends_known else None,
            "truncated": episodes - ends if self.ends_known else None,
            "shapes": {name: shapes[name] for name in shapes if name.startswith(("obs", "action"))},
        }

    def first(self, episodes: int) -> Self:
        """Return the first `episodes` episodes, or raise if there are fewer."""
        if episodes > len(self.last_steps):
            message = f"there are only {len(self.last_steps):,} episodes in {self.origin}."
            raise InputError(f"{message} To take all, leave this key out.", ("episodes",))
        return self._take(slice(self.last_steps[episodes - 1] + 1))

    def _take(self, kept: np.ndarray | slice) -> Self:
        arrays = ("action", "terminated", "truncated", "has_next_obs")
        return replace(
            self,
            obs=take(self.obs, kept),
            next_obs=take(self.next_obs, kept),
            reward=None if self.reward is None else self.reward[kept],
            origin=self.origin.take(kept),
            **{name: getattr(self, name)[kept] for name in arrays},
        )

    def notes_on_length(self, limit: int | None) -> list[str]:
        """Return a note if episodes exceed the time limit, since each may be several joined."""
        if limit is None or not (count := np.sum(self.lengths > limit)):
            return []
        return [
            f"{count:,} episodes are longer than the time limit of {limit:,} steps; the longest "
            f"has {self.lengths.max():,}. If several were read as one, name the column of their "
            "ids or their step counter: `columns: {episode: NAME}` or `columns: {step: NAME}`."
        ]

    def with_time_limit(self, limit: int | None, stated: bool = True) -> Self:
        """Mark episodes that reach `limit` as truncated, if the format has a single `done` flag.

        A limit that is the env's, and not `stated` by the user, may not be the recording's. A
        shorter one is inferred if the greatest length is a multiple of ROUND_LIMIT and at least
        MIN_TIMEOUTS episodes have it. A truncated step with no next observation is dropped.
        """
        if self.ends_known:
            return self
        notes = []
        longest = int(self.lengths.max())
        count = int(np.sum(self.lengths == longest))
        shorter = limit is None or longest < limit
        if not stated and shorter and count >= MIN_TIMEOUTS and longest % ROUND_LIMIT == 0:
            limit = longest
            notes.append(
                f"{count:,} episodes end after exactly {longest:,} steps, so they are read as "
                "time-outs. If they are not, give the recording's time limit."
            )
        timed_out = np.zeros(len(self), bool)
        timed_out[self.last_steps] = self.lengths >= (limit or np.inf)
        terminated, truncated = self.terminated & ~timed_out, self.truncated | timed_out
        demos = replace(self, terminated=terminated, truncated=truncated, ends_known=True)
        if (dropped := timed_out & ~self.has_next_obs).any():
            ends = terminated | truncated
            last, reward = move_ends_back(dropped, ends, self.reward, notes, self.keeps_returns)
            demos = replace(demos, truncated=last & ~terminated, reward=reward)._take(~dropped)
        return demos.with_notes(*notes)

    def without_time_limit(self) -> Self:
        """Read a single `done` flag as terminal, if some flagged steps have no next observation.

        This is for when no time limit is known. As time-outs those steps would be dropped, and
        their actions with them.
        """
        if self.ends_known or self.has_next_obs.all():
            return self
        return self.with_time_limit(None, stated=False).with_notes(
            "One flag marks both kinds of end, and no time limit is known, so it is read as "
            "terminal. If it includes time-outs, give the recording's time limit."
        )


def move_ends_back(
    dropped: np.ndarray,
    last: np.ndarray,
    reward: np.ndarray | None,
    notes: list[str],
    keeps_returns: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Move the end of each `dropped` last step to the step before, and its reward if asked.

    `dropped` and `last` are masks [N]. Returns the new `last` and `reward`, and adds a note to
    `notes`. The caller then removes the dropped steps.
    """
    notes.append(
        f"Dropped the last step of {dropped.sum():,} episodes: with no next_obs, where it led is "
        "unknown. Those episodes count as truncated."
    )
    before = np.roll(dropped, -1) & ~last
    if reward is not None and np.nan_to_num(reward[dropped]).any():
        notes[-1] += REWARD_MOVED if keeps_returns else REWARD_LOST
    if reward is not None and keeps_returns:
        reward = reward + np.where(before, np.nan_to_num(np.roll(reward, -1)), 0)
    return last | before, reward


def take(leaves: Leaves, steps: np.ndarray | slice) -> Leaves:
    """Return these steps of every leaf."""
    return {path: values[steps] for path, values in leaves.items()}


def shapes_of(leaves: Leaves) -> dict[str, tuple[int, ...]]:
    return {path: values.shape for path, values in leaves.items()}


def path_of(keys: Iterable[int | str]) -> str:
    """Return the path of a leaf from the keys that lead to it: ("arm", 0) gives ".arm.0"."""
    return "".join(f".{key}" for key in keys)


def check_size(source: object, steps: int = 0, size: int = 0) -> None:
    """Raise if a number of steps, or a `size` in bytes, is over the limit."""
    if steps > MAX_STEPS or size > MAX_BYTES:
        raise InputError(
            f"{source} is past the limit of {MAX_STEPS:,} steps or {MAX_BYTES // 2**30} GB of "
            "data. Use a part of it."
        )
