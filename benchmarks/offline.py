"""Offline RL and inverse RL, beside cloning, d3rlpy and SEABO. Set RAYIRL_HOME to resume.

D3RLPY_PYTHON is a Python with d3rlpy, Box2D and pygame.
"""

import os
import subprocess
from dataclasses import replace
from statistics import fmean

import numpy as np
from common import HERE, SEEDS, header, main, resumable, row, spread
from offline_logs import (
    GAMMA,
    LAKE,
    LANDER,
    PENDULUM,
    TAXI,
    TablePolicy,
    log,
    record,
    scratch,
    snapshots,
)
from scipy.spatial import KDTree

import rayirl
from rayirl.data.demos.table_files import write_table

EPISODES = 30
AGENTS = {LANDER: ("flow_dqn", 10_000), PENDULUM: ("flow_sac", 4_000)}
PEERS = {LANDER: ["DiscreteCQL"], PENDULUM: ["CQL", "IQL", "TD3PlusBC"]}


def trials(name, algorithm, updates, **keys):
    """Train with the default params. Evaluations are kept short, since only the policy counts."""
    experiment = {"name": name, "algorithm": algorithm, "stop": {"updates": updates}}
    experiment["evaluation"] = {"episodes": EPISODES, "every": 10**9}
    experiment["params"] = {"evaluation_updates": 100}
    return resumable(experiment | keys, seeds=SEEDS).trials


def returns(trials):
    return [trial.metrics["eval/return_mean"] for trial in trials]


def tabular():
    header(
        "Share of the optimum", "Steps", "The logging policy, less its noise", "`flow_dqn`", "`bc`"
    )
    for env, wrong, episodes, budget in ((LAKE, 0.3, 10_000, 8_000), (TAXI, 0.03, 3_000, 20_000)):
        logger = TablePolicy(env, wrong)
        path, table = record(f"{env}-flawed", [logger], episodes, epsilon=0.5), logger.table
        states = list(range(len(logger.policy)))

        def share(policy, table=table):
            return table.start_value(GAMMA, np.array(policy)) / table.start_value(GAMMA)

        cells = []
        for name, updates in {"flow_dqn": budget, "bc": 2_000}.items():
            models = [
                rayirl.load(t.model)
                for t in trials(f"{env}-{name}", name, updates, dataset=path, env=env)
            ]
            cells.append(spread((share(each.act_batch(states)) for each in models), min))
        row(env, f"{len(rayirl.read_demos(path)):,}", f"{share(logger.policy):.3f}", *cells)


def d3rlpy(name, env, path, seed, seconds):
    """Return the peer's updates and score. The result is kept, so that a run can resume."""
    if not (kept := scratch(f"{name}-{os.path.basename(path)}-{seed}.txt")).exists():
        demos, arrays = rayirl.read_demos(path), kept.with_suffix(".npz")
        ends = {"terminals": demos.terminated, "timeouts": demos.truncated}
        np.savez(
            arrays, observations=demos.obs[""], actions=demos.action, rewards=demos.reward, **ends
        )
        arguments = [HERE / "d3rlpy_peer.py", name, env, arrays, seed, seconds, EPISODES]
        command = [os.environ["D3RLPY_PYTHON"], *map(str, arguments)]
        kept.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return tuple(map(float, kept.read_text().split()[-2:]))


def control(env, qualities=("medium", "mixed")):
    algorithm, updates = AGENTS[env]
    peers = (f"d3rlpy's {name}, for twice as long" for name in PEERS[env])
    header(env, "Logged", f"`{algorithm}`, {updates:,} updates", "`bc`", *peers)
    for quality in qualities:
        keys = {"env": env, "dataset": (path := log(env, quality))}
        ours = trials(f"{env}-{quality}", algorithm, updates, **keys)
        seconds = [trial.metrics["cpu_seconds"] for trial in ours]
        cells = [f"{spread(returns(ours), min, 0)} in {fmean(seconds):.0f} s"]
        cells.append(spread(returns(trials(f"{env}-{quality}-bc", "bc", updates, **keys)), min, 0))
        for name in PEERS[env] if quality != "random" else ():
            runs = [
                d3rlpy(name, env, path, seed, 2 * x) for seed, x in zip(SEEDS, seconds, strict=True)
            ]
            made, scores = zip(*runs, strict=True)
            cells.append(f"{spread(scores, min, 0)}, {fmean(made):,.0f} updates")
        row(quality, f"{rayirl.read_demos(path).returns.mean():.0f}", *cells)


def seabo(path, expert_path):
    """Return a copy of a log with SEABO's reward (Lyu et al., 2024), exp(-d / 2 |A|).

    d is the distance from (s, a, s') to the nearest demonstrated step.
    """
    logged, expert = rayirl.read_demos(path), rayirl.read_demos(expert_path)
    steps, demonstrated = (np.c_[x.obs[""], x.action, x.next_obs[""]] for x in (logged, expert))
    reward = np.exp(-0.5 * KDTree(demonstrated).query(steps)[0] / logged.action[0].size)
    write_table(
        replace(logged, reward=reward), to := scratch(f"{os.path.basename(path)}-seabo.parquet")
    )
    return str(to)


def inverse(env):
    (algorithm, updates), expert = AGENTS[env], snapshots(env)[-1:]
    path, demos = (
        log(env, "mixed", rewards=False),
        record(f"{env}-expert", expert, 3, rewards=False),
    )
    runs = {
        "`dist_irl`": ("dist_irl", {"dataset": path, "demos": demos}),
        f"`{algorithm}` on SEABO's reward": (algorithm, {"dataset": seabo(path, demos)}),
        "`bc` on the three": ("bc", {"demos": demos}),
        "`bc` on the 200": ("bc", {"demos": path}),
    }
    zero, one = (
        rayirl.read_demos(x).returns.mean()
        for x in (log(env, "random"), record(f"{env}-score", expert, 100))
    )
    header(env, "Return", f"Normalised: 0 is {zero:,.0f}, and 1 is {one:,.0f}")
    for number, (label, (name, keys)) in enumerate(runs.items()):
        scores = np.array(
            returns(trials(f"{env}-inverse-{number}", name, updates, env=env, **keys))
        )
        row(label, spread(scores, min, 0), spread((scores - zero) / (one - zero), min, 2))


if __name__ == "__main__":
    main(
        tabular=tabular,
        pendulum=lambda: control(PENDULUM),
        lander=lambda: control(LANDER),
        random=lambda: [control(env, ["random"]) for env in AGENTS],
        inverse_pendulum=lambda: inverse(PENDULUM),
        inverse_lander=lambda: inverse(LANDER),
    )
