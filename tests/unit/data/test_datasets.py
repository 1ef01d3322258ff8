"""The `dataset` setting: its formats, its compact arrays, its inferred spaces and its errors."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from logs import offline_plan

import rayirl
from rayirl.data import stored_dataset
from rayirl.data.dataset import Dataset, discounted_sums
from rayirl.data.demos import pieces
from rayirl.data.demos.fitting import EnvSpaces, fit_to_env
from rayirl.data.stored_dataset import StoredDataset
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError

pytestmark = pytest.mark.usefixtures("home")
EPISODE = np.arange(24) // 4
OBS = np.c_[np.arange(24) / 2, -np.arange(24)].astype(np.float32)
NEXT_OBS, LAST = OBS + np.float32([0.5, -1]), np.arange(24) % 4 == 3
ACTION, REWARD, TERMINAL = np.arange(24) % 3, np.arange(24) / 4, LAST & (EPISODE % 2 == 0)
D4RL = {"observations": OBS, "actions": ACTION, "rewards": REWARD, "next_observations": NEXT_OBS}
D4RL |= {"terminals": TERMINAL, "timeouts": LAST & ~TERMINAL}


def table(**changes):
    columns = {"episode": EPISODE, "obs": OBS.tolist(), "action": ACTION, "reward": REWARD}
    columns |= {
        "next_obs": NEXT_OBS.tolist(),
        "terminated": TERMINAL,
        "truncated": LAST & ~TERMINAL,
    }
    return pd.DataFrame({k: x for k, x in (columns | changes).items() if x is not None})


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        for name, values in (D4RL | {"infos/qpos": OBS}).items():
            file[name] = values


WRITERS = {
    "log.npz": lambda path: np.savez(path, **D4RL, infos=np.array([{}] * 24)),
    "log.hdf5": write_hdf5,
    "log.jsonl": lambda path: table().to_json(path, orient="records", lines=True),
    "log.jsonl.gz": lambda path: table().to_json(path, orient="records", lines=True),
    "LOG.CSV.GZ": lambda path: path.write_bytes(
        gzip.compress(table().to_csv(sep=";", index=False).encode())
    ),
    "log.parquet": lambda path: table().to_parquet(path),
}


def loaded(setting, folder):
    stored_dataset.read(setting, None, folder).write(folder / "copy")
    return StoredDataset.open(str(folder / "copy")).load(None)


def csv(folder, **changes):
    table(**changes).to_csv(folder / "log.csv", index=False)
    return str(folder / "log.csv")


@pytest.mark.parametrize("piece_rows", [5, 1000])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_transitions(name, piece_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", piece_rows)
    WRITERS[name](tmp_path / name)
    dataset = loaded(name, tmp_path)
    steps = dataset.episodes(np.arange(6), 100)
    expected = Transitions(OBS, ACTION, NEXT_OBS, TERMINAL, REWARD, LAST & ~TERMINAL, EPISODE)
    np.testing.assert_equal(steps.columns(), expected.columns())
    assert len(dataset.observations) == 30 and dataset.actions == Actions(count=3)


def test_episode_starts_and_pickled_members(tmp_path):
    arrays = {"obs": OBS, "actions": ACTION[:, None], "rewards": REWARD}
    starts = np.roll(LAST, 1)
    np.savez(path := tmp_path / "sb.npz", **arrays, episode_starts=starts.astype(object))
    with pytest.raises(InputError, match="'episode_starts' is needed, and is pickled"):
        rayirl.read_demos(path)
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="no episode boundaries"):
        rayirl.read_demos(path)
    np.savez(path, **arrays, episode_starts=starts)
    assert rayirl.read_demos(path).lengths.tolist() == [4] * 6


def test_a_lerobot_folder(tmp_path):
    (
        (tmp_path / "meta/episodes").mkdir(parents=True),
        (tmp_path / "data/chunk-000").mkdir(parents=True),
    )
    (tmp_path / "meta/info.json").write_text(json.dumps({"codebase_version": "v3.0"}))
    pd.DataFrame({"episode_index": range(6)}).to_parquet(
        tmp_path / "meta/episodes/file-000.parquet"
    )
    frames = {"observation.state": OBS.tolist(), "action": OBS.tolist(), "episode_index": EPISODE}
    frames |= {"frame_index": np.arange(24) % 4, "task_index": 0, "next.reward": REWARD}
    pd.DataFrame(frames | {"next.done": LAST}).to_parquet(
        tmp_path / "data/chunk-000/file-000.parquet"
    )
    demos = rayirl.read_demos(tmp_path)
    assert demos.lengths.tolist() == [4] * 6 and demos.reward.tolist() == REWARD.tolist()


def test_a_dropped_step_keeps_its_reward_to_itself(tmp_path):
    dataset = loaded(csv(tmp_path, next_obs=None), tmp_path)
    assert dataset.reward.tolist() == REWARD[~LAST | TERMINAL].tolist()
    assert "last rewards are lost" in str(StoredDataset.open(str(tmp_path / "copy")).notes)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=8), st.integers(1, 40), st.integers(0, 99))
def test_the_compact_arrays_give_back_any_episodes(lengths, limit, seed):
    rng, episode = np.random.default_rng(seed), np.repeat(np.arange(len(lengths)), lengths)
    obs, next_obs = rng.integers(2, size=(2, len(episode), 1)).astype(np.float32)
    is_last, reward = np.diff(episode, append=-1) != 0, rng.random(len(episode), np.float32)
    steps = Transitions(obs, episode, next_obs, is_last & False, reward, is_last)
    parts = [steps[: lengths[0]], steps[lengths[0] :]]
    dataset = Dataset.of(parts, Encoding.of(spaces.Box(0, 1, (1,))), Actions(count=8))
    order = rng.permutation(len(lengths))
    index = np.concatenate([np.flatnonzero(episode == each) for each in order])[:limit]
    found = dataset.episodes(order, limit)
    for name in ("obs", "next_obs", "action", "reward"):
        assert (getattr(found, name) == getattr(steps, name)[index]).all()
    assert found.truncated.tolist() == [*is_last[index][:-1], True]


def test_discounted_sums_start_afresh():
    is_first = np.array([True, False, True, False, False])
    sums = discounted_sums(np.array([1, 2, 0, 4, 8]), is_first, 0.5)
    assert sums.tolist() == [1, 2.5, 0, 4, 10]


def test_an_observation_survives_encoding_and_decoding():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, (2, 2))])
    space = spaces.Dict({"a": inner, "b": spaces.MultiDiscrete([2, 5])}, seed=0)
    observations, encoding = [space.sample() for _ in range(3)], Encoding.of(space)
    np.testing.assert_equal(encoding.decode(encoding.encode(observations)), observations)


def test_a_lone_whole_number_is_an_index_unless_told_otherwise(tmp_path):
    path = csv(tmp_path, obs=np.arange(24) + 2, next_obs=np.arange(24) + 3)
    index = stored_dataset.read(path, None, tmp_path)
    assert index.content.encoding.categories == (27,) and "index of a state" in index.notes[-1]
    quantity = stored_dataset.read({"path": path, "observations": "continuous"}, None, tmp_path)
    assert quantity.content.encoding.numbers == 1 and "index" not in str(quantity.notes)
    wide = csv(tmp_path, obs=np.arange(24) * 100, next_obs=np.arange(1, 25) * 100)
    assert stored_dataset.read(wide, None, tmp_path).content.encoding.numbers == 1


NO_ENDS = {"episode": None, "terminated": None, "truncated": None}
FEW = {"episode": EPISODE // 2, "terminated": False, "truncated": np.arange(24) % 8 == 7}
COLUMNS = {"obs": "obs", "action": "action"}


@pytest.mark.parametrize(
    ("changes", "keys", "message", "way_out"),
    [
        ({"reward": None, "gain": REWARD}, {}, "no rewards", {"columns": {"reward": "gain"}}),
        (
            {"reward": 0, "gain": REWARD},
            {},
            "all its rewards are 0",
            {"columns": {"reward": "gain"}},
        ),
        (
            NO_ENDS | {"run": EPISODE},
            {"columns": COLUMNS},
            "no episode boundaries",
            {"columns": {"episode": "run"}},
        ),
        (FEW, {}, "at least 5, and it has 3", {"params": {"holdout": 0}}),
        ({}, {"stop": {"env_steps": 9}}, "takes no env steps", {"stop": {"updates": 9}}),
        ({}, {"stop": {"env_steps": 9}}, "takes no env steps", {"algorithm": "bc"}),
        ({}, {"env": "CartPole-v1"}, "row 0|row 2|has 2 values", {"env": None}),
        ({}, {"algorithm": "flow_sac"}, "log's actions are discrete", {"algorithm": "dqn"}),
        ({}, {"algorithm": "cameo"}, "cannot learn from a dataset", {"algorithm": "c51"}),
        ({}, {"algorithm": "dist_irl"}, "Add `demos", {"demos": "log.csv"}),
        (
            {},
            {"tune": {"metric": "eval/return_mean"}},
            "needs an env",
            {"tune": {"metric": "ope/cvar"}},
        ),
        ({}, {"resources": {"learners": 2}}, "no use for this", {"resources": {}}),
    ],
)
def test_bad_input_is_refused_and_the_way_out_works(
    changes, keys, message, way_out, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = csv(tmp_path, **changes)

    def plan(columns=None, **keys):
        return offline_plan({"path": path, "columns": columns or {}}, **keys)

    with pytest.raises(InputError, match=message):
        plan(**keys)
    assert plan(**keys | way_out).trials


def test_inverse_rl_needs_no_rewards_unless_they_rank(tmp_path):
    path = csv(tmp_path, reward=None)
    assert offline_plan(path, "dist_irl", demos=path).experiment.tune.metric == "irl/log_likelihood"
    with pytest.raises(InputError, match="no rewards"):
        offline_plan(path, "dist_irl", demos=path, tune={"metric": "ope/value"})


def test_params_of_collection_get_a_note(tmp_path):
    plan = offline_plan(csv(tmp_path), params={"n_step": 3, "warmup_steps": 9}, updates=500)
    assert "no effect: n_step, warmup_steps." in plan.notes[-1]
    assert (plan.trials[0].params["n_step"], plan.trials[0].params["schedule_steps"]) == (1, 500)


def test_a_copy_that_lacks_a_part_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 5)
    loaded(csv(tmp_path), tmp_path)
    (tmp_path / "copy/part-1.parquet").unlink()
    with pytest.raises(InputError, match="have changed"):
        StoredDataset.open(str(tmp_path / "copy")).load(None)


def test_only_rare_observations_may_lie_well_outside_their_space(tmp_path):
    def fit(outliers):
        obs = np.r_[[1.5] * outliers, [0.5] * (100 - outliers)].astype(np.float32)[:, None]
        np.savez(
            tmp_path / "a.npz", obs=obs, next_obs=obs, actions=np.zeros(100, int), done=np.ones(100)
        )
        env = EnvSpaces(spaces.Box(0, 1, (1,)), spaces.Discrete(2), None)
        return fit_to_env(rayirl.read_demos(tmp_path / "a.npz"), env)

    assert len(fit(2)) == 100
    with pytest.raises(InputError, match="outside its space"):
        fit(3)
