"""Observations as rows, and actions as the env takes them."""

import numpy as np
import pytest
from gymnasium import spaces
from sample_envs import Riddle

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.errors import InputError


def test_encoding_by_hand():
    encoding = Encoding.of(Riddle.observation_space)
    obs = {"cue": -1, "noise": ([[1, 2], [3, 4]], [0, 1], [1, 2])}
    assert encoding.encode([obs]).tolist() == [[1, 2, 3, 4, 0, 1, 0, 1, 2]]
    assert encoding.categories == (3, 2, 3)
    assert Encoding.parse(encoding.model_dump(mode="json")).model_dump() == encoding.model_dump()


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (spaces.Discrete(3, start=1), 0, "is 0, outside its space of 1 to 3"),
        (spaces.Discrete(3), 0.5, "outside"),
        (spaces.Box(0, 1, (2,)), [0, 1, 2], r"shape \(3,\), not \(2,\)"),
        (spaces.Box(0, 1, (3, 2)), np.zeros((2, 3)), r"shape \(2, 3\), not \(3, 2\)"),
        (spaces.Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 1}, r"observation\['a'\] is missing"),
        (spaces.Text(4), "word", "Text space"),
        (spaces.Discrete(10**7), 0, "the limit is"),
    ],
)
def test_encoding_refuses(space, obs, message):
    with pytest.raises(InputError, match=message):
        Encoding.of(space).encode([obs])


def test_continuous_actions_stay_within_bounds_that_float32_cannot_hold():
    space = spaces.Box(np.array([-0.1, -np.inf]), np.array([0.1, np.inf]), dtype=np.float64)
    (action,) = Actions.of(space).for_env(np.float32([[0.1, -7]]))
    assert action.tolist() == [0.1, -7]
