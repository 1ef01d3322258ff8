"""Logs with no actions."""

import numpy as np
import pytest

import rayirl
from rayirl.data.demos.table_files import write_table
from rayirl.errors import InputError

ROWS = ["0,1,0", "0,2,0", "0,3,1", "1,5,0", "1,6,0"]


def read(tmp_path, header, rows=ROWS, **settings):
    (path := tmp_path / "log.csv").write_text("\n".join([header, *rows]))
    return rayirl.read_demos({"path": path, **settings})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_the_last_row_is_where_an_episode_ended(tmp_path, suffix):
    first = read(tmp_path, "episode,obs,terminated")
    write_table(first, copy := tmp_path / f"copy{suffix}")
    for demos in (first, rayirl.read_demos(copy)):
        assert (demos.obs[""].tolist(), demos.next_obs[""].tolist()) == ([1, 2, 5], [2, 3, 6])
        assert demos.terminated.tolist() == [False, True, False]
        assert not demos.has_actions and "action" not in demos.columns()
        assert any("No actions were read" in note for note in demos.notes)


def test_flags_alone_split_the_episodes(tmp_path):
    np.savez(tmp_path / "log.npz", observations=[1, 2, 3, 5, 6], terminated=[0, 0, 1, 0, 1])
    demos = rayirl.read_demos(tmp_path / "log.npz")
    assert (demos.next_obs[""].tolist(), demos.lengths.tolist()) == ([2, 3, 6], [2, 1])


def test_a_column_with_a_near_name_is_not_dropped_in_silence(tmp_path):
    header, rows = "episode,obs,terminated,Acton", [f"{row},1" for row in ROWS]
    with pytest.raises(InputError, match=r"Did you mean 'Acton'.*action: null"):
        read(tmp_path, header, rows)
    assert read(tmp_path, header, rows, columns={"action": "Acton"}).has_actions
    assert not read(tmp_path, header, rows, columns={"action": None}).has_actions
