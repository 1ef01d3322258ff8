"""How well inverse RL does, beside rewards that need no learning and beside cloning.

CARTPOLE_DEMOS=final.npz python benchmarks/irl.py [lakes] [hard] [fall] [pole] [baselines]
    [survival] [dominance] [reading]

CARTPOLE_DEMOS is imitation's tests/testdata/expert_models/cartpole_0/rollouts/final.npz.
"""

import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import header, main, row, spread, sweep
from irl_tasks import FALL, POLE, PUSH_RIGHT, TWINS, big_lake, lake
from local import local_sweep

from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import Trajectory, join
from rayirl.envs.solvable import find_mdp
from rayirl.irl.benchmark import TabularBenchmark

SEEDS = range(100, 110)
EXACT = ["normalised_return", "replanned_return", "transferred_return", "rank", "starc"]
RATES = {
    "bc": ("lr", [3e-4, 1e-3, 3e-3]),
    "maxent_irl": ("lr", [0.01, 0.03, 0.1]),
} | dict.fromkeys(["gcl", "gail", "airl", "wail"], ("reward_lr", [3e-4, 1e-3, 3e-3]))


def learn(task, seed, algorithm, demos=None, run=sweep, **keys):
    """The trials of one seed, on demonstrations of its own unless `demos` names some."""
    if demos is None and "reward_from" not in keys and "wrappers" not in keys:
        demos = Path(os.environ["RAYIRL_HOME"]) / "demos.parquet"
        write_table(task.demos(seed), demos)
    return run(
        **{"name": "irl", "seeds": [seed]} | keys,
        env=task.env,
        env_config=task.config,
        algorithm=algorithm,
        params={"gamma": task.gamma},
        demos=demos,
        stop={"env_steps": task.steps},
        evaluation={"env_config": task.other_dynamics, "every": task.steps},
    )


def controls(task, seed):
    """The replanned score of a constant reward of each sign, and of +1 where most demos end."""
    benchmark = TabularBenchmark(*find_mdp(task.env_spec.make()), task.gamma)
    table, demos = benchmark.table, task.demos(seed)
    usual_end = np.bincount(demos.next_obs[""][demos.last_steps]).argmax()
    rewards = (1, -1, table.next_state == usual_end)
    return [benchmark.replanned(replace(table, reward=r + 0 * table.reward)) for r in rewards]


def exact_rows(tasks):
    columns = ["Agent", "Replanned", "Transfer", "Rank", "STARC", "+1", "-1", "End bonus", "`bc`"]
    header("Task", *columns)
    for name, (task, seeds) in tasks.items():
        scores = []
        for seed in SEEDS[:seeds]:
            ours, clone = (trial.metrics for trial in learn(task, seed, ["dist_irl", "bc"]))
            found = [ours.get(f"irl/{key}", np.nan) for key in EXACT]
            scores.append([*found, *controls(task, seed), clone["irl/normalised_return"]])
        agent, replanned, *rest = np.transpose(scores)
        means = (f"{each.mean():.2f}" for each in rest)
        row(name, spread(agent, min, 2), spread(replanned, min, 2), *means)


def both_ways(name, make, seeds):
    return {f"{name}, slippery": (make(True), seeds), f"{name}, not slippery": (make(False), seeds)}


LAKES = (
    both_ways("4x4, 10 demos", lambda slippery: lake(slippery, 10), 10)
    | both_ways("4x4, 100 demos", lambda slippery: lake(slippery, 100), 10)
    | both_ways("8x8, 100 demos", big_lake, 3)
)


HARD = (
    both_ways("Costly cells", lambda s: lake(s, 100, "irl_envs:CostlyLake-v0"), 3)
    | both_ways("Endless goal", lambda s: lake(s, 100, "irl_envs:EndlessLake-v0"), 3)
    | {"Twin actions": (TWINS, 10)}
)


def dominance():
    """The tasks of `lakes`, `hard`, `fall` and `pole`, under `objective: dominance`."""
    method = {"dist_irl": {"objective": "dominance"}}
    header("Task", "Agent", "Replanned", "Transfer")
    for name, (task, _) in (LAKES | HARD).items():
        trials = [learn(task, seed, method, run=local_sweep)[0] for seed in SEEDS[:5]]
        row(
            name,
            *(
                spread((t.metrics.get(f"irl/{key}", np.nan) for t in trials), min, 2)
                for key in EXACT[:3]
            ),
        )
    header("Task", "Return")
    tasks = {"Clock": (FALL, None), "1 episode": (POLE, None)}
    for name, (task, demos) in (
        tasks | {"57 episodes": (POLE, os.environ["CARTPOLE_DEMOS"])}
    ).items():
        trials = [learn(task, seed, method, demos, local_sweep)[0] for seed in SEEDS[:5]]
        row(name, spread((trial.metrics["eval/return_mean"] for trial in trials), min, 1))


def fall():
    """With no table, a fresh `flow_dqn` trains on each reward."""
    returns = defaultdict(list)
    for seed in SEEDS[:3]:
        demos = FALL.demos(seed)
        seen = demos.next_obs[""]
        ends = {"ends": seen[demos.last_steps], "scale": seen.std(0)}
        agent, clone = learn(FALL, seed, ["dist_irl", "bc"])
        (again,) = learn(FALL, seed, "flow_dqn", name="again", reward_from=agent.model)
        wrappers = [{"each_step": 1}, {"each_step": -1}, ends]
        grid = {"grid": [[{"irl_envs:ControlReward": each}] for each in wrappers]}
        trials = [agent, again, *learn(FALL, seed, "flow_dqn", wrappers=grid), clone]
        returns["Expert"].append(demos.returns.mean())
        names = ["Agent", "Trained afresh", "+1", "-1", "End bonus", "`bc`"]
        for name, trial in zip(names, trials, strict=True):
            returns[name].append(trial.metrics["eval/return_mean"])
    header(*returns)
    row(*(spread(each, min, 1) for each in returns.values()))


def pole():
    header("CartPole", "`dist_irl`", "`bc`")
    for name, demos in {"57 episodes": os.environ["CARTPOLE_DEMOS"], "1 episode": None}.items():
        trials = zip(*(learn(POLE, s, ["dist_irl", "bc"], demos) for s in SEEDS[:5]), strict=True)
        row(name, *(spread((t.metrics["eval/return_mean"] for t in e), min, 0) for e in trials))


def baselines():
    """Each method at the best of three learning rates, judged by its agent and then its reward."""
    methods = {name: {key: {"grid": rates}} for name, (key, rates) in RATES.items()}
    methods["dist_irl"] = methods["gail"] | {"objective": "printed"}
    exact = [f"irl/{key}" for key in EXACT[:3]]
    header("Task", *(f"`{name}`" for name in methods))
    for name, slippery in {"Slippery lake": True, "Lake": False}.items():
        row(name, *_best(lake(slippery, 10, steps=10_000), methods, exact, 2).values())
    tableless = {name: params for name, params in methods.items() if name != "maxent_irl"}
    task, demos = replace(POLE, steps=15_000), os.environ["CARTPOLE_DEMOS"]
    found = _best(task, tableless, ["eval/return_mean"], 0, demos)
    row("CartPole", *(found.get(name, "") for name in methods))


def survival():
    """The length of the agent's episodes, where the expert lets the pole fall at once."""
    methods = ["gail", "gcl", "wail"]
    trials = zip(*(learn(PUSH_RIGHT, seed, methods) for seed in SEEDS[:3]), strict=True)
    shown = spread((PUSH_RIGHT.demos(seed).lengths.mean() for seed in SEEDS[:3]), digits=1)
    header("Expert", *(f"`{name}`" for name in methods))
    row(shown, *(spread((t.metrics["eval/length_mean"] for t in e), digits=1) for e in trials))


def _best(task, methods, keys, digits, demos=None):
    by_rate, best = defaultdict(list), {}
    for trial in learn(task, SEEDS[0], methods, demos, seeds=SEEDS[:3]):
        scores = [trial.metrics[key] for key in keys if key in trial.metrics]
        by_rate[trial.algorithm, trial.config_id].append(scores)
    for (name, _), scores in by_rate.items():
        means = np.mean(scores, 0).round(digits).tolist()
        best[name] = max(best.get(name, means), means)
    return {name: " / ".join(f"{x:.{digits}f}" for x in means) for name, means in best.items()}


READ = """
import sys, time, psutil
from rayirl import read_demos
before, began = psutil.Process().memory_info().rss, time.perf_counter()
demos = read_demos(sys.argv[1])
seconds = time.perf_counter() - began
peak = next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith("VmHWM")) * 1024
print(seconds, (peak - before) / 1e6, sum(x.nbytes for x in demos.columns().values()) / 1e6)
"""


def reading():
    rng, path = np.random.default_rng(0), Path(os.environ["RAYIRL_HOME"]) / "million.parquet"
    episodes = (
        Trajectory({"": rng.random((501, 16), "f4")}, rng.integers(4, size=500), np.ones(500), True)
        for _ in range(2_000)
    )
    write_table(join(path, episodes, ends_known=True), path)
    seconds, peak, arrays = subprocess.check_output([sys.executable, "-c", READ, path]).split()
    header("A million steps of 16 numbers", "Seconds", "Peak memory, MB", "The arrays, MB")
    row("Parquet", f"{float(seconds):.1f}", f"{float(peak):.0f}", f"{float(arrays):.0f}")


if __name__ == "__main__":
    main(
        lakes=lambda: exact_rows(LAKES),
        hard=lambda: exact_rows(HARD),
        dominance=dominance,
        fall=fall,
        pole=pole,
        baselines=baselines,
        survival=survival,
        reading=reading,
    )
