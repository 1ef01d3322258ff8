"""The figure of a baseline's trial."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

BINS = 30


def episode_returns(returns: Sequence[float], title: str) -> Figure:
    """Return a histogram of the undiscounted returns of the final evaluation."""
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    # Returns that are equal but for rounding would leave no room for the bins.
    margin = 0.02 * float(np.ptp(returns)) + 1e-3 * max(*map(abs, returns), 1)
    axes.hist(returns, BINS, range=(min(returns) - margin, max(returns) + margin))
    axes.set(title=title, xlabel="undiscounted return in the final evaluation", ylabel="episodes")
    return figure
