"""What the report's page says, and how it looks in a browser."""

import base64
import html
import io
import re
from pathlib import Path

import pytest
from browser import new_page
from commands import in_process
from matplotlib.figure import Figure
from PIL import Image
from simulated_sweeps import planned, played

from rayirl.report import charts, tables
from rayirl.report.comparison import Comparison
from rayirl.report.groups import Group, Run
from rayirl.report.page import render
from rayirl.report.sections import sections_of

RETURN = "eval/return_mean"
STEPS = (100, 200, 300)


def group(label, scores=(1, 2, 3), env="Env", metric=RETURN, **clocks):
    """Seed n's value grows to its score, and each clock runs at n + 1 times the given rate."""
    runs = []
    for seed, score in enumerate(scores):
        curves = {metric: [(step, score * step / STEPS[-1]) for step in STEPS]}
        for clock, rate in clocks.items():
            curves[clock] = [(step, (seed + 1) * rate * step) for step in STEPS]
        final = {"trained_for": 200, "metrics": {metric: score}}
        runs.append(Run("sweep", f"{label}-s{seed}", seed, "finished", score, curves, **final))
    return Group(label, env, label, runs)


def compared(*groups, metric=RETURN, curve_metric=None):
    return Comparison(["sweep"], metric, "max", list(groups), curve_metric or metric)


def titles(comparison):
    return [image.title for image in sections_of(comparison)[-1].images]


def test_a_curve_against_time_is_at_the_seeds_mean_time():
    axes = Figure().subplots()
    one = group("a", cpu_seconds=0.01, seconds=1)
    charts.curves(axes, [one], {"a": "red"}, RETURN, "cpu_seconds", exported=True)
    line, *diamonds = (each.get_xydata().ravel().tolist() for each in axes.get_lines()[:4])
    assert line == pytest.approx([2, 2 / 3, 4, 4 / 3, 6, 2])
    assert diamonds == [[2, 1], [4, 2], [6, 3]]
    assert axes.get_xlabel() == "CPU time (seconds)"


def test_the_time_is_cpu_time_only_if_every_run_has_it_throughout():
    ours, theirs = (group(name, cpu_seconds=1, seconds=2) for name in "ab")
    assert titles(compared(ours, theirs))[:2] == [
        f"{RETURN} against env steps",
        f"{RETURN} against CPU time (seconds)",
    ]
    wall_clock = f"{RETURN} against wall-clock time (seconds)"
    assert titles(compared(ours, group("remote", seconds=2)))[1] == wall_clock
    del theirs.runs[0].curves["cpu_seconds"][0]  # An older sweep that was resumed.
    assert titles(compared(ours, theirs))[1] == wall_clock


def test_the_return_is_drawn_whatever_ranks_the_sweep():
    ours, baseline = group("a", metric="truth/w1"), group("ppo")
    sections = sections_of(compared(ours, baseline, metric="truth/w1"))
    legends = {image.title: [label for _, label in image.legend] for image in sections[0].images}
    assert legends["truth/w1 against env steps"] == ["a"]
    assert legends[f"{RETURN} against env steps"] == ["ppo"]


def test_a_proxy_curve_says_so():
    one = group("a", metric="search/behaviours")
    comparison = compared(one, metric="set/policies", curve_metric="search/behaviours")
    curve = sections_of(comparison)[0].images[0]
    assert curve.title == "search/behaviours (a proxy for set/policies) against env steps"
    assert curve.caption.startswith("This is not the score in the table")


def test_a_configuration_has_one_colour_on_every_env():
    groups = [group("a", (1, 2), "X"), group("b", (3, 4), "X")]
    groups += [group("a", (3, 4), "Y"), group("b", (1, 2), "Y")]
    _, x, y = (section.images[0].legend for section in sections_of(compared(*groups)))
    assert x == y[::-1] == [(charts.COLOURS[1], "b"), (charts.COLOURS[0], "a")]


def test_labels_that_differ_only_at_their_ends_stay_apart():
    labels = [f"exploration=curiosity hidden=[256,256,128] n_step=3 lr={n}" for n in (3, 2, 1)]
    comparison = compared(*(group(label, [int(label[-1])]) for label in labels))
    assert [label for _, label in sections_of(comparison)[0].images[0].legend] == labels
    axes = Figure().subplots()
    charts.intervals(axes, comparison.overall.rows, {}, RETURN, 1)
    assert [each.get_text() for each in axes.get_yticklabels()] == ["#1 lr=3", "#2 lr=2", "#3 lr=1"]


def test_a_certain_improvement_without_a_winner_is_explained():
    unsure = compared(group("a", (4, 5, 9)), group("b", (1, 2, 3))).overall
    assert "may be luck" in unsure.verdict.reason
    assert tables.explain_improvement(unsure).endswith("give 1.00 in 10% of sweeps.")
    sure = compared(group("a", (101, 102, 103)), group("b", (1, 2, 3))).overall
    assert tables.explain_improvement(sure).endswith("is not the test for a winner.")


def test_a_users_metric_stays_text():
    metric = "eval/info/<b>$\\cost$ & \x07"
    page = render(compared(group("a", metric=metric), metric=metric), [], "")
    assert "<b>" not in page
    chart = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]*)", page)[1]).decode()
    assert html.escape("eval/info/<b>$\\cost$ &") in chart


def test_the_page_in_a_wide_and_a_narrow_window(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = {"batch_size": {"grid": list(range(1, 13))}, "hidden": {"grid": [[256] * 12]}}
    record = planned("my sweep", params=params, seeds=[0, 1])
    record = played(record, lambda trial, _: 12345 * trial.params["batch_size"] + trial.seed)
    frames, gif = [Image.new("RGB", (60, 40), colour) for colour in ("red", "blue")], io.BytesIO()
    frames[0].save(gif, "gif", save_all=True, append_images=frames[1:])
    for trial in record.trials.values():
        trial.figures.mkdir()
        (trial.figures / "episode.gif").write_bytes(gif.getvalue())
    assert in_process("report", "my sweep").returncode == 0

    with new_page() as page:
        page.goto(Path("my sweep-report/report.html").absolute().as_uri())
        assert "rayirl run 'my sweep-report/best.yaml'" in page.inner_text(".verdict")
        video = page.get_by_alt_text("Episode").first
        assert base64.b64decode(video.get_attribute("src").partition(",")[2]) == gif.getvalue()
        assert video.evaluate("image => image.naturalWidth") == 60
        assert page.locator("tbody tr:visible").count() == 10
        page.get_by_text("All 12 configurations").click()
        assert page.locator("tbody tr:visible").count() == 12
        chart = page.locator("img").first
        for width in (1400, 850, 390):
            page.set_viewport_size({"width": width, "height": 850})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            score = page.locator("td[data-header=IQM]").first
            assert score.inner_text() == "148,140"
            assert score.evaluate("cell => cell.getBoundingClientRect().right") < width
        for width, enlarged in {1400: 1300, 390: 800}.items():
            page.set_viewport_size({"width": width, "height": 850})
            before = chart.bounding_box()["width"]
            chart.click()
            assert chart.bounding_box()["width"] >= enlarged > 1.9 * before
            chart.click(position={"x": 50, "y": 50})
            assert chart.bounding_box()["width"] == before
        assert page.errors == []
