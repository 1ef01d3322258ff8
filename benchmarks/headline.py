"""Every figure of speed, each beside its peer. It takes about 40 minutes, and both cores.

python benchmarks/headline.py [PART ...], where the parts are updates, race, growth, many_trials,
inverse_rl, rollouts, imports, cores, overhead and first_run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch
from cameo_speed import rollouts
from cameo_tasks import task_of
from common import SEEDS, header, main, row
from speed import inverse_rl, updates_per_second

import rayirl
from rayirl.cameo.search import Search, local_workers
from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import Trajectory, join
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.privacy import environment

POLE = {"env": "CartPole-v1", "algorithm": "flow_dqn"}
GOAL, BUDGET, EVALUATE_EVERY = 475, 50_000, 1_024


def ours(seed, **params):
    """As `tune_configs/cartpole.yaml`."""
    from rayirl.algorithms import FlowDQNConfig

    config = FlowDQNConfig().environment(POLE["env"]).debugging(seed=seed)
    algo = config.training(n_step=3, schedule_steps=BUDGET, **params).build_algo()
    while True:
        algo.train()
        yield algo.get_model().act_batch


def zoo(seed):
    """RL Zoo's settings. `learn` is called in parts, so its schedule of epsilon is set here."""
    from sb3_contrib import QRDQN

    model = QRDQN(
        "MlpPolicy", POLE["env"], learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1_000, target_update_interval=10, train_freq=256, gradient_steps=128,
        policy_kwargs={"net_arch": [256, 256], "n_quantiles": 10}, seed=seed, device="cpu",
    )  # fmt: skip
    model.exploration_schedule = lambda _: max(1 - 0.96 * model.num_timesteps / 0.16 / BUDGET, 0.04)
    while True:
        model.learn(EVALUATE_EVERY, reset_num_timesteps=False)
        yield lambda seen: model.predict(np.array(seen), deterministic=True)[0].tolist()


def time_to_goal(policies):
    """CPU-seconds and thousands of steps. Looks are not timed; one that passes plays 50 more."""
    evaluator, spent = Evaluator(EnvSpec(id=POLE["env"]), 10), 0
    for look in range(1, BUDGET // 1000 + 1):
        began = time.process_time()
        policy = next(policies)
        spent += time.process_time() - began
        rounds = (evaluator.play(policy, seeds) for seeds in (range(5), range(5, 55)))
        if all(fmean(episode.env_return for episode in each) >= GOAL for each in rounds):
            return spent, look
    return np.inf, np.inf


def race():
    torch.set_num_threads(1)
    for learner in (ours, zoo):  # Their imports.
        next(learner(0))
    found = np.array([[time_to_goal(each(seed)) for each in (ours, zoo)] for seed in SEEDS])
    header("To a CartPole score of 475", "CPU-seconds of each seed", "Median", "Thousand steps")
    for name, (seconds, looks) in zip(
        ("`flow_dqn`", "RL Zoo's QR-DQN"), found.transpose(1, 2, 0), strict=True
    ):
        each = "; ".join(f"{x:.1f}" for x in sorted(seconds))
        row(name, each, f"{median(seconds):.1f}", f"{median(looks):.0f}")


def imports():
    header("Command", "Seconds", "Of torch, Ray and MLflow it imports")
    for word in ("--help", "list"):
        words, began = [sys.executable, "-X", "importtime", "-m", "rayirl", word], time.monotonic()
        lines = subprocess.run(
            words, capture_output=True, text=True, check=True
        ).stderr.splitlines()
        heavy = {line.rpartition("| ")[2].strip() for line in lines} & {"torch", "ray", "mlflow"}
        row(f"`rayirl {word}`", f"{time.monotonic() - began:.1f}", ", ".join(heavy) or "none")


def whole_command(cores, **experiment):
    """Its wall time, and its trials."""
    with tempfile.TemporaryDirectory() as home:
        (file := Path(home, "timed.yaml")).write_text(json.dumps(POLE | experiment))
        allowed, began = sorted(os.sched_getaffinity(0))[:cores], time.monotonic()
        printed = subprocess.check_output(
            [sys.executable, "-m", "rayirl", "run", file, "--json"],
            env=os.environ | {"RAYIRL_HOME": home},
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        return time.monotonic() - began, json.loads(printed)["trials"]


def cores():
    sweep = {"seeds": list(range(8)), "stop": {"env_steps": 50_000}}
    one, two = (whole_command(count, **sweep)[0] for count in (1, 2))
    header("8 trials of 50,000 steps", "One core", "Two", "Ratio")
    row("Seconds", f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f} x")


def overhead():
    """All but training counts: start-up, checkpoints, final evaluations, figures, MLflow.

    On CartPole the predictions are mostly off, so that each trial ends by fitting a critic.
    """
    header("8 trials of a minute on two cores", "Training", "The whole command", "Overhead")
    for name, params in {
        "Defaults": {},
        "`evaluation_updates: 1`": {"evaluation_updates": 1},
    }.items():
        wall, trials = whole_command(2, seeds=list(range(8)), stop={"seconds": 60}, params=params)
        training = sum(trial["metrics"]["seconds"] for trial in trials) / 2
        row(name, f"{training:.0f} s", f"{wall:.0f} s", f"{wall / training - 1:.1%}")


def first_run():
    """With an empty cache of compiled kernels, and then again."""
    header("Seconds", "First run", "Second", "Difference")
    for algorithm, env in ("flow_dqn", "CartPole-v1"), ("flow_sac", "Pendulum-v1"):
        sweep = {"algorithm": algorithm, "env": env, "seeds": [0, 1], "stop": {"env_steps": 3_000}}
        with tempfile.TemporaryDirectory() as cache, environment({"NUMBA_CACHE_DIR": cache}):
            first, second = (whole_command(2, **sweep)[0] for _ in range(2))
        row(f"`{algorithm}`", f"{first:.0f}", f"{second:.0f}", f"{first - second:.0f}")


def many_trials():
    from driver import lost_time  # It imports Tune.

    header("1,000 trials at once", "Time lost to the driver, mean", "Worst trial")
    for name, is_blocking in ("As they report", False), ("If each waited every second", True):
        lost = lost_time(1_000, is_blocking)
        row(name, f"{fmean(lost):.2%}", f"{max(lost):.2%}")


def growth():
    """Memory is the peak that Python and NumPy allocate, in a second run."""

    def steps(thousands):
        policies = ours(0, buffer_size=5_000)
        return lambda: [next(policies) and None for _ in range(thousands)]

    def demonstrations(episodes):
        episode = Trajectory(
            {"": np.random.default_rng(0).random((101, 4))}, np.zeros(100, int), None, True
        )
        path = Path(os.environ["RAYIRL_HOME"], "demos.parquet")
        write_table(join("", [episode] * episodes, ends_known=True), path)
        return lambda: rayirl.read_demos(path)

    def chains(count):
        task = task_of("CartPole")
        task = task.model_copy(update={"params": task.params.model_copy(update={"chains": count})})
        search = Search(task, 0, 1, local_workers(task))

        def work():
            while search.env_steps < 3e5 * count:
                search.round()

        return work

    header("Ten times the", "CPU-seconds", "Ratio", "MB")
    for prepare, size in ((steps, 6), (demonstrations, 1000), (chains, 32)):
        prepare(size)()
        seconds, peaks = [], []
        for count in (size, 10 * size):
            work, began = prepare(count), time.process_time()
            work()
            seconds.append(time.process_time() - began)
            work = prepare(count)
            tracemalloc.start()
            work()
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
            tracemalloc.stop()
        row(
            prepare.__name__,
            "; ".join(f"{x:.2f}" for x in seconds),
            f"{seconds[1] / seconds[0]:.1f} x",
            "; ".join(peaks),
        )
    tiny = {"env": "rayirl/Modes-v0", "stop": {"env_steps": 8}, "evaluation": {"episodes": 1}}
    few, many = (whole_command(2, seeds=list(range(count)), **tiny)[0] for count in (10, 100))
    row("trials (wall time)", f"{few:.0f}; {many:.0f}", f"{many / few:.1f} x", "")


if __name__ == "__main__":
    on_ray = {
        "updates": updates_per_second,
        "race": race,
        "growth": growth,
        "many_trials": many_trials,
    }
    alone = {
        part.__name__: part for part in (inverse_rl, rollouts, imports, cores, overhead, first_run)
    }
    main(ray=False, **{name: embedded_ray()(part) for name, part in on_ray.items()}, **alone)
