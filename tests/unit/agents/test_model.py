"""The exported model."""

import numpy as np
import pytest
import torch
from models import untrained

import rayirl
from rayirl.core.catalogue import HEADS


@pytest.mark.parametrize("algorithm", HEADS)
def test_a_batch_of_returns_holds_each_ones(algorithm):
    model, states, actions = untrained(algorithm, range(-1, 1)), [2, 0, 1], np.array([0, -1, 0])
    each = [model.returns(*pair).cvar(0.3) for pair in zip(states, actions, strict=True)]
    torch.testing.assert_close(model.returns_batch(states, actions).cvar(0.3), torch.stack(each))
    every = torch.stack([model.returns(state).mean for state in states])
    torch.testing.assert_close(model.returns_batch(np.array(states)).mean, every)
    for bad, message in [
        (([],), "no observations"),
        ((states, [0]), "one action for each of the 3"),
        ((states, 0), "one action for each"),
        ((states, [0, 0, 1]), "action is 1, outside its space of -1 to 0"),
    ]:
        with pytest.raises(rayirl.InputError, match=message):
            model.returns_batch(*bad)


def test_a_model_of_the_envs_reward_has_no_learnt_one():
    with pytest.raises(rayirl.InputError, match="flow_dqn learns no reward"):
        untrained().reward(0, 0, 1, False)
    assert not hasattr(untrained(), "reward")
