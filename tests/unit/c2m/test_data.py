import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import in_process

import rayirl
from rayirl.c2m import examples
from rayirl.c2m.agreement import accuracy
from rayirl.c2m.data import Data
from rayirl.service.sweep import check

POINTS = (
    np.random.default_rng(0).normal(size=(30, 2)) + 20 * (np.arange(30) % 3 == 0)[:, None]
).round(2)
FRAME = pd.DataFrame({"plot": range(1, 31), "note": "=1+1", "x": POINTS[:, 0], "y": POINTS[:, 1]})
CLEAN, LABELS = FRAME.to_csv(index=False), [1, 0, 0] * 10


@pytest.fixture
def c2m(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = in_process("c2m", *arguments, "--json")
        assert done.returncode == status, done.stderr
        return done.json or done.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Survey, 2024\n\n" + CLEAN,
        "Survey;;;\n;;;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False, sep="\t", quoting=csv.QUOTE_ALL),
        FRAME.to_csv(),
        FRAME.to_csv(index=False, header=False),
        CLEAN.replace("\n", ",,\n"),
        pd.DataFrame(POINTS).assign(label="a").to_csv(index=False),
        FRAME.rename(columns={"x": 2019, "y": 2020}).drop(columns="plot").to_csv(index=False),
        FRAME.rename(columns={"x": "x\n(cm)"}).assign(note="a|b; c").to_csv(index=False),
        FRAME.assign(note=["1,2"] + ["no"] * 29, userid=np.arange(30) ** 2).to_csv(index=False),
    ],
)
def test_a_file_as_spreadsheets_save_it_reads_like_a_clean_one(text, tmp_path):
    (tmp_path / "a.CSV").write_text(text)
    data = Data.read(tmp_path / "a.CSV")
    assert data.numbers(data.choose()[0]).tolist() == POINTS.tolist()


def test_labels_stand_beside_the_users_columns(c2m):
    Path("a.csv").write_text(CLEAN)
    found = c2m("a.csv", "--plot", "a.png")
    assert (found["labels"], found["left_out"]) == (LABELS, {"plot": "an id", "note": "text"})
    written = pd.read_csv("a-clusters.csv")
    assert written.equals(FRAME.assign(note="'=1+1", cluster=LABELS))
    assert Path("a.png").stat().st_size
    assert c2m("a-clusters.csv", "--score", "CLUSTER")["score"] == found["score"]
    assert c2m("a.csv", "--columns", "x", "-k", "3")["clusters"] == 3
    FRAME.to_parquet("a.parquet")
    np.save("a.npy", POINTS)
    assert c2m("a.parquet")["labels"] == c2m("a.npy")["labels"] == LABELS
    assert pd.read_parquet("a-clusters.parquet").equals(FRAME.assign(cluster=LABELS))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n1,2\n3,\n4,5\n", [], "row 3, column 'y': the value is missing"),
        ("x,y\n1,2\n3,inf\n4,5\n", [], "row 3, column 'y': the value is infinite"),
        ("x,y\n1,2\n3,oops\n4,5\n", [], "row 3, column 'y': 'oops' is not a number"),
        ("x,y\n1,2\n", [], "only one row"),
        ("name,a\nbo,NA\ncy,1\ndi,2\n", [], "row 2, column 'a': the value is missing"),
        ('x,note\n1,a\n2,"big\n3,b\n', [], "row 3 has a stray quote"),
        ("a,b\ncm,kg\n1,2\n3,4\n", [], "row 1 or row 2"),
        ("name,a\nbo,1\ncy,2\nTotal,3\n", [], "row 4 holds totals"),
        ("x,y\n", [], "no rows"),
        ("", [], "empty"),
        ("x\n1,5\n2,5\n3,5\n", [], "write decimals with a point"),
        ("name\nann\nbo\n", [], "no column of numbers"),
        (CLEAN, ["--columns", "z"], "no column 'z'"),
        (CLEAN, ["--out", "a.csv"], "exists"),
        (CLEAN, ["--out", "a.csv", "--overwrite"], "the data itself"),
        (CLEAN, ["-k", "0"], "whole number"),
    ],
)
def test_bad_tables_are_refused(c2m, text, options, message):
    Path("a.csv").write_text(text)
    assert message in c2m("a.csv", *options, status=2)
    assert Path("a.csv").read_text() == text


def test_bad_arrays_are_refused(c2m):
    np.save("objects.npy", np.array([{}, {}]), allow_pickle=True)
    assert "Python objects" in c2m("objects.npy", status=2)
    np.lib.format.open_memmap("huge.npy", "w+", np.int8, (3_000_000, 2))
    assert "past the limit" in c2m("huge.npy", status=2)
    np.savez(whole := io.BytesIO(), X=POINTS)
    Path("cut.npz").write_bytes(whole.getvalue()[:99])
    assert "damaged" in c2m("cut.npz", status=2)


def test_training_files_need_labels(tmp_path, home):
    (tmp_path / "a.csv").write_text(CLEAN)
    experiment = {"algorithm": "c2m", "stop": {"iterations": 1}}
    with pytest.raises(rayirl.InputError, match=r"a\.csv has no column of labels among plot, note"):
        check(experiment | {"params": {"train_data": str(tmp_path)}})
    with pytest.raises(rayirl.InputError, match="takes no env"):
        check(experiment | {"env": "CartPole-v1"})


def three_blobs():
    truth = np.arange(300) // 100
    points = np.random.default_rng(0).normal(np.array([[0, 0], [10, 0], [0, 10]])[truth])
    return pd.DataFrame(points, columns=["a", "b"]), truth


@pytest.mark.parametrize(("code", "every"), [(-9999, 50), (999, 300), (1e30, 12), (-9999, 5)])
def test_a_code_for_missing_values_does_not_decide_the_clusters(c2m, code, every):
    (frame, truth), coded = three_blobs(), np.arange(300) % every == 0
    frame.assign(a=frame.a.mask(coded, code)).to_csv("a.csv", index=False)
    done = in_process("c2m", "a.csv", "--json")
    assert "Column 'a' has values far outside" in done.stderr
    assert accuracy(truth[~coded], np.array(done.json["labels"])[~coded]) == 1
    assert done.json["clusters"] == 3 or coded.mean() > 0.1


@pytest.mark.parametrize(
    ("name", "values", "is_left_out"),
    [
        ("when", 20220701 + np.arange(30) % 9, True),
        ("when", 20220701083000.0 + np.arange(30) % 9, True),
        ("month", 202201 + np.arange(30) % 9, True),
        ("createdAt", 1_700_000_000_000 + np.arange(30) ** 3, True),
        ("Order date", 45_000 + np.arange(30) % 9, True),
        ("price", 202201 + np.arange(30) % 9, False),
        ("revenue", 20220701 + 997 * np.arange(30), False),
        ("time", 45_000 + np.arange(30) % 9, False),
    ],
)
def test_dates_that_are_written_as_integers_are_left_out(tmp_path, name, values, is_left_out):
    FRAME.assign(**{name: values}).to_csv(tmp_path / "a.csv", index=False)
    assert (Data.read(tmp_path / "a.csv").choose()[1].get(name) == "dates") == is_left_out


def test_rows_with_missing_values_can_be_skipped(c2m):
    FRAME.assign(y=FRAME.y.mask(FRAME.index == 4), note=None).to_csv("a.csv", index=False)
    assert "--skip-missing" in c2m("a.csv", status=2)
    found = c2m("a.csv", "--skip-missing", "--plot", "a.png")
    assert (found["rows"], found["skipped"]) == (29, 1)
    assert found["labels"] == [*LABELS[:4], -1, *LABELS[5:]]
    assert pd.read_csv("a-clusters.csv").cluster.fillna(-1).tolist() == found["labels"]
    assert c2m("a-clusters.csv", "--skip-missing", "--score", "cluster")["score"] == found["score"]


def test_a_wide_csv_is_read(tmp_path):
    table = np.random.default_rng(0).normal(size=(3, 20_000))
    pd.DataFrame(table).add_prefix("gene").to_csv(tmp_path / "a.csv", index=False)
    assert Data.read(tmp_path / "a.csv").numbers(["gene19999"]).tolist() == table[:, -1:].tolist()


def test_the_copy_of_training_files_keeps_their_columns_names(tmp_path):
    FRAME.assign(label=LABELS).to_csv(tmp_path / "0.csv", index=False)
    FRAME.assign(label=LABELS).iloc[:, ::-1].to_csv(tmp_path / "1.csv", index=False)
    files = examples.read(["*.csv"], None, tmp_path)
    examples.write(files.sets, files.columns, tmp_path / "copy")
    assert examples.read(["copy"], None, tmp_path).columns == ["x", "y"]
    FRAME.assign(label=LABELS).rename(columns={"x": "z"}).to_csv(tmp_path / "2.csv", index=False)
    assert examples.read(["*.csv"], None, tmp_path).columns == []


def test_a_doubtful_clustering_gets_a_note(c2m):
    three_blobs()[0].to_csv("clear.csv", index=False)
    np.save("none.npy", np.random.default_rng(0).normal(size=(200, 5)))
    assert "score is low" not in in_process("c2m", "clear.csv").stderr
    assert "score is low" in in_process("c2m", "none.npy", "-k", "4").stderr


@pytest.mark.parametrize("form", ["({})", "{}-", "${}", "{} €", "{}%"])
def test_a_column_of_formatted_numbers_is_left_out_for_that_reason(c2m, form):
    FRAME.assign(cost=form.format(2.5)).to_csv("costs.csv", index=False)
    reason = c2m("costs.csv")["left_out"]["cost"]
    assert reason == f"formatted as {form.format(2.5)}; save it as plain numbers"


def test_a_code_for_missing_values_does_not_stretch_the_plot(c2m, monkeypatch):
    figures = []
    monkeypatch.setattr(
        "rayirl.cli.c2m.save_figure", lambda figure, *_, **__: figures.append(figure)
    )
    FRAME.assign(x=[-9999, *POINTS[1:, 0]]).to_csv("coded.csv", index=False)
    assert c2m("coded.csv", "--plot", "coded.png")["rows"] == 30
    assert figures[0].axes[0].get_xlim()[0] > -10
