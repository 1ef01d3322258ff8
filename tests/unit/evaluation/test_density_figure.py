import io

import numpy as np

from rayirl.evaluation import figures
from rayirl.evaluation.exact import LEVELS, ExactComparison


def test_illegal_actions_are_marked_and_those_never_legal_left_out():
    exact = np.tile(LEVELS, (2, 3, 1))
    exact[:, 0] = exact[1, 2] = np.nan
    comparison = ExactComparison(np.arange(2), [0, 1, 2], exact + 0.5, exact, np.ones(2), 0, 0)
    figure = figures.densities(comparison, "")
    figure.savefig(io.BytesIO())
    assert [axes.get_title() for axes in figure.axes[:2]] == ["action 1", "action 2"]
    assert [axes.texts[0].get_text() for axes in figure.axes] == ["W1 0.5"] * 3 + ["illegal"]
