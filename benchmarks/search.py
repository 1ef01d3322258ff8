"""The error rates of the report's winner test, the savings of halving, and the report's size.

python benchmarks/search.py [winners] [halving] [size]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import HERE, SEEDS, header, main, row, spread

import rayirl
from rayirl.report.ranking import iqm
from rayirl.report.verdict import ConfigScores, decide_winner
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.reporting import SweepReport

SWEEPS = 2000
SCORES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed up": lambda rng, size: rng.lognormal(size=size),
    "skewed down": lambda rng, size: -rng.lognormal(size=size),
    "capped": lambda rng, size: np.minimum(rng.normal(size=size), 0),
    "two peaks, even": lambda rng, size: rng.normal(20 * (rng.random(size) < 0.5)),
    "two peaks, rare": lambda rng, size: rng.normal(20 * (rng.random(size) < 0.2)),
    "0 or 1": lambda rng, size: 1.0 * (rng.random(size) < 0.5),
}


def winner(table):
    entrants = [
        ConfigScores(str(n), "", *each)
        for n, each in enumerate(zip(table, iqm(table), strict=True))
    ]
    return decide_winner(entrants, len(table)).winner


def winners():
    """Measure how often a winner is named among equal configurations, and among unequal ones."""
    rng, counts = np.random.default_rng(SEEDS[0]), (2, 3, 10, 50)
    header("False winners, worst of 3 to 10 seeds", *(f"{n} configurations" for n in counts))
    for name, sample in SCORES.items():
        worst = [
            max(
                np.mean([winner(each) is not None for each in sample(rng, (SWEEPS, count, seeds))])
                for seeds in (3, 4, 5, 7, 10)
            )
            for count in counts
        ]
        row(name, *(f"{rate:.1%}" for rate in worst))
    header("Seeds", "A gap of two deviations is named")
    for seeds in (3, 5, 8):
        sweeps = rng.normal([[0], [2]], size=(SWEEPS, 2, seeds))
        row(seeds, f"{np.mean([winner(each) == '1' for each in sweeps]):.0%}")


def halving():
    """Run one sweep with and without halving, and retrain each leader on fresh seeds."""
    header("Scheduler", "Env steps", "Leader", "Its return on fresh seeds")
    for scheduler in ("asha", "null"):
        changes = [f"name=by-{scheduler}", f"tune.scheduler={scheduler}", f"seeds={SEEDS[:3]}"]
        result = rayirl.run(HERE.parent / "tune_configs/search.yaml", changes, quiet=True)
        report = SweepReport.of([SweepRecord.find(result.name)])
        with tempfile.TemporaryDirectory() as folder:
            again = rayirl.run(report.write(Path(folder))["best"], quiet=True)
        steps = sum(trial.metrics["env_steps"] for trial in result.trials)
        leader = report.comparison.overall.rows[0].entrant.label
        row(scheduler, f"{steps:,}", leader, spread(again.scores(again.trials), min, 0))


def size():
    """Measure the report of simulated sweeps whose trials have 100 evaluations each."""
    sys.path.append(str(HERE.parent / "tests/support"))
    from browser import new_page
    from simulated_sweeps import planned, played

    params = {"lr": {"loguniform": [1e-5, 1e-1]}, "gamma": {"uniform": [0, 1]}}
    header("Trials", "CPU-seconds", "The page's KB", "Seconds to open it")
    for count in (100, 1000):
        more = {"seeds": SEEDS, "stop": {"env_steps": 100_000}, "tune": {"num_samples": count // 5}}
        record = planned(f"size-{count}", params=params, **more)
        record = played(
            record, lambda trial, steps: trial.params["gamma"] * steps + random.random()
        )
        began = time.process_time()
        path = Path(SweepReport.of([record]).write(record.folder.with_suffix(".report"))["html"])
        seconds = time.process_time() - began
        with new_page() as page:
            began = time.monotonic()
            page.goto(path.as_uri())
            row(
                count,
                f"{seconds:.1f}",
                path.stat().st_size // 1000,
                f"{time.monotonic() - began:.1f}",
            )


if __name__ == "__main__":
    main(winners=winners, halving=halving, size=size)
