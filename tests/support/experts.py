"""Experts for `dagger`, sound and faulty."""

import sys
import time

import numpy as np

asked = []


def glide(obs):
    """Its actions exceed the bounds of `box_envs.Glide`."""
    return 10 * (0.5 - obs)


def counting(obs):
    asked.append(obs.copy())
    obs[:] = 0  # It must not reach the labelled states.
    return int(asked[-1][2] > 0)


def coin(obs):
    return int(np.sin(1e6 * obs[0]) > 0)


def slow(obs):
    time.sleep(0.05)
    return 0


def first_legal(obs, mask):
    return int(np.argmax(mask))


def drop_off(obs):
    return 5


def with_state(obs):
    return 0, None


def typo(obs):
    return obs.angle


def exiting(obs):
    sys.exit(3)


class Planner:
    pass
