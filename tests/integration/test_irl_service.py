"""Learning from demonstrations and reusing the reward through the service."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from commands import in_process
from loops import LAKE, demonstrate

import rayirl
from rayirl.algorithms import DistIRL, DistIRLConfig
from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import Trajectory, join
from rayirl.envs.spec import EnvSpec
from rayirl.service.sweep import check

pytestmark = pytest.mark.usefixtures("without_tune")
ON_THE_LAKE = {"env": LAKE.id, "env_config": LAKE.config, "evaluation": {"episodes": 5}}
OF_A_POLICY = {"log_likelihood", "state_distance", "normalised_return", "agreement"}
OF_A_REWARD = {"replanned_return", "transferred_return", "rank", "epic", "starc"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("irl")
    write_table(demonstrate(LAKE), folder / "expert.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYIRL_HOME", str(folder))
        yield folder


@pytest.fixture(scope="module")
def learnt(folder, without_tune):
    quick = {"steps_per_update": 100, "hidden": [8]}
    methods = {"dist_irl": {"hidden": [32], "lr": 3e-3, "reward_lr": 3e-3}, "maxent_irl": {}}
    methods |= {"bc": {"steps_per_update": 50}, "gcl": quick}
    keys = {"name": "irl", "algorithm": methods, "demos": folder / "expert.parquet"}
    trials = rayirl.run(
        ON_THE_LAKE | keys | {"params": {"gamma": 0.9}, "stop": {"env_steps": 8000}}
    ).trials
    assert [trial.error for trial in trials] == [None] * 4
    return {trial.algorithm: trial for trial in trials}


def test_every_run_has_its_evidence_and_figures(learnt):
    for name, trial in learnt.items():
        evidence = {key.removeprefix("irl/") for key in trial.metrics if key.startswith("irl/")}
        assert evidence == OF_A_POLICY | (set() if name == "bc" else OF_A_REWARD)
    for name in ("dist_irl", "maxent_irl", "bc"):
        assert learnt[name].metrics["eval/return_mean"] == 1
    figures = Path(learnt["dist_irl"].model).with_name("figures")
    assert {file.stem for file in figures.iterdir()} == {
        "explanation",
        "reward",
        "returns",
        "return_distributions",
    }
    with pytest.raises(rayirl.InputError, match="bc learns no reward"):
        rayirl.load(learnt["bc"].model).reward(0, 0, 0, False)


def test_agents_and_chains_train_on_the_reward_under_another_discount(learnt, folder):
    source = shutil.copytree(learnt["dist_irl"].model, folder / "copy")
    methods = {"flow_dqn": {"hidden": [32], "lr": 3e-3, "warmup_steps": 200}}
    methods["cameo"] = {"success_return": 0}
    keys = {"algorithm": methods, "reward_from": source, "params": {"gamma": 0.8}}
    agent, chains = rayirl.run(
        ON_THE_LAKE | keys | {"name": "reuse", "stop": {"iterations": 8}}
    ).trials
    assert (agent.error, chains.error) == (None, None)
    reward = rayirl.load(source).reward
    shutil.rmtree(source)  # The sweep and its models stand alone.
    predicted = rayirl.load(agent.model).returns(4, 2).mean.item()
    assert predicted == pytest.approx(reward(4, 2, 5, True, gamma=0.8), abs=0.2)
    metrics = agent.metrics  # The env pays 1 for the last step, and else nothing.
    assert metrics["eval/return_mean"] == 1 and 0 < metrics["train/return_mean"] <= 1
    assert metrics["eval/cvar"] == pytest.approx(0.8 ** (metrics["eval/length_mean"] - 1))
    assert metrics["eval/learnt_cvar"] == pytest.approx(metrics["eval/learnt_return"])
    played = in_process("evaluate", agent.model, "--episodes=2", "--json").json
    assert (played["cvar"], played["predicted_cvar"]) == (pytest.approx(metrics["eval/cvar"]), None)

    policies, total = rayirl.load(chains.model), 0
    env = LAKE.make()
    obs, _ = env.reset()
    for step in range(100):
        after, _, terminated, _, _ = env.step(action := policies.act(obs))
        total += 0.8**step * reward(obs, action, after, terminated, gamma=0.8)
        obs = after
        if terminated:
            break
    assert policies.table["return_mean"][0] == pytest.approx(total, abs=1e-4)
    recorded = in_process("demos", "record", chains.model, "--json", "--out", folder / "a.csv").json
    assert recorded["episodes"] == 10


def test_cloning_continuous_actions_with_no_env(folder):
    obs = np.random.default_rng(0).uniform(-1, 1, (20, 51, 3)).astype("f4")
    episodes = (Trajectory({"": x}, 2 * x[:-1, :1] - x[:-1, 2:], None, False) for x in obs)
    write_table(join("a rule", episodes, ends_known=True), folder / "rule.csv")
    keys = {"algorithm": "bc", "demos": folder / "rule.csv", "stop": {"env_steps": 3000}}
    result = rayirl.run(keys | {"name": "clone"})
    assert (result.metric, result.best.env) == ("irl/log_likelihood", None)
    model = rayirl.load("clone")
    assert model.act([0.5, 0.3, -0.2]) == pytest.approx([1.2], abs=0.1)
    env = gymnasium.make("Pendulum-v1")
    model.check_spaces(env.observation_space, env.action_space)


@pytest.mark.parametrize("env_spec", [LAKE, EnvSpec(id="CartPole-v1")])
def test_a_normalised_return_needs_a_table_or_demonstrated_rewards(folder, env_spec):
    keys = {"env": env_spec.id, "env_config": env_spec.config, "stop": {"iterations": 1}}
    keys |= {"algorithm": "bc", "tune": {"metric": "irl/normalised_return"}}
    write_table(demos := demonstrate(env_spec), folder / "paid.csv")
    write_table(replace(demos, reward=None), folder / "unpaid.csv")
    assert check(keys | {"demos": folder / "paid.csv"}).trials
    refused = pytest.raises(rayirl.InputError, match="needs rewards in the demonstrations")
    with nullcontext() if env_spec is LAKE else refused:
        check(keys | {"demos": folder / "unpaid.csv"})


def test_in_plain_rllib(folder, tmp_path):
    config = DistIRLConfig().environment(LAKE.id, env_config=LAKE.config).debugging(seed=0)
    config.training(demos=folder / "expert.parquet", hidden=[8], steps_per_update=10)
    algo = config.build_algo()
    try:
        algo.train()
        algo.save_to_path(tmp_path)
        algo.train()
        unbroken = algo.get_model().stored()
    finally:
        algo.stop()
    restored = DistIRL.from_checkpoint(tmp_path)
    try:
        restored.train()
        np.testing.assert_equal(restored.get_model().stored(), unbroken)
    finally:
        restored.stop()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"demos": None}, "learns from demonstrations"),
        ({"algorithm": "flow_dqn"}, "flow_dqn takes none"),
        ({"env": "CartPole-v1", "env_config": {}}, "expert.parquet, episode 0, row 0"),
        ({"env": "CartPole-v1", "env_config": {}, "algorithm": "maxent_irl"}, "transition table"),
        ({"reward_from": "bc"}, "no learnt reward"),
        ({"reward_from": "dist_irl", "env": "FrozenLake8x8-v1"}, "other observations"),
    ],
)
def test_bad_input_starts_no_trial(learnt, folder, keys, message):
    if "reward_from" in keys:
        keys = keys | {"reward_from": learnt[keys["reward_from"]].model}
    base = {"algorithm": "dist_irl", "demos": folder / "expert.parquet", "stop": {"iterations": 1}}
    with pytest.raises(rayirl.InputError, match=message):
        check(ON_THE_LAKE | base | keys)
