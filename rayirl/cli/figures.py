"""Writing a figure to the file that an option names."""

from pathlib import Path
from typing import TYPE_CHECKING

from rayirl.io.fs import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def save_figure(figure: "Figure", to: Path, dpi: int | None = None) -> None:
    """Write a figure atomically, in the format of the file's suffix."""
    with replacing(to) as scratch:
        figure.savefig(scratch, format=to.suffix[1:].lower(), dpi=dpi)
