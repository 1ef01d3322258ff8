"""`evaluation.video`, in real trials."""

from PIL import Image

import rayirl
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check

EXPERIMENT = {
    "name": "video",
    "env": "watched_envs:Painted",
    "algorithm": "cameo",
    "params": {"success_return": 0},
    "stop": {"iterations": 1},
    "evaluation": {"video": True, "episodes": 2},
}


def test_a_crash_in_rendering_costs_only_the_video(home, without_tune):
    faults = {"env_config": {"fault": {"grid": [None, "crash"]}}}
    good, bad = rayirl.run(EXPERIMENT | faults, quiet=True).trials
    assert (good.status, bad.status) == ("finished", "finished")
    trials = SweepRecord.find("video").trials
    with Image.open(trials[good.id].figures / "episode.gif") as gif:
        assert gif.n_frames == 4
    assert not trials[bad.id].video.exists()
    assert "video" not in " ".join(good.notes)
    assert "There is no video" in " ".join(bad.notes)


def test_check_says_when_there_will_be_no_video(home):
    notes = check(EXPERIMENT | {"env": {"grid": ["watched_envs:Ledger", "CartPole-v1"]}}).notes
    (note,) = (each for each in notes if "video" in each)
    assert "watched_envs:Ledger will give no video: the env does not render" in note
