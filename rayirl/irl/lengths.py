"""Detects an agent that survives much longer than its demonstrator, or ends much sooner."""

from collections.abc import Sequence

import numpy as np

from rayirl.data.demos.demonstrations import Demonstrations
from rayirl.envs.episodes import Episode

MAX_RATIO, MIN_STANDARD_ERRORS = 1.5, 3


def length_notes(demos: Demonstrations, episodes: Sequence[Episode]) -> list[str]:
    """Return a note if the mean episode lengths differ by half, and beyond sampling noise.

    Only a termination shows when an episode was meant to end, so the shorter side needs them.
    """
    if not episodes:
        return []
    demonstrated, played = demos.lengths, np.array([len(episode.rewards) for episode in episodes])
    noise = np.sqrt(demonstrated.var() / len(demonstrated) + played.var() / len(played))
    if abs(played.mean() - demonstrated.mean()) <= MIN_STANDARD_ERRORS * noise:
        return []
    if (
        played.mean() > MAX_RATIO * demonstrated.mean()
        and demos.terminated[demos.lasts].mean() > 0.5
    ):
        fault = "survival"
    elif demonstrated.mean() > MAX_RATIO * played.mean() and any(
        each.terminated for each in episodes
    ):
        fault = "ending early"
    else:
        return []
    return [
        f"The agent's episodes last {played.mean():.1f} steps, and the demonstrations' "
        f"{demonstrated.mean():.1f}: it is undertrained, or the learnt reward favours {fault}. "
        "Raise the stop, and compare with dist_irl and bc."
    ]
