"""Learning from images whose values are not the bytes that their space declares."""

import pytest
from env_plans import mean_return
from loops import q_loop, train

from rayirl.envs.spec import EnvSpec


@pytest.mark.parametrize(
    "config",
    [{"lit": 0.6}, {"lit": 256}, {"lit": 0.6, "high": 1}, {"lit": 0.6, "high": 1, "dtype": "bool"}],
)
def test_images_that_are_not_bytes_are_learnt(config):
    loop = q_loop("odd_envs:Picture", config, algorithm="dqn", schedule_steps=640)
    assert mean_return(train(loop), EnvSpec(id="odd_envs:Picture", config=config)) == 1
