"""Reading, validating and expanding experiment files."""

import time

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paths import ROOT
from strategies import VALUES

from rayirl import InputError
from rayirl.service.sweep import check

GOOD = "env: CartPole-v1\nalgorithm: flow_dqn\nstop: {env_steps: 1000}\n"


@pytest.fixture
def plan(tmp_path, home):
    def plan(text, *overrides):
        path = tmp_path / "try.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return check(path, overrides)

    return plan


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tune_configs").glob("*.yaml")), ids=lambda p: p.name
)
def test_the_examples_are_valid(path, home):
    assert check(path).experiment.name == path.stem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(plan, encoding):
    text = GOOD.replace("1000", "5e4") + "params:\n  lr: 1e-3  # é\nevaluation:\n\n"
    (trial,) = plan(text.replace("\n", "\r\n").encode(encoding)).trials
    assert (trial.stop.env_steps, trial.params["lr"]) == (50_000, 0.001)
    assert trial.params["schedule_steps"] == 50_000


def test_an_exponent_can_give_a_time_limit(plan):
    (trial,) = plan(GOOD + "env_config: {max_episode_steps: 5e2}", "name=007").trials
    assert trial.env.make().spec.max_episode_steps == 500


def test_a_module_with_a_taken_name(plan, tmp_path):
    (tmp_path / "queue.py").write_text("class Line: pass")
    with pytest.raises(InputError, match="Rename"):
        plan(GOOD.replace("CartPole-v1", "queue:Line"))


def test_an_env_that_only_this_process_registered(plan, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", "sample_envs:Constant"))
    with pytest.raises(InputError, match="only this process knows"):
        plan(GOOD.replace("CartPole-v1", "Mine-v0"))


def test_every_seed_gets_the_same_samples(plan):
    trials = plan(
        GOOD + "params: {lr: {loguniform: [1e-4, 1e-2]}, hidden: {grid: [[8], [8, 8]]}}\n"
        "seeds: [3, 4]\ntune: {num_samples: 3}"
    ).trials
    rates = [[t.params["lr"] for t in trials if t.seed == seed] for seed in (3, 4)]
    assert rates[0] == rates[1]
    assert len(set(rates[0])) == 3
    assert all(1e-4 <= rate <= 1e-2 for rate in rates[0])
    assert (len({t.id for t in trials}), len({t.config_id for t in trials})) == (12, 6)


def test_ids_stay_the_same_when_a_sweep_is_extended(plan):
    text = GOOD + "params: {lr: {uniform: [0.001, 0.01]}}"
    longer = plan(text, "stop.env_steps=9000", "seeds=[0, 1]", "tune.num_samples=3")
    assert {t.id for t in plan(text).trials} < {t.id for t in longer.trials}


def test_grids_over_envs_and_their_configs(plan):
    trials = plan(
        "env: {grid: [FrozenLake-v1, rayirl/ShapedLake-v0]}\nalgorithm: [flow_dqn]\n"
        "env_config: {is_slippery: {grid: [true, false]}}\nstop: {iterations: 2}"
    ).trials
    assert len({(t.env.id, t.env.config["is_slippery"]) for t in trials}) == 4
    assert len({t.config_id for t in trials}) == 2


def test_own_params_override_shared_ones_and_set_overrides_both(plan):
    text = GOOD.replace("flow_dqn", "{flow_dqn: {lr: 0.1}}") + "params: {lr: 0.2}"
    assert plan(text).trials[0].params["lr"] == 0.1
    assert plan(text, "params.lr=3e-1").trials[0].params["lr"] == 0.3


def test_equal_samples_run_once(plan):
    made = plan(GOOD + "params: {components: {randint: [1, 3]}}\ntune: {num_samples: 5}")
    assert sorted(t.params["components"] for t in made.trials) == [1, 2]
    assert "Only 2" in made.notes[0]


def test_storage_starts_at_the_files_folder(plan, tmp_path):
    assert plan(GOOD + "storage: out").folder == tmp_path / "out" / "try"


@pytest.mark.parametrize("algorithm", ["cameo", "[flow_dqn, cameo]"])
def test_cameo_refuses_a_stop_in_updates(plan, algorithm):
    text = GOOD.replace("flow_dqn", algorithm).replace("env_steps", "updates")
    with pytest.raises(
        InputError, match=r"line 3: stop\.updates: cameo counts no gradient updates"
    ):
        plan(text)


DQN = GOOD.replace("env_steps: 1000", "updates: 100")
DQN += "params: {warmup_steps: 300, steps_per_update: 2.5}"
BC = f"algorithm: bc\ndemos: {ROOT}/tune_configs/lake_demos.csv\nenv: FrozenLake-v1\n"
BC += "params: {steps_per_update: 3}\nstop: {updates: 100}"


@pytest.mark.parametrize(
    ("text", "overrides", "schedule_steps"),
    [
        pytest.param(DQN, [], 300 + 250, id="flow_dqn"),
        pytest.param(BC, [], 300, id="bc"),
        pytest.param("algorithm: c2m\nstop: {updates: 100}", [], 100, id="c2m"),
        pytest.param(DQN, ["stop.env_steps=400"], 400, id="fewer env steps"),
        pytest.param(DQN, ["stop.env_steps=9000"], 550, id="more env steps"),
        pytest.param(DQN, ["params.schedule_steps=77"], 77, id="set by the user"),
    ],
)
def test_the_schedule_follows_a_stop_in_updates(plan, text, overrides, schedule_steps):
    (trial,) = plan(text, *overrides).trials
    assert (trial.stop.updates, trial.params["schedule_steps"]) == (100, schedule_steps)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 9))
REFUSED = [
    ("", "try.yaml: the file is empty"),
    ("# only a comment\n", "the file is empty"),
    ("- a\n- b", "is a mapping"),
    (GOOD + "seed: [1]", "line 4: seed: unknown key. Did you mean 'seeds'"),
    (GOOD.replace("env:", "Env:"), "line 1: Env: unknown key. Did you mean 'env'"),
    (GOOD + "params:\n  lr: 0.1\n  gama: 0.9", "line 6: params.gama: unknown key.*'gamma'"),
    (GOOD + "params: {learning_rate: 0.1}", "params.learning_rate: unknown key.* mean 'lr'"),
    (GOOD + "params: {zeta_xi: 0.1}", "params.zeta_xi: unknown key. Choose from: lr,"),
    (GOOD + "params: {lr: [0.1, 0.2]}", r"line 4: params.lr: .* To try each, write \{grid"),
    (GOOD + "lr: 0.1", "line 4: lr: this belongs under params, as params.lr"),
    (GOOD + "tune: {num_samples:2}", "line 4: tune.num_samples:2: put a space after the colon"),
    (GOOD + "tune: {num_sample: 2}", "line 4: tune.num_sample: unknown key.*'num_samples'"),
    (GOOD + "tune: {metric: eval/return}", "line 4: tune.metric: .*'eval/return_"),
    (GOOD.replace("CartPole", "CartPol"), "line 1: env: .*Did you mean 'CartPole-v1'"),
    (GOOD.replace("CartPole-v1", "nowhere:Env"), "line 1: env: .*put nowhere.py in"),
    (GOOD.replace("flow_dqn", "flowdqn"), "line 2: algorithm: .*Did you mean 'flow_dqn'"),
    (GOOD.replace("flow_dqn", "\n  flow_dqn:\n    layers: 0"), "line 4: algorithm.flow_dqn.layers"),
    (GOOD + "env: Acrobot-v1", "line 4: env: repeats the key on line 1"),
    (GOOD + "params: {gamma: 1.5}", "line 4: params.gamma: .*or equal to 1; got 1.5"),
    (GOOD + "params: {gamma: {uniform: [0.5, 1.001]}}", "line 4: params.gamma"),
    (GOOD + "params: {lr: {loguniform: [0, 1]}}", "line 4: params.lr: .*above 0"),
    (GOOD + "params: {lr: {loguniforn: [0.1, 1]}}", "Did you mean 'loguniform'"),
    (GOOD + "params: {lr: {grid: []}}", "at least one value"),
    (GOOD + "params: {batch_size: true}", "should be a number"),
    (GOOD + "params: {lr: .nan}", "not a number"),
    (GOOD.replace("CartPole", "Pendulum"), "line 1: env: .*continuous"),
    (GOOD + "tune: {metric: truth/w1}", "line 4: tune.metric: .*transition table"),
    (
        GOOD.replace("CartPole", "FrozenLake") + "tune: {metric: truth/w1}\nparams: {gamma: 1}",
        "converge",
    ),
    (GOOD + "env_config: {a: {gird: [1, 2]}}", "line 4: env_config.a: .*Did you mean 'grid'"),
    (GOOD + "env_config: {a: {grid_search: [1]}}", "Did you mean 'grid'"),
    (GOOD + "evaluation: {env_config: {a: {grid: [1]}}}", "cannot be swept"),
    (GOOD.replace("1000", "50,000"), "line 3: stop: .*without commas"),
    (GOOD.replace("CartPole-v1", "mine.py:Env"), "without .py"),
    (GOOD + "name: 1.10", "in quotes"),
    (GOOD + "seeds: []", "line 4: seeds: list at least one seed"),
    (GOOD + "seeds: [1, 1]", "twice"),
    (GOOD + "seeds:\n  - 1\n  - -1", "line 6: seeds.1"),
    (GOOD.replace("{env_steps: 1000}", "{}"), "line 3: stop: give env_steps"),
    ("env: CartPole-v1\nalgorithm: flow_dqn", "stop: this key is required"),
    (GOOD + "name: ../up", "line 4: name: .*cannot name a folder"),
    (GOOD + "resources: {cpus: 4096}", "line 4: resources.cpus: a trial needs 4096 CPUs"),
    (GOOD + "resources: {gpus: 64}", "line 4: resources.gpus: a learner uses one GPU at most"),
    (GOOD + "env_config: {nope: 1}", "line 4: env_config: .*nope"),
    (GOOD + "env_config: {sutton_barto_reward: no}", "line 4: .*write false"),
    (GOOD + "env_config: {a: {1: 2}}", "keys must be text"),
    (GOOD + "evaluation: {env_config: {nope: 1}}", "line 4: evaluation.env_config"),
    (GOOD + "wrappers: ['gymnasium.wrappers:TimeLimt']", "line 4: wrappers.0: .*'TimeLimit'"),
    (GOOD + "params:\n\tlr: 1", "line 5: .*not tabs"),
    (GOOD + "params: !!python/object/apply:os.getcwd []", "not valid YAML"),
    (GOOD.encode() + b"# caf\xe9", "Save it as UTF-8"),
    (GOOD + "#" * 300_000, "over 256 KB"),
    (GOOD + "params: " + "[" * 50_000, "nested deeper"),
    (GOOD + "params: &a [*a]", "nested deeper"),
    (BOMB, "at most 100,000 values"),
    (
        GOOD + f"params:\n  target_every: &n {{grid: {list(range(1, 999))}}}\n  buffer_size: *n",
        "line 5: params.target_every: this makes 996,004 trials",
    ),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_input_is_refused_at_once(plan, home, text, message):
    began = time.process_time()
    with pytest.raises(InputError, match=message):
        plan(text)
    assert time.process_time() - began < 5
    assert not home.exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.lr", "KEY=VALUE"),
        ("params.lr=-1", "^--set: params.lr"),
        ("env.a=1", "set it whole"),
    ],
)
def test_bad_overrides(plan, override, message):
    with pytest.raises(InputError, match=message):
        plan(GOOD + "params: {lr: 0.1}", override)


KEYS = "name env env_config wrappers algorithm params seeds stop evaluation tune resources storage"
KEYS += " runtime demos reward_from"


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS.split()), VALUES)
def test_any_value_gives_a_plan_or_our_own_error(home, key, value):
    experiment = {"env": "CartPole-v1", "algorithm": "flow_dqn", "stop": {"iterations": 1}}
    try:
        assert check(experiment | {key: value}).trials
    except InputError as error:
        assert str(error)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "pole.yaml").write_text(GOOD)
    with pytest.raises(InputError, match=r"Did you mean 'pole\.yaml'"):
        check(tmp_path / "pole")


@pytest.mark.parametrize("opening", ["[", "[{a: "])
def test_open_brackets_are_not_scanned_past_the_limit(plan, opening):
    """A later fault would be found first by a scanner that reads ahead."""
    with pytest.raises(InputError, match="nested deeper"):
        plan(GOOD + "params: " + opening * 30 + "@")
