import io

import numpy as np

from rayirl.cameo import figures


def test_progress_tells_the_candidates_from_the_exported_set():
    history = np.array([[100, 1, 0, 5], [200, 2, 1, 16]])
    right = figures.progress(history, success_return=1, exported=8).axes[1]
    lines = {line.get_label(): line.get_xydata()[-1].tolist() for line in right.get_lines()}
    assert lines == {"candidates: 16": [200, 16], "in the exported set: 8": [200, 8]}


def test_descriptors_are_explained_by_the_users_features():
    features = ["gap", "speed"]
    assert figures.explained("mean_obs", features) == "mean_obs: the mean of gap"
    assert figures.explained("mean_abs_obs_1", features).endswith("the mean magnitude of speed")
    assert figures.explained("drift", features).startswith("drift: to which side")
    assert figures.explained("mine:height", features) == "mine:height"


def test_a_features_name_is_not_read_as_mathematics():
    figure = figures.visitation([np.eye(2)], None, ["$\\price$", "stock"])
    figure.savefig(io.BytesIO())
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("$\\price$", "stock")
