import pytest
from loops import q_loop, train

from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.exact import ExactSolution


@pytest.mark.parametrize("planning_updates", [3, 15])
def test_simulated_steps_keep_the_distribution_of_returns(planning_updates):
    params = {"gamma": 0.9, "steps_per_update": planning_updates + 1, "schedule_steps": 5_000}
    model = train(q_loop("rayirl/Modes-v0", planning_updates=planning_updates, **params))
    exact = ExactSolution.of(EnvSpec(id="rayirl/Modes-v0"), 0.9).compare(model)
    assert exact.metrics()["truth/w1"] < 0.25
