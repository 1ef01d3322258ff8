"""The one form that demonstrations of every format are read into."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rayirl.errors import InputError

MAX_STEPS, MAX_BYTES = 20_000_000, 4 * 2**30
ROUND_LIMIT, SHARED_BY = 50, 3
LOG_LAST_OBS = "Log each episode's last observation, as one more row with no action."

Leaves = dict[str, np.ndarray]
"""The arrays of N observations by their path: "" for a plain one, ".goal" or ".0" inside one."""


class Origin(NamedTuple):
    """Where each of N steps was read, for messages."""

    files: Sequence[str]
    file: np.ndarray
    episode: np.ndarray
    row: np.ndarray

    def __str__(self) -> str:
        more = f" and {len(self.files) - 1:,} more files" if len(self.files) > 1 else ""
        return f"{self.files[0]}{more}"

    def of(self, step: int) -> str:
        return f"{self.files[self.file[step]]}, episode {self.episode[step]}, row {self.row[step]}"

    def take(self, steps: Any) -> "Origin":
        return Origin(self.files, self.file[steps], self.episode[steps], self.row[steps])


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """N steps, episode after episode. An episode's last step is terminated or else truncated."""

    obs: Leaves
    action: np.ndarray
    next_obs: Leaves
    terminated: np.ndarray
    truncated: np.ndarray
    reward: np.ndarray | None
    has_next_obs: np.ndarray
    """False for a terminal step whose next observation was not logged. `next_obs` repeats `obs`."""
    origin: Origin
    ends_known: bool = True
    """False where the format has one flag for both ends, so that `terminated` holds time-outs."""
    obs_names: tuple[str, ...] = ()
    """The columns of a log that make up its observation."""
    action_words: tuple[str, ...] = ()
    """The words that a log's actions stood for, in the order of their indices."""
    reading_notes: tuple[str, ...] = ()
    """What was dropped or assumed while reading."""
    action_notes: tuple[str, ...] = ()
    """What was assumed of the action space, which an env settles."""

    def __post_init__(self) -> None:
        if not len(self):
            raise InputError(f"{self.origin} holds no episodes.")
        shapes = [{k: v.shape for k, v in each.items()} for each in (self.obs, self.next_obs)]
        if shapes[0] != shapes[1]:
            raise InputError(f"{self.origin}: obs and next_obs differ in shape: {shapes}.")
        for name, values in self._columns(self.next_obs).items():
            if values.dtype.kind not in "biuf":
                raise InputError(f"{self.origin}: {name} holds {values.dtype}, not numbers.")
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                step = int(finite.reshape(len(self), -1).all(1).argmin())
                raise InputError(
                    f"{self.origin.of(step)}: {name} is empty, NaN or infinite. "
                    "Mend the value, or remove the episode."
                )

    def __len__(self) -> int:
        return len(self.action)

    def __deepcopy__(self, memo: Any) -> Self:
        """RLlib copies a config many times over."""
        return self

    def __repr__(self) -> str:
        return f"<{len(self.lengths):,} demonstrations of {len(self):,} steps from {self.origin}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything that the user should be told about these demonstrations."""
        notes = self.reading_notes + self.action_notes
        if count := np.sum(~self.has_next_obs):
            notes += (
                f"{count:,} terminal steps have no next observation. They stay terminal, but a "
                "reward of the next observation (dist_irl, airl, gcl) cannot learn from them, "
                f"unless the env's transition table tells where they led. {LOG_LAST_OBS}",
            )
        return notes

    def with_notes(self, *notes: str) -> Self:
        """Add to the notes, each of which is kept once."""
        if not notes:
            return self
        return replace(self, reading_notes=tuple(dict.fromkeys(self.reading_notes + notes)))

    def columns(self) -> dict[str, np.ndarray]:
        """The flat table. A next observation that was not logged is NaN."""
        next_obs = dict(self.next_obs)
        for path, values in next_obs.items() if not self.has_next_obs.all() else ():
            next_obs[path] = values.astype(np.promote_types(values.dtype, np.float32))
            next_obs[path][~self.has_next_obs] = np.nan
        return self._columns(next_obs)

    def _columns(self, next_obs: Leaves) -> dict[str, np.ndarray]:
        return {
            "episode": self.episode,
            **{f"obs{path}": values for path, values in self.obs.items()},
            "action": self.action,
            **{f"next_obs{path}": values for path, values in next_obs.items()},
            "terminated": self.terminated,
            "truncated": self.truncated,
            **({} if self.reward is None else {"reward": self.reward}),
        }

    @cached_property
    def lasts(self) -> np.ndarray:
        """[E], the last step of each episode."""
        return np.flatnonzero(self.terminated | self.truncated)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.lasts, prepend=-1)

    @property
    def episode(self) -> np.ndarray:
        """[N], counted from 0."""
        return np.repeat(np.arange(len(self.lasts)), self.lengths)

    @property
    def returns(self) -> np.ndarray | None:
        return None if self.reward is None else np.bincount(self.episode, self.reward)

    def summary(self) -> dict[str, Any]:
        """The counts of each kind of end are None where the format does not tell them apart."""
        episodes, ends = len(self.lasts), int(self.terminated.sum())
        return {
            "episodes": episodes,
            "steps": len(self),
            "return_mean": None if self.returns is None else float(self.returns.mean()),
            "length_min": int(self.lengths.min()),
            "length_max": int(self.lengths.max()),
            "terminated": ends if self.ends_known else None,
            "truncated": episodes - ends if self.ends_known else None,
            "shapes": {
                name: list(values.shape[1:])
                for name, values in self._columns({}).items()
                if name.startswith(("obs", "action"))
            },
        }

    def first(self, episodes: int) -> Self:
        if episodes > len(self.lasts):
            message = f"there are only {len(self.lasts):,} episodes in {self.origin}."
            raise InputError(f"{message} To take all, leave this key out.", ("episodes",))
        return self._take(slice(self.lasts[episodes - 1] + 1))

    def _take(self, kept: Any) -> Self:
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
        """Warn of episodes that outlast the time limit, since they may be several in one."""
        if limit is None or not (count := np.sum(self.lengths > limit)):
            return []
        return [
            f"{count:,} episodes are longer than the time limit of {limit:,} steps; the longest "
            f"has {self.lengths.max():,}. If several were read as one, name the column of their "
            "ids or their step counter: `columns: {episode: NAME}` or `columns: {step: NAME}`."
        ]

    def with_time_limit(self, limit: int | None, stated: bool = True) -> Self:
        """Tell time-outs from terminal states, where the format did not.

        A limit that is the env's, and not `stated` by the user, may not be the recording's:
        a greatest length that is a multiple of ROUND_LIMIT, and SHARED_BY episodes, replaces it.
        """
        if self.ends_known:
            return self
        lengths, notes = self.lengths, list[str]()
        longest = int(lengths.max())
        shared = int(np.sum(lengths == longest))
        shorter = limit is None or longest < limit
        if not stated and shorter and shared >= SHARED_BY and longest % ROUND_LIMIT == 0:
            limit = longest
            notes.append(
                f"{shared:,} episodes end after exactly {longest:,} steps, so they are read as "
                "time-outs. If they are not, give the recording's time limit."
            )
        timed_out = np.zeros(len(self), bool)
        timed_out[self.lasts] = lengths >= (limit or np.inf)
        terminated, truncated = self.terminated & ~timed_out, self.truncated | timed_out
        demos = replace(self, terminated=terminated, truncated=truncated, ends_known=True)
        if (dropped := timed_out & ~self.has_next_obs).any():
            last, reward = before_dropping(dropped, terminated | truncated, self.reward, notes)
            demos = replace(demos, truncated=last & ~terminated, reward=reward)._take(~dropped)
        return demos.with_notes(*notes)

    def without_time_limit(self) -> Self:
        """Keep flagged steps with no next observation as terminal, where no limit is known.

        As time-outs they would be dropped, and their actions with them.
        """
        if self.ends_known or self.has_next_obs.all():
            return self
        return self.with_time_limit(None, stated=False).with_notes(
            "One flag marks both kinds of end, and no time limit is known, so it is read as "
            "terminal. If it includes time-outs, give the recording's time limit."
        )


def before_dropping(
    dropped: np.ndarray, last: np.ndarray, reward: np.ndarray | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `last` and `reward` with those of each dropped last step moved to the step before."""
    notes.append(
        f"Dropped the last step of {dropped.sum():,} episodes: with no next_obs, where it led is "
        "unknown. Those episodes count as truncated."
    )
    before = np.roll(dropped, -1) & ~last
    if reward is not None:
        reward = reward + np.where(before, np.nan_to_num(np.roll(reward, -1)), 0)
    return last | before, reward


def take(leaves: Leaves, steps: Any) -> Leaves:
    return {path: values[steps] for path, values in leaves.items()}


def leaves_of(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays inside nested dicts and tuples, each with its path."""
    if not isinstance(value, Mapping | tuple):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves_of(inner, f"{path}.{key}")


def check_size(source: object, steps: int = 0, size: int = 0) -> None:
    if steps > MAX_STEPS or size > MAX_BYTES:
        raise InputError(
            f"{source} is past the limit of {MAX_STEPS:,} steps or {MAX_BYTES // 2**30} GB of "
            "demonstrations. Use a part of it."
        )
