"""A step counter or a time column orders a log's rows, and is never silently ignored."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from rayirl import InputError, read_demos
from rayirl.data.demos.fitting import EnvSpaces, fit_to_env

LENGTHS = [5, 7, 4]
START = pd.Timestamp("2026-01-30 23:59:50")


def log(lengths=LENGTHS):
    """`obs` numbers the rows in their true order. `k` counts each episode's steps from 0."""
    k = np.concatenate([np.arange(length) for length in lengths])
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(len(lengths)), lengths),
            "k": k,
            "when": START + pd.to_timedelta(np.arange(len(k)), "s"),
            "obs": np.arange(len(k)) + 0.5,
            "action": k % 2,
            "terminated": k == np.repeat(lengths, lengths) - 1,
        }
    )


LOG = log()
BARE = LOG.drop(columns=["k", "when"])
ORDERS = {
    "newest first": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "each reversed": lambda frame: frame[::-1].sort_values("episode", kind="stable"),
}


@pytest.fixture
def read(tmp_path):
    def read(frame, suffix="csv", **columns):
        path = tmp_path / f"log.{suffix}"
        (frame.to_csv if suffix == "csv" else frame.to_parquet)(path, index=False)
        return read_demos({"path": path, "columns": columns})

    return read


def is_in_order(demos, lengths=LENGTHS):
    in_order = demos.obs[""].tolist() == (np.arange(sum(lengths)) + 0.5).tolist()
    return in_order and demos.lengths.tolist() == lengths


def has_note(demos, words):
    return any(words in note for note in demos.notes)


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=5),
    st.integers(0, 1),
    st.sampled_from([1, 4]),
    st.sampled_from(["step", "time"]),
    st.randoms(use_true_random=False),
)
def test_any_order_of_rows_is_restored(tmp_path_factory, lengths, start, stride, role, random):
    frame, path = log(lengths), tmp_path_factory.mktemp("order") / "log.parquet"
    frame["k"] = start + stride * frame["k"]
    frame.iloc[random.sample(range(len(frame)), len(frame))].to_parquet(path, index=False)
    columns = {"step": "k"} if role == "step" else {"time": "when"}
    demos = read_demos({"path": path, "columns": columns})
    episodes = sorted(each.tolist() for each in np.split(demos.obs[""], demos.last_steps[:-1] + 1))
    assert episodes == [list(each) for _, each in frame.groupby("episode")["obs"]]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "clock",
    [
        {"t": LOG.k},
        {"Step": LOG.k + 1.0},
        {"frame_index": LOG.k**2},
        {"global_step": LOG.index + 5000},
        {"timestamp": LOG.when},
        {"ts": LOG.when.dt.floor("min"), "t": LOG.k},
    ],
    ids=lambda clock: ",".join(clock),
)
def test_a_counter_or_a_time_is_recognised_by_its_name(read, order, clock):
    demos = read(ORDERS[order](BARE.assign(**clock)))
    assert is_in_order(demos)
    assert any(has_note(demos, f"by the column '{name}'") for name in clock)
    assert not has_note(read(BARE.assign(**clock)), "by the column")


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    "clock",
    [{"step": LOG.k}, {"t": LOG.k + 1}, {"tick": LOG.k**2}, {"time": 0.02 * LOG.k}],
    ids=lambda clock: ",".join(clock),
)
def test_joined_episodes_are_cut_where_the_counter_restarts(read, clock, way):
    demos = read(LOG[["obs", "action"]].assign(next_obs=LOG.obs + 1, **clock)[::way])
    assert is_in_order(demos)
    assert has_note(demos, "starts again")


def test_a_counter_restarts_under_one_id_and_may_repeat_on_a_last_observation(read):
    frame = LOG.assign(step=LOG.k, episode="robot", next_obs=LOG.obs + 1)
    assert is_in_order(read(frame.drop(columns="terminated")))
    ends = LOG[LOG.terminated].assign(action=np.nan, obs=-1)
    frame = pd.concat([LOG, ends]).sort_index(kind="stable").assign(terminated=False)
    demos = read(frame.drop(columns="episode"), step="k")
    assert (is_in_order(demos), demos.next_obs[""][demos.last_steps].tolist()) == (
        True,
        [-1, -1, -1],
    )


@pytest.mark.parametrize(
    "written",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M:%S,%f",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%b %d, %Y %H:%M:%S",
        "%H:%M:%S",
        "%I:%M:%S %p",
        "%j days %H:%M:%S.%f",
        "%s",
    ],
)
def test_a_time_alone_newest_first(read, written):
    frame = BARE.assign(time=[each.strftime(written) for each in LOG.when.dt.to_pydatetime()])
    assert is_in_order(read(frame[::-1]))
    assert is_in_order(read(frame.drop(columns="episode")[::-1], time="time"))


def test_times_in_two_columns_in_zones_and_in_parquet(read):
    frame = BARE.assign(day=LOG.when.dt.date, hour=LOG.when.dt.time)
    assert is_in_order(read(ORDERS["shuffled"](frame), time=["day", "hour"]))
    zones = [x.tz_localize("UTC").tz_convert(f"Etc/GMT+{x.second % 3}") for x in LOG.when]
    assert is_in_order(read(ORDERS["shuffled"](BARE.assign(at=list(map(str, zones)))), time="at"))
    assert is_in_order(read(BARE.assign(ts=LOG.when)[::-1], "parquet"))


def test_dates_that_read_either_way_are_refused_only_if_it_matters(read):
    frame = log([3]).drop(columns=["k", "when"])
    assert is_in_order(read(frame.assign(d=["1/2/26", "2/2/26", "3/2/26"])[::-1], time="d"), [3])
    with pytest.raises(InputError, match="day first or month first"):
        read(frame.assign(d=["11/01/2026", "12/01/2026", "01/02/2026"]), time="d")
    assert is_in_order(
        read(frame.assign(d=["2026-01-11", "2026-01-12", "2026-02-01"]), time="d"), [3]
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("name", "role"), [("k", "step"), ("when", "time")])
def test_a_column_of_another_name_gets_a_note(read, order, name, role):
    frame = ORDERS[order](BARE.assign(**{name: LOG[name]}))
    assert has_note(read(frame), f"--column {role}={name}")
    assert is_in_order(read(frame, **{role: name}))
    assert not has_note(read(frame, **{role: None}), "disagrees")


def test_seconds_under_another_name_get_a_note(read):
    frame = BARE.assign(unix_time=1.7e9 + 0.1 * LOG.index)[::-1]
    assert has_note(read(frame), "--column time=unix_time")
    assert is_in_order(read(frame, time="unix_time"))


def test_a_lost_first_row_or_a_stray_cell_does_not_hide_a_counter(read):
    frame = LOG[["obs", "action"]].assign(step=LOG.k, next_obs=0).drop(index=5)
    assert read(frame).lengths.tolist() == [5, 6, 4]
    assert has_note(
        read(BARE.assign(step=["?", *LOG.k[1:]])[::-1]), "'step' looks like a step counter"
    )


def test_a_counter_that_is_also_observed_gets_a_note(read):
    frame = LOG[["obs", "action"]].assign(t=LOG.k)
    assert has_note(read(frame, obs=["obs", "t"]), "'t' looks like a step counter")
    assert len(read(frame, obs=["obs", "t"], step="t").last_steps) == 3


def test_interleaved_episodes_need_their_ids(read):
    frame = BARE.assign(step=LOG.k).sort_values("step", kind="stable")
    assert is_in_order(read(frame))
    frame = frame.rename(columns={"episode": "robot"})
    for unreadable in (frame[frame.robot < 2], ORDERS["shuffled"](frame)):
        with pytest.raises(InputError, match=r"row \d+: the column 'step' is out of order"):
            read(unreadable)
    assert is_in_order(read(frame, episode="robot"))


@pytest.mark.parametrize(
    "other",
    [
        {"step": 0},
        {"step": LOG.k // 3},
        {"t": 20 + LOG.k % 3},
        {"t": LOG.groupby("episode").k.transform("max") - LOG.k},
        {"time": np.random.default_rng(0).random(16)},
        {"time": LOG.when.mask(LOG.index > 9, LOG.when - pd.Timedelta("1h"))},
    ],
    ids=["constant", "phase", "temperature", "countdown", "duration", "clock set back"],
)
def test_columns_that_only_resemble_a_counter_leave_the_rows_alone(read, other):
    assert is_in_order(read(BARE.assign(**other)))


def test_errors_in_a_stated_column(read):
    for frame, columns, message in [
        (LOG, {"step": "kk"}, "no column 'kk'"),
        (LOG.assign(k=LOG.k.mask(LOG.index == 2)), {"step": "k"}, "row 4: .*'k' is empty"),
        (LOG.assign(k=LOG.k.mask(LOG.index == 2, 1)), {"step": "k"}, "row 4: .*values repeat"),
        (LOG.assign(when=[*LOG.when[:-1], "soon"]), {"time": "when"}, "'soon' is not a time"),
    ]:
        with pytest.raises(InputError, match=message):
            read(frame, **columns)


def test_what_no_column_can_fix_is_noted(read):
    assert has_note(read(LOG.drop(index=2), step="k"), "skips steps")
    assert not has_note(read(LOG.assign(k=4 * LOG.k), step="k"), "skips steps")
    assert has_note(read(BARE[::-1]), "end flags are on the first rows")
    joined = read(LOG[["obs", "action"]], obs="obs")
    assert has_note(joined, "read as one episode")
    env = EnvSpaces(Box(0, 99, ()), Discrete(2), 7)
    assert has_note(fit_to_env(joined, env), "longer than the time limit of 7 steps")
    assert not has_note(fit_to_env(read(BARE), env), "longer")
