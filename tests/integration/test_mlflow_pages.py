"""What MLflow shows of a sweep, and what it says of a model that it lacks."""

import shutil

import pytest
from browser import new_page, serving
from commands import command, in_process
from paths import STORED
from PIL import Image
from simulated_sweeps import planned, played

import rayirl
from rayirl.core.catalogue import AlgorithmSpec
from rayirl.service.mirroring import descriptions, run_contents, tracking
from rayirl.service.mirroring.mirror import DESCRIPTION, Mirror
from rayirl.service.records.journal import Journal
from rayirl.service.running import extension

GRID = {"params": {"batch_size": {"grid": [1, 2]}}, "seeds": [0, 1, 2]}


def score(trial, _):
    return 100 * trial.params["batch_size"] + trial.seed


def synced(record):
    """Return the experiment and its runs by name."""
    done = in_process("sync", record.name)
    assert done.returncode == 0, done.stderr
    client = tracking.connect()
    experiment = client.get_experiment_by_name(record.name)
    runs = client.search_runs([experiment.experiment_id])
    return experiment, {run.info.run_name: run for run in runs}


def test_descriptions_follow_the_sweep_and_keep_the_users_text(home):
    record = planned("a", **GRID)
    Mirror(record).sync([], live=True)
    client = tracking.connect()
    text = client.get_experiment_by_name("a").tags[DESCRIPTION]
    assert text.startswith("The sweep is running. The score is eval/return_mean (higher is better)")

    experiment, runs = synced(record := played(record, score, turns=2))
    assert experiment.tags[DESCRIPTION].startswith("Interrupted: 2 of 6 trials have finished.")
    parent = runs["a"]
    client.set_tag(parent.info.run_id, DESCRIPTION, f"{parent.data.tags[DESCRIPTION]}\nMine.")
    client.set_experiment_tag(experiment.experiment_id, DESCRIPTION, "All mine.")

    experiment, runs = synced(played(record, score))
    for text, own in [(experiment.tags, "All mine."), (runs["a"].data.tags, "Mine.")]:
        assert text[DESCRIPTION].startswith("Winner: batch_size=2. The score is eval/return_mean")
        assert text[DESCRIPTION].endswith(f"{descriptions.END}\n\n{own}")
        assert "Interrupted" not in text[DESCRIPTION]
    assert "batch_size=2: **201**\n1. batch_size=1: **101**" in runs["a"].data.tags[DESCRIPTION]
    assert runs["seed=1 batch_size=2"].data.tags[DESCRIPTION].startswith("This trial scored 201.")


def test_the_score_follows_a_raised_stop_and_reaches_runs_of_an_earlier_release(home):
    record = played(planned("a"), lambda _, steps: steps)
    experiment, runs = synced(record)
    assert experiment.tags[DESCRIPTION].startswith("Its one trial scored 10,000.")
    longer = extension.extend(record, extension.changed(record, ["stop.env_steps=12000"]))
    assert synced(played(longer, lambda _, steps: steps))[1]["seed=0 flow_dqn"].data.metrics[
        "score"
    ] == pytest.approx(12000)
    for run in runs.values():
        tracking.connect().delete_tag(run.info.run_id, DESCRIPTION)
    assert all("scored 12,000" in run.data.tags[DESCRIPTION] for run in synced(record)[1].values())


def test_a_users_metric_reaches_mlflow_whatever_its_name(home):
    record = played(planned("a"), lambda *_: 1)
    keys = ["cost", "cost (€)", "cost ($)", "..", "a//b/", "x" * 300, "<b>`\n"]
    own = {f"eval/info/{key}": index for index, key in enumerate(keys)}
    (trial,) = record.trials.values()
    last = trial.latest_metrics() | own | {"env_steps": 11_000, "model/env_steps": 11_000}
    Journal(trial, lease=trial.description).add_row(last)
    logged = synced(record)[1]["seed=0 flow_dqn"].data.metrics
    assert {name: logged[run_contents.metric_key(name)] for name in own} == own
    assert logged["eval/info/cost"] == logged["model/eval/info/cost"] == 0


def test_the_report_and_the_mirror_need_no_algorithms_code(home, monkeypatch):
    record = played(planned("a", **GRID), score)
    monkeypatch.delattr(AlgorithmSpec, "params")  # As if it were a plug-in that is not installed.
    assert synced(record)[1]["a"].data.tags["rayirl.verdict"].startswith("Winner: batch_size=2")


def test_the_ui_opens_on_the_trials_and_their_scores(home):
    def failing(trial, steps):
        is_worst = (trial.params["batch_size"], trial.seed) == (1, 0)
        return OSError("<b>no</b> *licence* [x](y) a|b") if is_worst else score(trial, steps)

    record = played(planned("walk", **GRID), failing)
    for trial in record.trials.values():
        trial.figures.mkdir()
        Image.new("RGB", (61, 40)).save(trial.figures / "episode.gif")
    experiment, runs = synced(record)
    with new_page() as page, serving(command("ui"), RAYIRL_HOME=home) as address:

        def assert_best_first():
            first = page.locator(".ag-row[row-index='0']")
            first.get_by_role("link", name="seed=2 batch_size=2").wait_for()
            first.get_by_text("202", exact=True).wait_for()

        page.goto(f"{address}/sweeps")
        page.get_by_role("link", name="walk").click()
        assert_best_first()

        page.evaluate(
            "Object.keys(localStorage).map(k => /Page/.test(k) && delete localStorage[k])"
        )
        pages = f"{address}/#/experiments/{experiment.experiment_id}/runs"
        page.goto(f"{pages}/{runs['walk'].info.run_id}")
        page.get_by_text("cause: <b>no</b> *licence* [x](y) a|b").first.wait_for(state="attached")
        links = {
            name: page.get_by_role("link", name=name).get_attribute("href")
            for name in ("list them by score", "Open the report")
        }
        page.goto(f"{address}/{links['list them by score']}")
        assert_best_first()
        page.goto(f"{address}/{links['Open the report']}")
        page.frame_locator("iframe").get_by_text("rayirl run report/best.yaml").wait_for()
        page.goto(
            f"{pages}/{runs['seed=2 batch_size=2'].info.run_id}/artifacts/figures/episode.gif"
        )
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 61)")


def test_a_mistyped_model_is_told_from_an_outage(home):
    shutil.copytree(STORED / "sweep-1", home / "sweep-1")
    in_process("sync", "sweep-1")
    client = tracking.connect()
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    parent = next(run.info for run in runs if "rayirl.trial" not in run.data.tags)
    child = next(run.info for run in runs if "rayirl.trial" in run.data.tags)
    for name in ("walker", "empty"):
        client.create_registered_model(name)
    client.create_model_version("walker", f"{child.artifact_uri}/model", child.run_id)
    client.set_registered_model_alias("walker", "champion", "1")
    for name in ("walker/1", "walker/latest", "walker@champion", "walker@latest"):
        assert rayirl.load(f"models:/{name}").can("act")
    choices = "Give models:/walker/1, which is the newest, or models:/walker@champion."
    for name, message in {
        "models:/wakler/1": "Did you mean 'walker'?",
        "models:/walker/2": f"'walker' has no version '2'. {choices}",
        "models:/walker@champ": f"'walker' has no alias 'champ'. {choices}",
        "models:/walker": f"it names no version. {choices}",
        "models:/empty/1": "'empty' is registered, but has no versions.",
        "runs:/0": "has no run with that id.",
        f"runs:/{parent.run_id}": "Name the run of a finished trial.",
    }.items():
        with pytest.raises(rayirl.InputError) as raised:
            rayirl.load(name)
        assert message in str(raised.value)
        assert "could not be used" not in str(raised.value)
