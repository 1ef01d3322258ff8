"""The command that clusters a table. It starts no Ray."""

from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rayirl.c2m.params import Scaling
from rayirl.cli import tables
from rayirl.cli.common import AsJson, check_target, show
from rayirl.cli.figures import FIGURE_SUFFIXES, save_figure
from rayirl.errors import InputError
from rayirl.service.models import load_clusterer

if TYPE_CHECKING:
    import numpy as np


def c2m(
    path: Annotated[Path, Argument(metavar="DATA", help="A CSV, Parquet or NumPy file.")],
    model: Annotated[str | None, Option(help="A c2m MODEL. By default the shipped one.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Cluster these. By default all numeric ones.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="A,B", help="Leave these out.")] = None,
    scaling: Annotated[
        Scaling | None, Option(help="Standardise columns? `auto` does if their ranges differ.")
    ] = None,
    k: Annotated[int | None, Option("--k", "-k", help="The number of clusters, if known.")] = None,
    score: Annotated[
        str | None, Option(metavar="COLUMN", help="Score this labelling, and write no table.")
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave rows with missing values unclustered.")
    ] = False,
    header_row: Annotated[
        int | None, Option(min=0, help="The row of a CSV's column names; 0 if it has none.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default DATA-clusters, beside it.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot it: .png, .svg, .pdf.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file of --out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cluster the rows of a table, and find how many clusters it has.

    \b
    rayirl c2m plants.csv --plot plants.png
    rayirl c2m plants.csv --columns height,width -k 3
    rayirl c2m plants.csv --score species
    """
    import numpy as np

    from rayirl.c2m.data import OUTPUT_SUFFIXES, Data, default_output  # It imports pyarrow.
    from rayirl.c2m.points import odd_values

    if score and (k or out):
        raise InputError("--score rates a labelling that you have, so it takes no --k or --out.")
    check_target("--out", out, OUTPUT_SUFFIXES, overwrite)
    check_target("--plot", plot, FIGURE_SUFFIXES, overwrite=True)
    data = Data.read(path, header_row)
    if out and out.exists() and out.samefile(path):
        raise InputError("--out is the data itself. Name another file.")
    ignored = [*_column_names(ignore, data.names), *filter(None, [score])]
    names, left_out = data.choose(ignored, _column_names(columns, data.names))
    if len(data.sheet.rows) and data.sheet.rows[0] == 1 and header_row is None:
        tables.say("The first row holds numbers, so it is taken for data (--header-row).")
    if left_out:
        tables.say("Left out: " + ", ".join(f"'{name}' ({why})" for name, why in left_out.items()))
    kept = data.complete_rows(names) if skip_missing else np.ones(len(data.sheet.rows), bool)
    if skipped := int((~kept).sum()):
        tables.say(f"Skipped {skipped:,} of {len(kept):,} rows, which have missing values.")
    table = (used := data.with_rows(kept)).numbers(names)
    critic, unmatched = load_clusterer(model).for_columns(names * (len(names) == table.shape[1]))
    notes = unmatched, critic.outlier_note(table, names), critic.scaling_note(table, scaling)
    for note in filter(None, notes):
        tables.say(note)
    labels = used.labels(data.find(score)) if score else critic.cluster(table, k, scaling)
    of_all_rows = np.full(len(kept), -1)
    of_all_rows[kept] = labels
    found: dict[str, Any] = {"rows": len(labels), "clusters": int(labels.max() + 1)}
    found["sizes"] = [int((labels == each).sum()) for each in range(labels.max() + 1)]
    found["score"] = critic.score(table, labels, scaling) if (table != table[0]).any() else None
    found |= {"columns": names, "path": None, "plot": plot and str(plot)}
    if not score:
        if note := critic.score_note(found["score"]):
            tables.say(note)
        data.write(of_all_rows, out := out or default_output(path))
        found["path"] = str(out)
    if plot:
        shown = slice(None) if score or k else ~odd_values(table).any(1)
        components = critic.points(table, scaling, keep_odd_rows=bool(k)).all
        _plot(table[shown], components[shown], labels[shown], names, plot)
    if as_json:
        show(found | {"left_out": left_out, "skipped": skipped, "labels": of_all_rows.tolist()})
    else:
        lists = {key: shorten(", ".join(map(str, found[key])), 200) for key in ("sizes", "columns")}
        show(tables.facts(found | lists))


def _column_names(given: list[str] | None, known: list[str]) -> list[str]:
    """Split the values of an option at commas, except those that are a column's whole name."""
    return [name for each in given or () for name in ([each] if each in known else each.split(","))]


def _plot(
    table: "np.ndarray", components: "np.ndarray", labels: "np.ndarray", names: list[str], to: Path
) -> None:
    """Plot the clusters on the table's own one or two columns, or else on principal components."""
    from rayirl.c2m.figures import clustering

    if not table.shape[1] == len(names) <= 2:
        table, names = components, ["first principal component", "second"]
    save_figure(clustering(table, labels, names), to, dpi=130)
