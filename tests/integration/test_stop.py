"""`stop.updates`, for each kind of algorithm that makes updates."""

import pytest
from paths import STORED

import rayirl

pytestmark = pytest.mark.usefixtures("without_tune", "home")
SMALL = {"name": "a", "stop": {"updates": 25}, "evaluation": {"episodes": 1}}
DEMOS = {"env": "FrozenLake-v1", "demos": str(STORED / "demos-1.parquet")}
Q = {"hidden": [4], "warmup_steps": 100}


@pytest.mark.parametrize(
    ("keys", "schedules"),
    [
        ({"algorithm": "dqn", "env": "CartPole-v1", "params": Q}, (200, 340)),
        ({"algorithm": "gail", "params": Q} | DEMOS, (200, 340)),
        ({"algorithm": "bc"} | DEMOS, (100, 240)),
        ({"algorithm": "c2m", "params": {"sets": 2}}, (25, 60)),
    ],
    ids=["dqn", "gail", "bc", "c2m"],
)
def test_a_trial_makes_exactly_so_many_updates_and_can_be_resumed_to_more(keys, schedules):
    (first,) = rayirl.run(SMALL | keys, quiet=True).trials
    (second,) = rayirl.resume("a", ["stop.updates=60"], quiet=True).trials
    assert [(t.status, t.metrics["updates"]) for t in (first, second)] == [
        ("finished", 25),
        ("finished", 60),
    ]
    assert (first.params["schedule_steps"], second.params["schedule_steps"]) == schedules
    assert second.resumed_from == first.metrics["env_steps"]


def test_a_long_warm_up_is_waited_for():
    params = Q | {"warmup_steps": 1_500, "schedule_steps": 50}
    result = rayirl.run(
        SMALL | {"algorithm": "dqn", "env": "CartPole-v1", "params": params}, quiet=True
    )
    assert result.best.metrics["updates"] == 25


def test_a_trial_that_can_make_no_update_fails_and_names_the_way_out():
    keys = SMALL | {"algorithm": "dqn", "env": "rayirl/Modes-v0", "env_config": {"reward_scale": 0}}
    (trial,) = rayirl.run(keys | {"params": Q}, quiet=True).trials
    assert trial.status == "failed" and "exploration to curiosity" in trial.error
    curious = {"params": Q | {"exploration": "curiosity"}}
    assert rayirl.run(keys | curious, overwrite=True, quiet=True).best.metrics["updates"] == 25
