"""Scoring found policies again, on fresh episodes of the real env with common seeds."""

from dataclasses import dataclass

import numpy as np

from rayirl.cameo.judge import Judge
from rayirl.cameo.rollouts.outcomes import Rollouts

WALK_POINTS = 200


@dataclass(frozen=True)
class Rescored:
    returns: np.ndarray
    length: float
    varied: bool
    """Whether its episodes differed from one another."""
    descriptors: dict[str, float]
    walk: np.ndarray
    """Up to WALK_POINTS observations of its first episode, with at most their first two columns."""
    choices: np.ndarray
    """In a tabular env, each (observation, action) that it met, as rows."""


def rescore(
    judge: Judge, real: Rollouts, thetas: np.ndarray, episodes: int, rng: np.random.Generator
) -> list[Rescored]:
    behaviours, width, rescored = judge.behaviours, judge.task.architecture.encoding.width, []
    for _, outcomes in judge.play(thetas, episodes, rng, traced=True, rollouts=real, common=True):
        described = behaviours.describe(outcomes).tolist()
        for index, (traces, lengths) in enumerate(
            zip(outcomes.traces, outcomes.lengths, strict=True)
        ):
            points = np.unique(np.linspace(0, lengths[0], WALK_POINTS).round().astype(int))
            taken = np.arange(traces.shape[1]) < lengths[:, None]
            rescored.append(
                Rescored(
                    returns=outcomes.returns[index],
                    length=float(lengths.mean()),
                    varied=not np.allclose(traces, traces[0]),
                    descriptors=dict(zip(behaviours.names, described[index], strict=True)),
                    walk=traces[0, points, : min(width, 2)],
                    choices=np.unique(traces[taken & judge.task.tabular], axis=0),
                )
            )
    return rescored
