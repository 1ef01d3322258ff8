"""The `rayirl demos` commands, each in a process of its own."""

import numpy as np
from commands import rayirl_cli
from sample_demos import DEMOS, LIMIT, as_imitation_npz

from rayirl import read_demos


def test_convert_asks_for_the_time_limit_and_inspect_does_not(tmp_path, home):
    def demos(*arguments):
        return rayirl_cli("demos", *arguments, home=home, cwd=tmp_path)

    file = as_imitation_npz(tmp_path)
    assert demos("inspect", file, "--json").json["steps"] == len(DEMOS)
    refused = demos("convert", file)
    assert (refused.returncode, "--time-limit" in refused.stderr) == (2, True)
    written = demos("convert", file, "--time-limit", LIMIT, "--json").json
    assert written["truncated"] == np.sum(DEMOS.lengths == LIMIT)
    assert len(read_demos(tmp_path / written["path"])) == len(DEMOS)
