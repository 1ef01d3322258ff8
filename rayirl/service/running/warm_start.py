"""What a trial must share with the model that it starts from."""

import json
from collections.abc import Sized
from typing import Any

import numpy as np

from rayirl.core.model import Player
from rayirl.core.params import AlgorithmParams, Env
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError, Key

KEY = ("init_from",)
BOUNDS_TOLERANCE = 0.05


def shared_params(model: Player, kind: type[AlgorithmParams]) -> dict[str, Any]:
    """Return the model's values of the params that shape the network, to serve as defaults."""
    return model.params.model_dump(include=set(kind.network_params), mode="json")


def check(model: Player, params: AlgorithmParams, env: Env | None) -> None:
    """Raise an InputError unless the model's weights fit the network that `params` describe."""
    if not params.can_start_from(model.params):
        name = model.params.algorithm
        raise InputError(
            f"{params.algorithm} cannot start from a {name} model, which has another kind of "
            f"network. Use {name}, or name a {params.algorithm} model.",
            KEY,
        )
    given = params.model_dump(mode="json")
    for name, value in sorted(shared_params(model, type(params)).items()):
        if given[name] != value:
            raise InputError(
                f"the model of init_from has {json.dumps(value)} here, and a warm start keeps its "
                "network. Leave this param out.",
                ("params", name),
            )
    if env and not model.fits(Encoding.of(env.observation_space), Actions.of(env.action_space)):
        raise InputError(
            f"the model was trained on other spaces than this env's {env.observation_space} and "
            f"{env.action_space}. Use the same wrappers, and settings that keep the spaces.",
            KEY,
        )
    if (
        env
        and model.has_inferred_spaces
        and model.can("predict_returns")
        and not _shares_spaces(model, env)
    ):
        raise InputError(
            "the model's spaces were inferred from its log, and differ from these. Train it again "
            "with `env:` beside `dataset:`.",
            KEY,
        )
    if isinstance(model, Sized) and not len(model):
        raise InputError("the policy set is empty, so there is nothing to start from.", KEY)


def _shares_spaces(model: Player, env: Env) -> bool:
    """Return whether the spaces are equal, but for bounds that the logged actions came near."""
    own, actions = model.actions, Actions.of(env.action_space)
    if (model.encoding, own.values) != (Encoding.of(env.observation_space), actions.values):
        return False
    return bool(
        (
            np.abs(own.limits - actions.limits) <= BOUNDS_TOLERANCE * np.ptp(actions.limits, axis=0)
        ).all()
    )


def notes_on_changes(cold: AlgorithmParams, warm: AlgorithmParams) -> list[str]:
    """Return a note that lists the params in which the model overrides the defaults."""
    before, after = (each.model_dump(mode="json") for each in (cold, warm))
    changed = [f"{key} is {json.dumps(x)[:60]}" for key, x in after.items() if x != before[key]]
    return [f"From the model of init_from, {' and '.join(changed)}."] if changed else []


def with_model_statistics(env_spec: EnvSpec, model: Player, key: Key = KEY) -> EnvSpec:
    """Return the env with the statistics of the model's Normalize wrappers, which it expects."""
    own = model.env.statistics if model.env else env_spec.statistics
    shapes = [[np.shape(each.mean) for each in side] for side in (own, env_spec.statistics)]
    if shapes[0] != shapes[1]:
        raise InputError("the model was trained under other Normalize wrappers. Use the same.", key)
    return env_spec.model_copy(update={"statistics": own})
