"""`flow_dqn` beside RLlib's PPO and Stable-Baselines3's, by the example sweeps. Three seeds."""

import math
from statistics import fmean, median

from common import HERE, SEEDS, header, main, row, spread

import rayirl
from rayirl.service.records.record import SweepRecord

SOLVED = {"CartPole-v1": 475, "LunarLander-v3": 200}


def first_solved(record, trial, clock):
    """Return the `clock` at the first evaluation that reached the env's threshold, or infinity."""
    rows = [each["metrics"] for each in record.trials[trial.id].rows()]
    solved = (x[clock] for x in rows if x.get("eval/return_mean", -math.inf) >= SOLVED[trial.env])
    return next(solved, math.inf)


def compare(name):
    file = HERE.parent / f"tune_configs/{name}.yaml"
    result = rayirl.run(file, [f"seeds={SEEDS[:3]}"], overwrite=True, quiet=True)
    record = SweepRecord.find(result.folder)
    solved = "Solved after (median)"
    header(f"`{name}.yaml`", "Algorithm", "Env steps", "CPU seconds", "Final return", solved)
    for trials in sorted(result.groups(), key=lambda trials: trials[0].env):
        clocks = ("env_steps", "cpu_seconds")
        used = [f"{fmean(each.metrics[clock] for each in trials):,.0f}" for clock in clocks]
        steps, cpu = (median(first_solved(record, t, clock) for t in trials) for clock in clocks)
        final = spread([each.metrics["eval/return_mean"] for each in trials], min, 0)
        after = f"{steps:,.0f} steps, {cpu:.0f} s" if math.isfinite(steps) else "never"
        row(trials[0].env, f"`{trials[0].algorithm}`", *used, final, after)
    print(f"\nWith RAYIRL_HOME set, `rayirl report {name}` draws the curves.")


if __name__ == "__main__":
    main(equal_time=lambda: compare("baselines"), cartpole=lambda: compare("baselines_cartpole"))
