"""Every format gives the same transitions, and bad files are refused with their location."""

import json
import pickle

import gymnasium
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import ROOT
from sample_demos import ACTS, CARTPOLE, DEMOS, EPISODES, LIMIT, OBS, as_imitation_npz, played
from sample_envs import Riddle

from rayirl import InputError, read_demos
from rayirl.data.demos.fitting import EnvSpaces, encode, fit_to_env
from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import Trajectory, join
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec

DATA = ROOT.parent / "shared" / "data"
FACTS = EnvSpaces.of(CARTPOLE.make())
LOG = "run,temp,flow,valve\na,20.5,1,0\na,21.5,2,1\na,22.5,3,1\nb,30.5,4,0\nb,31.5,5,1\n"
COLUMNS = {"obs": ["temp", "flow"], "action": "valve", "episode": "run"}


def as_table(suffix):
    def write(folder):
        write_table(DEMOS, folder / f"demos.{suffix}")
        return folder / f"demos.{suffix}"

    return write


def as_minari(data_format):
    def write(folder):
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        buffers = []
        for episode, obs, acts in zip(EPISODES, OBS, ACTS, strict=True):
            last = np.arange(len(acts)) == len(acts) - 1
            ends = {"terminations": last & episode.terminated}
            ends["truncations"] = last & ~ends["terminations"]
            buffers.append(
                EpisodeBuffer(observations=obs, actions=acts, rewards=episode.rewards, **ends)
            )
        storage = MinariStorage.new(folder / "data", *FACTS[:2], data_format=data_format)
        storage.update_episodes(buffers)
        return folder

    return write


def as_imitation_folder(folder):
    rows = {"obs": [x.tolist() for x in OBS], "acts": ACTS, "terminal": [True] * len(OBS)}
    table = pa.table(rows | {"rews": [each.rewards for each in EPISODES]})
    with pa.ipc.new_stream(str(folder / "data-0.arrow"), table.schema) as stream:
        stream.write_table(table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
    return folder


def as_rllib(folder, starts=None):
    table = pq.read_table(as_table("parquet")(folder / "own")).replace_schema_metadata()
    names = ["eps_id", "obs", "actions", "new_obs", "terminateds", "truncateds", "rewards"]
    (folder / "run").mkdir()
    for index, start in enumerate(starts or range(0, len(DEMOS), 50)):
        pq.write_table(
            table.rename_columns(names).slice(start, 50), folder / f"run/{index}.parquet"
        )
    return folder / "run"


def as_spreadsheet(folder):
    frame = pd.read_csv(as_table("csv")(folder), dtype=str).rename(columns=str.upper)
    lines = frame.to_csv(sep=";", index=False).upper().replace(".", ",").splitlines()
    rows = ["Our expert;;", "", *lines[:5], ";;;", *lines[5:], ""]
    (folder / "sheet.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    return folder / "sheet.csv"


FORMATS = {
    "parquet": as_table("parquet"),
    "csv": as_table("csv"),
    "spreadsheet": as_spreadsheet,
    **{f"minari {kind}": as_minari(kind) for kind in ("hdf5", "arrow")},
    "imitation npz": as_imitation_npz,
    "imitation folder": as_imitation_folder,
    "rllib": as_rllib,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_transitions(name, tmp_path):
    demos = fit_to_env(read_demos(FORMATS[name](tmp_path)), FACTS)
    assert 0 < DEMOS.terminated.sum() < len(EPISODES)
    found, wanted = demos.columns(), DEMOS.columns()
    if name.startswith("imitation"):  # With one flag, an end at the limit counts as a time-out.
        wanted["truncated"] = np.isin(range(len(DEMOS)), DEMOS.last_steps[DEMOS.lengths == LIMIT])
        wanted["terminated"] = DEMOS.terminated & ~wanted["truncated"]
    assert found.keys() == wanted.keys()
    for key, values in wanted.items():
        np.testing.assert_array_equal(found[key].astype(values.dtype), values)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_nested_observations_are_encoded_as_the_envs_are(suffix, tmp_path):
    episodes, demos = played(EnvSpec(id="sample_envs:Riddle"))
    write_table(demos, tmp_path / f"riddle.{suffix}")
    encoding = Encoding.of(Riddle.observation_space)
    steps = encode(
        read_demos(tmp_path / f"riddle.{suffix}"), encoding, Actions.of(Riddle.action_space)
    )
    np.testing.assert_array_equal(steps.obs, encoding.encode([each.first_obs for each in episodes]))
    assert steps.action.tolist() == [each.trace[0][1] + 1 for each in episodes]


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1), st.booleans())
def test_a_table_keeps_any_episodes(tmp_path_factory, ends, as_csv):
    path = tmp_path_factory.mktemp("any") / ("demos.csv" if as_csv else "demos.parquet")
    episodes = [Trajectory({"": np.zeros(n + 1)}, np.ones(n, int), None, end) for n, end in ends]
    write_table(join("made", episodes, ends_known=True), path)
    demos = read_demos(path)
    assert list(zip(demos.lengths, demos.terminated[demos.last_steps], strict=True)) == ends


@pytest.mark.parametrize(
    ("path", "episodes", "steps", "mean"),
    [
        ("imitation/cartpole_0_final.npz", 57, 26_964, 473.05),
        ("imitation/pendulum_0_final.npz", 56, 11_200, -189.40),
        ("rllib/cartpole-v1_large", 21, 4_137, 197.0),
    ],
)
def test_files_that_other_tools_wrote(path, episodes, steps, mean):
    if not (DATA / path).exists():
        pytest.skip("the public sample is not beside this checkout")
    demos = read_demos(DATA / path)
    assert (demos.summary()["episodes"], len(demos)) == (episodes, steps)
    assert demos.summary()["return_mean"] == pytest.approx(mean, abs=0.01)
    if "cartpole_0" in path:
        assert fit_to_env(demos, EnvSpaces.of(gymnasium.make("CartPole-v1"))).truncated.sum() == 15


def test_own_logs_in_several_files(tmp_path):
    for day in (10, 2):
        (tmp_path / f"day{day}.csv").write_text(LOG.replace("20.5", str(day)))
    demos = read_demos({"path": f"{tmp_path}/*.csv", "columns": COLUMNS})
    assert demos.obs[""][:, 0].tolist() == [2, 21.5, 30.5, 10, 21.5, 30.5]
    assert demos.next_obs[""][:3].tolist() == [[21.5, 2], [22.5, 3], [31.5, 5]]
    assert (demos.lengths.tolist(), demos.terminated.any()) == ([2, 1, 2, 1], False)
    assert "Dropped the last step of 4 episodes" in demos.notes[0]
    assert demos.summary()["return_mean"] is None


def test_a_last_row_with_no_action_and_an_unfinished_episode(tmp_path):
    (tmp_path / "log.csv").write_text(
        "obs,action,terminated,reward\n0,1,no\n1,0,yes\n2,,\n5,1,no\n6,1,no"
    )
    demos = read_demos(tmp_path / "log.csv")
    assert (demos.next_obs[""].tolist(), demos.reward) == ([1, 2, 6], None)
    assert (demos.terminated.tolist(), demos.truncated.tolist()) == ([0, 1, 0], [0, 0, 1])


def edited(change):
    def write(folder):
        change(pd.read_csv(as_table("csv")(folder))).to_csv(folder / "bad.csv", index=False)
        return folder / "bad.csv"

    return write


def cell(column, value):
    return edited(
        lambda f: f.assign(**{column: f[column].astype(object).mask(f.index == 3, value)})
    )


def holding(name, content):
    def write(folder):
        (folder / name).write_bytes(content(folder))
        return folder / name

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (cell("obs_1", np.nan), r"bad.csv, episode 0, row 5: obs is empty, NaN"),
        (cell("obs_1", "high"), r"episode 0, row 5, column obs_1: 'high' is not a number"),
        (cell("action", 2), r"episode 0, row 5: action is 2, outside its space of 0 to 1"),
        (cell("obs_0", 99), r"row 5: observation\[0\] is 99, outside its space"),
        (cell("terminated", 2), "not true or false"),
        (edited(lambda f: f.rename(columns={"action": "acton"})), "no column 'action'"),
        (
            edited(lambda f: f.drop(columns=["obs_3", "next_obs_3"])),
            r"shape \(3,\), not \(4,\)",
        ),
        (edited(lambda f: f[:0]), "no episodes"),
        (lambda folder: as_imitation_npz(folder, short=1), "episode 19, row .* needs one more"),
        (lambda folder: as_rllib(folder, starts=[0, 0]), r"1.parquet.* repeats the rows of"),
        (holding("x.parquet", lambda f: as_table("parquet")(f).read_bytes()[:-9]), "cut off"),
        (holding("x.npz", lambda f: as_imitation_npz(f).read_bytes()[:-99]), "cut off"),
        (holding("x.pkl", lambda _: pickle.dumps([1])), "pickled.*export it again"),
        (lambda folder: folder / "none.csv", "there is no"),
    ],
)
def test_bad_demonstrations(write, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit_to_env(read_demos(write(tmp_path)), FACTS)


@pytest.mark.parametrize(
    ("text", "obs"),
    [
        ("episode;obs;action;reward\n0;[0.5, 0.25];1;0,5\n0;[1.5, 2];1;0,5", [[0.5, 0.25]]),
        ('episode,obs,action,tags\n0,1.250,1,"3,4"\n0,2.500,1,a', [1.25]),
        ('episode,obs,action\n0,1.5,"[0.1, 0.2]"\n0,2.5,"[0.3, 0.4]"\n0,3.5,', [1.5, 2.5]),
    ],
)
def test_lists_and_unread_columns_leave_numbers_as_they_are(text, obs, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    assert read_demos([tmp_path / "log.csv"]).obs[""].tolist() == obs


def test_returns_include_the_reward_of_a_dropped_step(tmp_path):
    rows = [
        f"{episode},{step},0,{episode * (step == 2)}" for episode in (1, 2, 6) for step in range(3)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["episode,obs,action,reward", *rows]))
    assert read_demos(tmp_path).returns.tolist() == [1, 2, 6]
    assert read_demos({"path": tmp_path, "episodes": 2}).summary()["return_mean"] == 1.5


def test_a_folders_hidden_copies_are_skipped_and_unread_files_are_named(tmp_path):
    for folder in (tmp_path / "day1", tmp_path / ".ipynb_checkpoints"):
        folder.mkdir()
        (folder / "log.csv").write_text(LOG)
    demos = read_demos({"path": tmp_path, "columns": COLUMNS})
    assert demos.lengths.tolist() == [2, 1]
    write_table(demos, tmp_path / "all.parquet")
    assert "log.csv and others like it are unread" in read_demos(tmp_path).notes[-1]


def test_columns_for_a_dict_go_by_name_or_say_their_order(tmp_path):
    space = gymnasium.spaces.Dict(dict.fromkeys(["temp", "flow"], gymnasium.spaces.Box(0, 99, ())))

    def fitted(*names):
        (tmp_path / "log.csv").write_text(LOG.replace("temp,flow", ",".join(names)))
        demos = read_demos({"path": tmp_path, "columns": COLUMNS | {"obs": names}})
        return fit_to_env(demos, FACTS._replace(observation_space=space))

    assert fitted("temp", "flow").obs[".temp"][0] == 20.5
    assert fitted("a", "b").notes[-1].endswith("in this order: flow, temp.")
    with pytest.raises(InputError, match="name only some"):
        fitted("temp", "flow_rate")


def test_a_title_is_not_offered_as_the_columns(tmp_path):
    (path := tmp_path / "log.csv").write_text("March;;\n;;\nRun;Temp;Valve\n1;71,5;0\n1;72,5;1\n")
    with pytest.raises(InputError, match="Choose from: Run, Temp, Valve"):
        read_demos(path)


@pytest.mark.parametrize("is_jpeg", [True, False])
def test_minaris_lossy_images_are_noted(tmp_path, is_jpeg):
    from gymnasium.spaces import Box, Discrete
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    images = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    spaces = Box(0, 255, images.shape[1:], np.uint8), Discrete(2)
    step = {"actions": [1], "rewards": [1.0], "terminations": [True], "truncations": [False]}
    storage = MinariStorage.new(tmp_path / "data", *spaces, jpeg_encoding=is_jpeg)
    storage.update_episodes([EpisodeBuffer(observations=images, **step)])
    demos = read_demos(tmp_path)
    assert any("JPEG" in note for note in demos.notes) == is_jpeg
    assert np.array_equal(demos.columns()["obs"][0], images[0]) != is_jpeg
