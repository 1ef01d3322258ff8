"""The user's own metrics, from `info`."""

import math

import pytest

from rayirl.envs.episodes import Evaluator, episode_metrics
from rayirl.envs.info import InfoLog, info_means, notes_on_info
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError
from rayirl.service.experiments.source import Source
from rayirl.service.running.plan import make_plan

ERRAND = "users_envs:Errand"


def evaluate(info):
    """Play one episode that never spends, and one that spends on its last three steps."""
    evaluator = Evaluator(EnvSpec(id=ERRAND), 1, info=info)
    episodes = evaluator.play(lambda obs: [0], [0]) + evaluator.play(lambda obs: [obs[0] > 0], [0])
    metrics = {k.removeprefix("eval/info/"): v for k, v in episode_metrics(episodes).items()}
    return metrics, evaluator.notes(episodes)


def plan(**keys):
    given = {"env": ERRAND, "algorithm": "dqn", "stop": {"env_steps": 1000}}
    return make_plan(Source.of(given | keys, ()))


@pytest.mark.parametrize(
    ("reduction", "cost"), [("sum", 3), ("mean", 0.75), ("last", 1), ("max", 1), ("min", 0)]
)
def test_reductions_by_hand(reduction, cost):
    metrics, notes = evaluate({"cost": reduction})
    assert (metrics["cost"], metrics["is_success"], notes) == (cost, 0.5, [])


def test_summing_a_running_total_gets_a_note_whose_advice_works():
    assert "{info: {spent: last}}" in evaluate({"spent": "sum"})[1][0]
    metrics, notes = evaluate({"spent": "last"})
    assert (metrics["spent"], notes) == (3, [])


def test_a_mean_of_no_episode_is_nan_and_gets_a_note():
    """A missing metric would leave an earlier evaluation's value as the trial's score."""
    logs = [InfoLog({"wait": "mean"}) for _ in range(2)]
    assert math.isnan(info_means(logs)["wait"])
    logs[0].add({"wait": 3})
    assert info_means(logs) == {"wait": 3}
    assert "Some episodes had no info['wait']" in next(notes_on_info(logs))


def test_a_key_that_never_appears_is_noted_by_check_and_fails_the_evaluation():
    (note,) = plan(evaluation={"info": ["fuel"]}).notes
    assert "no 'fuel' in 1,000 random steps" in note
    with pytest.raises(EnvError, match="never had the key 'fuel'"):
        evaluate({"fuel": "sum"})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"evaluation": {"info": ["costs"]}}, "Did you mean 'cost'"),
        ({"evaluation": {"info": ["place"]}}, "is 'home', and a metric needs one finite number"),
        ({"evaluation": {"info": ["../cost"]}}, "MLflow takes only"),
        ({"evaluation": {"info": {"cost": "total"}}}, "'sum', 'mean', 'last'"),
        ({"tune": {"metric": "eval/info/cost"}}, "tune.mode: say whether"),
    ],
)
def test_bad_settings(keys, message):
    with pytest.raises(InputError, match=message):
        plan(**keys)


def test_the_key_that_ranks_a_sweep_is_recorded():
    (trial,) = plan(tune={"metric": "eval/info/cost", "mode": "min"}).trials
    assert trial.evaluation.info == {"cost": "sum"}
    assert plan(tune={"metric": "eval/info/is_success"}).experiment.tune.mode == "max"
