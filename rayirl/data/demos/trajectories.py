"""Building demonstrations from whole episodes, as other tools store them and envs play them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rayirl.data.demos.demonstrations import Demonstrations, Leaves, Origin, check_size, path_of
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode
from rayirl.errors import InputError


class Trajectory(NamedTuple):
    observations: Leaves
    """The T + 1 observations of an episode of T steps."""
    actions: np.ndarray
    rewards: np.ndarray | None
    terminated: bool


def join(source: object, episodes: Iterable[Trajectory], ends_known: bool) -> Demonstrations:
    """Validate trajectories and concatenate them, skipping any that have no steps.

    `source` names them in messages. `ends_known` is False if their `terminated` includes time-outs.
    """
    kept: list[Trajectory] = []
    labels = []
    steps = size = 0
    for index, episode in enumerate(episodes):
        _check(episode, kept[0] if kept else episode, f"{source}, episode {index}")
        steps += len(episode.actions)
        size += sum(values.nbytes for values in episode.observations.values())
        check_size(source, steps, size)
        if len(episode.actions):
            kept.append(episode)
            labels.append(index)
    if not kept:
        raise InputError(f"{source} holds no episodes.")

    def observations(part: slice) -> Leaves:
        return {
            path: np.concatenate([each.observations[path][part] for each in kept])
            for path in kept[0].observations
        }

    lengths = np.array([len(each.actions) for each in kept])
    row = np.arange(steps) - np.repeat(lengths.cumsum() - lengths, lengths)
    last = row == np.repeat(lengths - 1, lengths)
    terminated = last & np.repeat([bool(each.terminated) for each in kept], lengths)
    rewards = [each.rewards for each in kept if each.rewards is not None]
    return Demonstrations(
        obs=observations(slice(-1)),
        action=np.concatenate([each.actions for each in kept]),
        next_obs=observations(slice(1, None)),
        terminated=terminated,
        truncated=last & ~terminated,
        reward=np.concatenate(rewards, dtype=float) if len(rewards) == len(kept) else None,
        has_next_obs=np.ones(steps, bool),
        origin=Origin([str(source)], np.zeros(steps, np.int8), np.repeat(labels, lengths), row),
        ends_known=ends_known or not terminated.any(),
    )


def from_episodes(
    source: object, episodes: Iterable[Episode], encoding: Encoding
) -> Demonstrations:
    """Return demonstrations from episodes that an `Evaluator` played with `traced=True`."""

    def trajectory(episode: Episode) -> Trajectory:
        obs, actions = zip(*episode.trace or (), strict=True)
        obs += (episode.last_obs,)
        leaves = {path_of(p.path): np.array(list(map(p.pick, obs))) for p in encoding.parts}
        return Trajectory(leaves, np.array(actions), np.array(episode.rewards), episode.terminated)

    return join(source, map(trajectory, episodes), ends_known=True)


def _check(episode: Trajectory, first: Trajectory, where: str) -> None:
    """Raise if an episode's arrays differ in length, or in shape from those of the `first`."""
    steps = len(episode.actions)
    for values in episode.observations.values():
        if len(values) != steps + 1:
            raise InputError(
                f"{where}, row {min(len(values), steps)}: it has {len(values):,} observations for "
                f"{steps:,} actions, and needs one more than actions, the one that it ends on."
            )
    if episode.rewards is not None and episode.rewards.shape != (steps,):
        raise InputError(f"{where} has {episode.rewards.size:,} rewards for {steps:,} actions.")
    shapes = [
        [values.shape[1:] for values in (*each.observations.values(), each.actions)]
        for each in (episode, first)
    ]
    if steps and shapes[0] != shapes[1]:
        raise InputError(
            f"{where}: its observations and actions have shapes {shapes[0]}, and those of the "
            f"first episode {shapes[1]}."
        )
