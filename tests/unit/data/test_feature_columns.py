import gymnasium
import pytest

from rayirl.data.demos import training_data
from rayirl.data.demos.source import read_demos


@pytest.mark.parametrize(
    ("header", "columns"), [("x,speed", {"obs": ["x", "speed"]}), ("obs.x,obs.speed", {})]
)
def test_the_sweeps_copy_keeps_the_logs_names_for_figures(tmp_path, header, columns):
    (tmp_path / "log.csv").write_text(f"episode,{header},action\n0,0.1,0.01,1\n0,0.2,0.02,\n")
    given, env = {"path": "log.csv", "columns": columns}, gymnasium.make("MountainCar-v0")
    training_data.read(given, None, env, tmp_path).write(copy := tmp_path / "copy.parquet")
    assert read_demos(copy).feature_names == ("x", "speed")
