"""Inverse RL with continuous actions, beside cloning, constant rewards and imitation's GAIL.

PENDULUM_DEMOS is imitation's tests/testdata/expert_models/pendulum_0/rollouts/final.npz.
HOPPER_DEMOS is OPOLO's expert_logs/expert_data_no_img_Hopper_scores_3500_episodes_10.npz.
PEER_PYTHON has imitation==1.0.1, 'mujoco<3.2' and imageio. Set RAYIRL_HOME to be able to resume.
"""

import os
import subprocess
from pathlib import Path
from statistics import fmean

import numpy as np
from common import HERE, SEEDS, header, main, resumable, row, spread
from continuous_tasks import convert_hopper, maze_demos

import rayirl
from rayirl.data.demos.table_files import write_table
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec

EPISODES = 50


def scratch(name):
    (home := Path(os.environ["RAYIRL_HOME"])).mkdir(parents=True, exist_ok=True)
    return home / name


def trials(name, env, algorithm, steps, seeds, **keys):
    experiment = {"name": name, "env": env, "algorithm": algorithm, "stop": {"env_steps": steps}}
    return resumable(experiment | {"evaluation": {"episodes": EPISODES}} | keys, seeds=seeds).trials


def returns(trials):
    return [trial.metrics["eval/return_mean"] for trial in trials]


def played(env, policy=None):
    """Return the mean return of a policy, or of random play."""
    evaluator = Evaluator(env, 10)
    (space := evaluator.envs[0].action_space).seed(0)
    episodes = evaluator.play(policy or (lambda seen: [space.sample() for _ in seen]), range(200))
    return fmean(each.env_return for each in episodes)


def controls(name, env, steps, seeds, **keys):
    """Return the scores of `sac` on a constant reward of each sign."""
    found = {}
    for word, sign in {"plus": 1, "minus": -1}.items():
        constant = {"wrappers": [{"irl_envs:ControlReward": {"each_step": sign}}]} | keys
        trained = trials(f"{name}-{word}", env, "sac", steps, seeds, **constant)
        found[f"Control: a reward of {sign:+} a step"] = returns(trained)
    return found


def table(title, scores, zero, one):
    header(title, "Return", f"Normalised: 0 is {zero:,.1f}, and 1 is {one:,.1f}")
    for name, each in scores.items():
        row(name, spread(each, min, 1), spread((np.array(each) - zero) / (one - zero), min, 2))


def pendulum():
    env, path = "Pendulum-v1", os.environ["PENDULUM_DEMOS"]
    demos = {"path": path, "episodes": 1}
    scores = {
        f"`{name}`": returns(trials(f"pendulum-{name}", env, name, 20_000, SEEDS, demos=demos))
        for name in ("dist_irl", "bc")
    }
    scores |= controls("pendulum", env, 20_000, SEEDS)
    ends = played(EnvSpec(id=env)), rayirl.read_demos(path).returns.mean()
    table("Pendulum, one episode", scores, *ends)


def imitation_gail(demos, seed, seconds):
    """Return the peer's env steps and score. The result is kept, so that a run can resume."""
    if not (kept := scratch(f"gail-{seed}.txt")).exists():
        obs, next_obs, path = demos.obs[""], demos.next_obs[""], scratch("hopper.npz")
        np.savez(path, obs=obs, acts=demos.action, next_obs=next_obs, dones=demos.terminated)
        arguments = [HERE / "imitation_hopper_peer.py", path, seed, seconds]
        command = [os.environ["PEER_PYTHON"], *map(str, arguments)]
        kept.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return tuple(map(float, kept.read_text().split()[-2:]))


def hopper():
    env, steps, seeds = "Hopper-v5", 200_000, SEEDS[:3]
    path = convert_hopper(os.environ["HOPPER_DEMOS"], scratch("hopper.csv"))
    demos = {"path": path, "episodes": 3}
    ours = trials("hopper-dist_irl", env, "dist_irl", steps, seeds, demos=demos)
    cloned = trials("hopper-bc", env, "bc", steps, seeds, demos=demos)
    seconds = [trial.metrics["cpu_seconds"] for trial in ours]
    peer = [imitation_gail(rayirl.read_demos(demos), *x) for x in zip(seeds, seconds, strict=True)]
    peer_steps, peer_scores = zip(*peer, strict=True)
    scores = {
        f"`dist_irl`, in {fmean(seconds):.0f} CPU-seconds": returns(ours),
        "`bc`": returns(cloned),
        f"imitation's GAIL, for as long: {fmean(peer_steps):,.0f} steps": peer_scores,
    }
    keys = {"reward_from": str(ours[0].model), "params": {"gamma": 0.96}}
    new = trials("hopper-new", env, "flow_sac", steps // 2, seeds[:1], **keys)
    scores["A new `flow_sac` on the first seed's reward"] = returns(new)
    scores |= controls("hopper", env, steps, seeds[:1])
    table("Hopper, three episodes", scores, 0, rayirl.read_demos(path).returns.mean())


def maze():
    env, steps, moved = "rayirl/PointMaze-v0", 20_000, {"env_config": {"gap": "left"}}
    write_table(maze_demos(), path := scratch("maze.csv"))
    learnt, cloned = (
        trials(f"maze-{name}", env, name, steps, SEEDS, demos=str(path), params=params)
        for name, params in {"dist_irl": {"target_entropy": 0.5}, "bc": {}}.items()
    )
    agent = moved | {"params": {"n_step": 1, "warmup_steps": 5_000}}
    true = returns(trials("maze-true", env, "flow_sac", steps * 3 // 2, SEEDS, **agent))
    new = []
    for seed, trial in zip(SEEDS, learnt, strict=True):
        keys = agent | {"reward_from": str(trial.model)}
        new += returns(trials(f"maze-new-{seed}", env, "flow_sac", steps * 3 // 2, [seed], **keys))
    spec = EnvSpec(id=env, config=moved["env_config"])
    scores = {"`flow_sac` on the true reward": true, "`flow_sac` on the learnt reward": new}
    for name, each in {"`bc`": cloned, "`dist_irl`": learnt}.items():
        policies = (rayirl.load(trial.model).act_batch for trial in each)
        scores[f"The policy of {name}"] = [played(spec, policy) for policy in policies]
    scores |= controls("maze", env, steps, SEEDS, **moved)
    table("The maze, after the wall moved", scores, played(spec), fmean(true))


if __name__ == "__main__":
    main(pendulum=pendulum, hopper=hopper, maze=maze)
