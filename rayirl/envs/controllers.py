"""A hand-written policy, as a sample of an expert."""

import numpy as np


def balance_pole(obs: np.ndarray) -> int:
    """Return an action for CartPole: push towards where the pole is falling."""
    position, velocity, angle, angular_velocity = obs
    return int(0.1 * position + 0.5 * velocity + 5 * angle + angular_velocity > 0)
