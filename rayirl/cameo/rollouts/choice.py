"""The fastest kind of rollout that is true to an env."""

from numbers import Number
from typing import Any

import gymnasium

from rayirl.cameo.compiled_step import CompiledStep
from rayirl.cameo.policy import Architecture
from rayirl.cameo.rollouts.outcomes import Rollouts
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.rollouts.table import TableRollouts
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.envs.wrapping import altering_layers
from rayirl.errors import EnvError

WALK_STEPS = 1_000


def fastest_rollouts(
    env_spec: EnvSpec, architecture: Architecture, max_steps: int, gamma: float
) -> Rollouts:
    with env_spec.make() as env:
        # Neither a table nor a compiled step can say when an env truncates its own episode.
        if (found := find_mdp(env)) and not _truncates_itself(env, max_steps):
            return TableRollouts(*found, architecture, max_steps, gamma)
        fits_lanes = len(architecture.hidden) == 1 and not architecture.encoding.categories
        step = fits_lanes and gamma == 1 and not altering_layers(env) and _compiled_step(env)
        if step and not _truncates_itself(env, max_steps):
            from rayirl.cameo.rollouts.lanes import LaneRollouts, mismatch

            difference = mismatch(step, env, architecture)
            if not difference:
                return LaneRollouts(step, env, architecture, max_steps)
            if hasattr(env.unwrapped, "compiled_step"):
                raise EnvError(f"the env's compiled_step gave {difference}.")
    return RealRollouts(env_spec, architecture, max_steps, gamma)


def _truncates_itself(env: gymnasium.Env[Any, Any], max_steps: int) -> bool:
    """Whether random play sees an episode truncated before `max_steps`."""
    env.action_space.seed(0)
    env.reset(seed=0)
    length = 0
    for _ in range(WALK_STEPS):
        *_, terminated, truncated, _ = env.step(env.action_space.sample())
        length += 1
        if truncated and not terminated and length < max_steps:
            return True
        if terminated or truncated or length == max_steps:
            env.reset()
            length = 0
    return False


def _compiled_step(env: gymnasium.Env[Any, Any]) -> Any:
    bare = env.unwrapped
    if "compiled_step" in vars(type(bare)) or "compiled_step" in vars(bare):
        offered = getattr(bare, "compiled_step")  # noqa: B009
        if not isinstance(offered, CompiledStep | None):
            raise EnvError("the env's compiled_step must be a CompiledStep(step, state_of).")
        return offered
    if not type(bare).__module__.startswith("gymnasium.envs.classic_control"):
        return None
    from rayirl.cameo.rollouts.classic import STEPS

    return STEPS.get(type(bare)) if _settings(bare) == _settings(type(bare)()) else None


def _settings(bare: Any) -> dict[str, Any]:
    """A probe can miss a setting that shows only in rare states, such as a goal's."""
    values = vars(bare).items()
    return {k: v for k, v in values if isinstance(v, Number | str) or callable(v)} | {
        "render_mode": None
    }
