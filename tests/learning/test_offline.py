"""From logs alone: a better policy than the logged one, its risk, and a reward."""

from dataclasses import replace

import numpy as np
import pytest
from box_envs import aim
from logs import Rule, always, by_table, offline_plan, trained, write_log
from loops import LAKE, SEED

import rayirl
from rayirl.data.demos.source import DatasetSource
from rayirl.data.demos.table_files import write_table
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.logged import evaluate_on_log

pytestmark = pytest.mark.usefixtures("home")
QUICK = {"gamma": 0.9, "hidden": [32, 32], "evaluation_updates": 1_500, "lr": 3e-3}
TABLE = find_mdp(LAKE.make())[0]


def outcome_of(path, algorithm, folder, updates=1_000, **keys):
    keys |= {"params": QUICK, "seeds": [SEED], "evaluation": {"every": 10**6}}
    return trained(offline_plan(path, algorithm, updates, **keys), folder)


def with_rewards(path, function):
    demos = rayirl.read_demos(path)
    write_table(replace(demos, reward=function(demos.reward)), path)
    return str(path)


@pytest.mark.parametrize(("algorithm", "scale"), [("flow_dqn", 1e-3), ("dqn", 1e3), ("qr_dqn", 1)])
def test_random_play_teaches_the_shortest_path_at_any_scale(algorithm, scale, tmp_path):
    write_log(always(LAKE, 0), 3_000, path := tmp_path / "log.parquet", SEED, epsilon=1)
    outcome = outcome_of(with_rewards(path, lambda reward: scale * reward), algorithm, tmp_path)
    policy = np.array(outcome.model.act_batch(range(16)))
    assert TABLE.start_value(0.9, policy) == pytest.approx(0.9**5)
    assert outcome.metrics["ope/value"] == pytest.approx(scale * 0.9**5, rel=0.01)
    assert outcome.model.returns(0, policy[0]).mean.item() == pytest.approx(
        scale * 0.9**5, rel=0.15
    )


def test_an_actor_improves_on_a_noisy_log_and_stays_near_it(tmp_path):
    """The best action is 30, and the log's lie around 24."""
    logger = Rule(aim(low=10, high=50), lambda obs: 4 + 40 * obs[:, :1])
    path = write_log(logger, 1_500, tmp_path / "log.parquet", SEED, std=0.3)
    outcome = outcome_of(path, "flow_sac", tmp_path)
    assert 25 < outcome.model.act([0.5, 1]).item() < 33
    assert outcome.metrics["ope/value"] > outcome.metrics["ope/logged_value"]


def test_the_cvar_of_a_rare_loss(tmp_path):
    """It loses 100 in 2% of the episodes, and otherwise earns 4: a CVaR at 0.05 near -37."""
    env = EnvSpec(id="rayirl/Plant-v0", config={"steps": 1, "chance": 0.02})
    path = write_log(risky := always(env, 1), 10_000, tmp_path / "log.parquet", SEED, epsilon=1)
    logged = rayirl.read_demos(path)
    truth = np.sort(rewards := logged.reward[logged.action == 1])[: len(rewards) // 20].mean()
    found = evaluate_on_log(risky, DatasetSource.of(path), None, 1_500, SEED)
    assert found.evaluation.metrics(0.05)["ope/cvar"] == pytest.approx(truth, rel=0.25)


def test_a_reward_from_a_few_expert_episodes_among_unlabelled_ones(tmp_path):
    expert = by_table(LAKE, TABLE.q_values(0.9).argmax(1))
    demos = write_log(expert, 3, tmp_path / "demos.parquet")
    write_log(expert, 500, path := tmp_path / "log.parquet", SEED, epsilon=0.8)
    outcome = outcome_of(with_rewards(path, lambda _: None), "dist_irl", tmp_path, demos=demos)
    model = outcome.model
    assert model.reward(14, 2, 15, True) > 0 > model.reward(4, 2, 5, True)
    assert TABLE.start_value(0.9, np.array(model.act_batch(range(16)))) == pytest.approx(0.9**5)
    assert set(outcome.figures) == {"reward"} and "ope/value" not in outcome.metrics
