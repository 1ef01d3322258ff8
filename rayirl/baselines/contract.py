"""The contract test of a plug-in."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import safetensors.numpy

from rayirl.baselines.params import DEFAULT_SCHEDULE_STEPS, STEPS_PER_CALL
from rayirl.baselines.plug_in import PlugIn
from rayirl.baselines.protocol import check_class, check_params, params_of
from rayirl.envs.checks import checked_spec
from rayirl.envs.masks import MASK, stacked
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import preserving_global_rngs, random_walk
from rayirl.errors import InputError
from rayirl.io.storage import Arrays

OBSERVATIONS = 200


def check_baseline(
    algorithm: type,
    env: str = "CartPole-v1",
    params: Mapping[str, Any] | None = None,
    *,
    env_config: Mapping[str, Any] | None = None,
    action_mask: bool = False,
    env_steps: int = 2_000,
) -> None:
    """Test a class against `Baseline`, and raise an InputError that names the first fault.

    It trains two agents for `env_steps` each, with no Ray. Call it from pytest, or from a script.
    """
    name = getattr(algorithm, "__name__", repr(algorithm))
    check_class(algorithm, name, action_mask)
    schedule = {"schedule_steps": DEFAULT_SCHEDULE_STEPS}
    given = (schedule if "schedule_steps" in params_of(algorithm) else {}) | dict(params or {})
    check_params(algorithm, name, given)
    spec = EnvSpec(id=env, config=dict(env_config or {}), action_mask=action_mask)
    spec = checked_spec(spec.with_statistics())[0]
    inputs = _random_play(spec)

    with ExitStack() as stack:

        def trained(seed: int, steps: int) -> PlugIn:
            agent = stack.enter_context(closing(PlugIn(algorithm, spec, seed, given)))
            while steps > 0:
                steps -= agent.train(min(steps, STEPS_PER_CALL))
            return agent

        agent = trained(0, env_steps)
        state, actions = agent.state(), agent.act(*inputs)
        if not np.array_equal(actions, agent.act(*inputs)):
            raise InputError(
                f"{name}.act gave other actions the second time. Do not explore in it."
            )
        restored = trained(1, 0)
        restored.restore(safetensors.numpy.load(safetensors.numpy.save(state)))
        if key := _first_difference(state, restored.state()):
            raise InputError(f"{name}.restore did not bring back '{key}' of its state.")
        if not np.allclose(actions, restored.act(*inputs), atol=1e-5):
            raise InputError(
                f"{name} acts differently once restored. Put all that act uses in state."
            )
        restored.train(STEPS_PER_CALL)
        if key := _first_difference(state, trained(0, env_steps).state()):
            raise InputError(
                f"two runs of {name} with one seed differ in '{key}'. Use the seed for every "
                "random generator, and for each env's first reset."
            )


def _random_play(spec: EnvSpec) -> tuple[list[Any], np.ndarray | None]:
    """Return the observations that random actions meet, and any masks [B, A]."""
    with spec.make() as env, preserving_global_rngs():
        steps = [each for each in random_walk(env, 0, OBSERVATIONS) if not each.done]
    steps = steps[:OBSERVATIONS]
    return [each.obs for each in steps], stacked([each.info.get(MASK) for each in steps])


def _first_difference(one: Arrays, other: Arrays) -> str | None:
    for key in sorted(one.keys() | other.keys()):
        if not (
            key in one and key in other and np.array_equal(one[key], other[key], equal_nan=True)
        ):
            return key
    return None
