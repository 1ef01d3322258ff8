"""Rollouts in the env itself, for any env. One call of the network serves every copy."""

from typing import Any

import numpy as np

from rayirl.cameo.policy import Architecture
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.envs.checks import checked_rows
from rayirl.envs.spec import EnvSpec
from rayirl.envs.stepping import step_envs
from rayirl.utils.compiling import njit

COPIES = 64


class RealRollouts:
    name = "Gymnasium"

    def __init__(
        self, env_spec: EnvSpec, architecture: Architecture, max_steps: int, gamma: float = 1
    ) -> None:
        self.env_spec, self.architecture, self.max_steps = env_spec, architecture, max_steps
        self.gamma = float(gamma)
        self.envs: list[Any] = []

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        architecture, (returns, lengths, sums, traces) = self.architecture, into.flat()
        while len(self.envs) < min(COPIES, len(seeds)):
            self.envs.append(self.env_spec.make())
        envs = self.envs[: len(seeds)]
        observations = [env.reset(seed=int(seeds[lane]))[0] for lane, env in enumerate(envs)]
        playing, begun = np.arange(len(envs)), len(envs)
        while envs:
            rows = checked_rows(architecture.encoding, observations)
            actions = architecture.act(thetas, playing // into.returns.shape[1], rows)
            chosen = architecture.actions.for_env(actions)
            observed, rewards, terminated, truncated, _ = zip(*step_envs(envs, chosen), strict=True)
            observations = list(observed)
            ends = np.array((rewards, terminated, truncated), float).reshape(3, len(envs))
            step, into_arrays = (playing, rows, actions, ends), (returns, lengths, sums, traces)
            for lane in _record(*step, self.max_steps, self.gamma, *into_arrays)[::-1].tolist():
                episode = playing[lane]
                if traces.size:
                    last = checked_rows(architecture.encoding, [observations[lane]])[0]
                    traces[episode, lengths[episode], : len(last)] = last
                if begun < len(seeds):
                    observations[lane], playing[lane] = (
                        envs[lane].reset(seed=int(seeds[begun]))[0],
                        begun,
                    )
                    begun += 1
                else:
                    for lanes in (envs, observations, playing):
                        lanes[lane] = lanes[-1]
                    envs, observations, playing = envs[:-1], observations[:-1], playing[:-1]

    def close(self) -> None:
        for env in self.envs:
            env.close()


@njit()
def _record(
    playing: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    ends: np.ndarray,
    max_steps: int,
    gamma: float,
    returns: np.ndarray,
    lengths: np.ndarray,
    sums: np.ndarray,
    traces: np.ndarray,
) -> np.ndarray:
    """Add one step of each lane to its episode, and return the lanes whose episodes are over."""
    width, over = rows.shape[1], np.zeros(len(playing), np.bool_)
    for lane, episode in enumerate(playing):
        for i in range(width):
            sums[episode, i] += rows[lane, i]
            sums[episode, width + i] += abs(rows[lane, i])
        for j in range(actions.shape[1]):
            sums[episode, 2 * width + j] += actions[lane, j]
        if traces.size:
            traces[episode, lengths[episode], :width] = rows[lane]
            traces[episode, lengths[episode], width:] = actions[lane]
        returns[episode] += ends[0, lane] * gamma ** lengths[episode]
        lengths[episode] += 1
        over[lane] = ends[1, lane] != 0 or ends[2, lane] != 0 or lengths[episode] >= max_steps
    return np.flatnonzero(over)
