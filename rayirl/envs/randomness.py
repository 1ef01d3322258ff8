"""Whether an env's steps are random."""

from copy import deepcopy

import numpy as np
from gymnasium import Env

from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import MASK, sample_action
from rayirl.envs.solvable import find_mdp

STEPS = 500


def has_random_steps(env: Env) -> bool:
    """Return whether a step can have several outcomes. A random first state does not count.

    With no transition table, steps count as random if one draws from `np_random`, or if the same
    random play differs when it is repeated, as it does where the env has a generator of its own.
    """
    if found := find_mdp(env):
        table = found[0]
        likeliest = table.probability.argmax(-1)[..., None]
        outcomes = (table.next_state, table.reward, table.terminated)
        differs = np.any([x != np.take_along_axis(x, likeliest, -1) for x in outcomes], axis=0)
        return bool((differs & table.reachable_entries()).any())
    env.reset(seed=0)
    first, second = _random_play(env), _random_play(env)
    return first is None or first != second


def _random_play(env: Env) -> list[tuple[bytes, float]] | None:
    """Return the observations and rewards of random play, or None if a step used `np_random`."""
    rng = env.unwrapped.np_random = np.random.default_rng(0)
    encoding, actions, seen = Encoding.of(env.observation_space), deepcopy(env.action_space), []
    actions.seed(0)
    info = env.reset()[1]
    for _ in range(STEPS):
        before = rng.bit_generator.state
        obs, reward, terminated, truncated, info = env.step(sample_action(actions, info.get(MASK)))
        if rng.bit_generator.state != before:
            return None
        seen.append((encoding.encode([obs]).tobytes(), float(reward)))
        info = env.reset()[1] if terminated or truncated else info
    return seen
