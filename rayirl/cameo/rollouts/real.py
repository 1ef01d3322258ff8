"""Rollouts in copies of the real Gymnasium env, with one batched policy call for each step."""

from typing import Any

import numpy as np

from rayirl.cameo.policy import Architecture, ArrayTuple
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.envs.checks import encode_checked
from rayirl.envs.info import InfoKeys, InfoLog
from rayirl.envs.masks import MASK, stacked
from rayirl.envs.spec import EnvSpec
from rayirl.envs.stepping import step_envs
from rayirl.utils.compiling import njit

MAX_ENVS = 64


class RealRollouts:
    name = "Gymnasium"

    def __init__(
        self,
        architecture: Architecture,
        env: EnvSpec,
        max_steps: int,
        gamma: float,
        info: InfoKeys | None = None,
    ) -> None:
        self.architecture, self.env_spec = architecture, env
        self.max_steps, self.gamma = max_steps, float(gamma)
        self.envs: list[Any] = []
        self.info = info
        self.info_logs: list[InfoLog] = []
        """If `info` is given, the log of each episode of the latest `play`."""

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        """Fill `into`. An env whose episode ends starts the next one, until none is left."""
        architecture = self.architecture
        _, lengths, _, traces = flat = into.flat()
        while len(self.envs) < min(MAX_ENVS, len(seeds)):
            self.envs.append(self.env_spec.make())
        envs = self.envs[: len(seeds)]
        resets = [env.reset(seed=int(seeds[index])) for index, env in enumerate(envs)]
        observations, infos = map(list, zip(*resets, strict=True))
        self.info_logs = [] if self.info is None else [InfoLog(self.info) for _ in seeds]
        episodes, started = np.arange(len(envs)), len(envs)
        while envs:
            rows = encode_checked(architecture.encoding, observations)
            mask = stacked([info[MASK] for info in infos]) if self.env_spec.action_mask else None
            actions = architecture.act(thetas, episodes // into.returns.shape[1], rows, mask)
            stepped = step_envs(envs, architecture.actions.for_env(actions))
            observed, rewards, terminated, truncated, given = zip(*stepped, strict=True)
            observations, infos = list(observed), list(given)
            for episode, info in zip(episodes, infos, strict=True) if self.info_logs else ():
                self.info_logs[episode].add(info)
            results = np.array((rewards, terminated, truncated), float).reshape(3, len(envs))
            ended = _record((episodes, rows, actions, results), self.max_steps, self.gamma, flat)
            for index in ended[::-1].tolist():
                if traces.size:
                    last = encode_checked(architecture.encoding, [observations[index]])[0]
                    traces[episodes[index], lengths[episodes[index]], : len(last)] = last
                if started < len(seeds):
                    observations[index], infos[index] = envs[index].reset(seed=int(seeds[started]))
                    episodes[index] = started
                    started += 1
                else:  # The last active env takes this one's place.
                    for per_env in (envs, observations, infos, episodes):
                        per_env[index] = per_env[-1]
                    del envs[-1], observations[-1], infos[-1]
                    episodes = episodes[:-1]

    def close(self) -> None:
        for env in self.envs:
            env.close()


@njit()
def _record(step: ArrayTuple, max_steps: int, gamma: float, into: ArrayTuple) -> np.ndarray:
    """Add one step of each env to its episode, and return the indices of the envs that are done."""
    episodes, rows, actions, results = step
    returns, lengths, sums, traces = into
    width, done = rows.shape[1], np.zeros(len(episodes), np.bool_)
    for index, episode in enumerate(episodes):
        for i in range(width):
            sums[episode, i] += rows[index, i]
            sums[episode, width + i] += abs(rows[index, i])
        for j in range(actions.shape[1]):
            sums[episode, 2 * width + j] += actions[index, j]
        if traces.size:
            traces[episode, lengths[episode], :width] = rows[index]
            traces[episode, lengths[episode], width:] = actions[index]
        reward, terminated, truncated = results[0, index], results[1, index], results[2, index]
        returns[episode] += reward * gamma ** lengths[episode]
        lengths[episode] += 1
        done[index] = terminated != 0 or truncated != 0 or lengths[episode] >= max_steps
    return np.flatnonzero(done)
