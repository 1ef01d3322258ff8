"""The fastest kind of rollout that is true to an env."""

from numbers import Number
from typing import Any

import gymnasium

from rayirl.cameo.policy import Architecture
from rayirl.cameo.rollouts.outcomes import Rollouts
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.rollouts.table import TableRollouts
from rayirl.envs.recipe import EnvRecipe
from rayirl.envs.solvable import find_table
from rayirl.envs.wrapping import altering_layers
from rayirl.errors import EnvError


def fastest_rollouts(
    recipe: EnvRecipe, architecture: Architecture, max_steps: int, gamma: float
) -> Rollouts:
    with recipe.make() as env:
        if found := find_table(env):
            return TableRollouts(*found, architecture, max_steps, gamma)
        fits_lanes = len(architecture.hidden) == 1 and not architecture.encoding.categories
        if fits_lanes and gamma == 1 and not altering_layers(env) and (step := _compiled_step(env)):
            from rayirl.cameo.rollouts.lanes import LaneRollouts, mismatch

            difference = mismatch(step, env, architecture)
            if not difference:
                return LaneRollouts(step, env, architecture, max_steps)
            if hasattr(env.unwrapped, "compiled_step"):
                raise EnvError(f"the env's compiled_step gave {difference}.")
    return RealRollouts(recipe, architecture, max_steps, gamma)


def _compiled_step(env: gymnasium.Env[Any, Any]) -> Any:
    bare = env.unwrapped
    if "compiled_step" in vars(type(bare)) or "compiled_step" in vars(bare):
        return getattr(bare, "compiled_step")  # noqa: B009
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
