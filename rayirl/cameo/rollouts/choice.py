"""The choice of the fastest kind of rollout that matches an env."""

from numbers import Number
from typing import Any

import gymnasium

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.rollouts.outcomes import Rollouts
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.rollouts.table import TableRollouts
from rayirl.cameo.task import Task
from rayirl.envs.masks import MASK, sample_action
from rayirl.envs.solvable import find_mdp
from rayirl.envs.wrapping import altering_wrappers
from rayirl.errors import EnvError

PROBE_STEPS = 1_000


def fastest_rollouts(task: Task) -> Rollouts:
    """Return rollouts on the env's transition table, on its compiled step, or else in Gymnasium."""
    architecture, max_steps, gamma = task.architecture, task.max_steps, task.params.gamma
    with task.env.make() as env:
        # Neither a table nor a compiled step can say when an env truncates its own episode.
        if (mdp := find_mdp(env)) and not _truncates_itself(env, max_steps):
            return TableRollouts(*mdp, architecture, max_steps, gamma)
        fits_simd = len(architecture.hidden) == 1 and not architecture.encoding.categories
        fits_simd &= not (task.env.action_mask or architecture.actions.sizes)
        step = fits_simd and gamma == 1 and not altering_wrappers(env) and _compiled_step(env)
        if step and not _truncates_itself(env, max_steps):
            from rayirl.cameo.rollouts.simd import SimdRollouts, mismatch

            difference = mismatch(step, env, architecture)
            if not difference:
                return SimdRollouts(step, env, architecture, max_steps)
            if hasattr(env.unwrapped, "compiled_step"):
                raise EnvError(f"the env's compiled_step gave {difference}.")
    return RealRollouts(architecture, task.env, max_steps, gamma)


def _truncates_itself(env: gymnasium.Env[Any, Any], max_steps: int) -> bool:
    """Return whether an episode of random play is truncated before `max_steps`."""
    env.action_space.seed(0)
    _, info = env.reset(seed=0)
    length = 0
    for _ in range(PROBE_STEPS):
        *_, terminated, truncated, info = env.step(sample_action(env.action_space, info.get(MASK)))
        length += 1
        if truncated and not terminated and length < max_steps:
            return True
        if terminated or truncated or length == max_steps:
            _, info = env.reset()
            length = 0
    return False


def _compiled_step(env: gymnasium.Env[Any, Any]) -> CompiledStep | None:
    """Return the env's own `compiled_step`, or the built-in one of a default classic control env.

    An inherited `compiled_step` is ignored, since the subclass may have changed the dynamics.
    """
    unwrapped, kind = env.unwrapped, type(env.unwrapped)
    if "compiled_step" in vars(kind) or "compiled_step" in vars(unwrapped):
        offered = getattr(unwrapped, "compiled_step")  # noqa: B009
        if not isinstance(offered, CompiledStep | None):
            raise EnvError("the env's compiled_step must be a CompiledStep(step, state_of).")
        return offered
    if not kind.__module__.startswith("gymnasium.envs.classic_control"):
        return None
    from rayirl.cameo.rollouts.classic import STEPS

    return STEPS.get(kind) if _settings(unwrapped) == _settings(kind()) else None


def _settings(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """Return the env's scalar and callable attributes, to compare with those of a default env.

    Random probing alone can miss a setting that matters only in rare states, such as the goal.
    """
    attributes = vars(env) | {"render_mode": ""}
    return {k: v for k, v in attributes.items() if isinstance(v, Number | str) or callable(v)}
