"""The speed of CAMEO's rollouts, and how a search scales over actors.

python benchmarks/cameo_speed.py [rollouts] [scale]
"""

import time
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
from cameo_tasks import new_search, task_of, validated
from common import header, main, row, sweep
from gymnasium.envs.classic_control import CartPoleEnv

from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.envs.spec import EnvSpec
from rayirl.service.records.trial_record import TrialRecord

ROUNDS = 5


class CustomCartPole(CartPoleEnv):
    """Stands in for a user's env: as a subclass, it gets no compiled step."""


class Slow(gymnasium.Env):
    """A point in the plane with a random start, whose every step computes or sleeps for a while."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, work=0, sleep=0.0):
        self.work, self.sleep = work, sleep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(0, 0.1, 2)
        return self.position, {}

    def step(self, action):
        sum(range(self.work))
        if self.sleep:
            time.sleep(self.sleep)
        self.position = self.position + 0.1 * action
        return self.position, -float(np.abs(action).sum()), False, False, {}


def gymnasium_loop(env, act, steps):
    def play():
        obs, _ = env.reset(seed=0)
        for step in range(steps):
            obs, _, terminated, truncated, _ = env.step(act(obs, step))
            if terminated or truncated:
                obs, _ = env.reset()
        return steps

    return play


def torch_loop(env_id):
    import torch

    torch.set_num_threads(1)
    env = gymnasium.make(env_id)
    sizes = env.observation_space.shape[0], int(env.action_space.n)
    net = torch.nn.Sequential(
        torch.nn.Linear(sizes[0], 8), torch.nn.ReLU(), torch.nn.Linear(8, sizes[1])
    )
    net.requires_grad_(False)
    return gymnasium_loop(env, lambda obs, _: int(net(torch.from_numpy(obs)).argmax()), 5_000)


def our_loop(task, thetas, episodes):
    evaluator, rng = PolicyEvaluator(task), np.random.default_rng(0)
    return lambda: evaluator.evaluate(thetas, episodes, rng).env_steps.sum()


def found_policies(name):
    search = new_search(name, seed=0)
    while search.env_steps < 1e7:
        search.round()
    return np.resize(validated(search), (64, search.task.architecture.size))


def compare(label, ours, peer):
    """Print both speeds and their ratio. The loops alternate, so that load affects them alike."""
    rates = []
    for _ in range(ROUNDS + 1):
        rates.append([])
        for play in (ours, peer):
            began = time.process_time()
            rates[-1].append(play() / (time.process_time() - began))
    ratio = median(a / b for a, b in rates[1:])
    speeds = (f"{median(column):,.0f}" for column in zip(*rates[1:], strict=True))
    row(label, *speeds, f"{ratio:,.0f} x" if ratio > 10 else f"{ratio:.2f} x")


def rollouts():
    header("Env steps per CPU-second", "Ours", "The other", "Ratio")
    found = {name: found_policies(name) for name in ("CartPole", "Acrobot")}
    for name, thetas in found.items():
        ours = our_loop(task_of(name), thetas, 200)
        compare(f"{name}, against Gymnasium with a torch policy", ours, torch_loop(f"{name}-v1"))
    own = EnvSpec(id="cameo_speed:CustomCartPole", config={"max_episode_steps": 500})
    ours = our_loop(task_of("CartPole").model_copy(update={"env": own}), found["CartPole"], 2)
    bare = gymnasium_loop(own.make(), lambda obs, step: step % 2, 50_000)
    compare("A user's env, against its bare `env.step`", ours, bare)


def steady_rate(actors, cpus, config):
    """Return a trial's env steps per second, leaving out its first two iterations."""
    (trial,) = sweep(
        name=f"scale {actors}",
        env="cameo_speed:Slow",
        env_config=config | {"max_episode_steps": 10},
        algorithm={
            "cameo": {
                "success_return": -12,
                "chains": 16 * actors,
                "episodes": 2,
                "max_policies": 4,
            }
        },
        resources={"actors": actors, "cpus_per_actor": cpus},
        stop={"iterations": 7},
        evaluation={"episodes": 1},
    )
    rows = [each["metrics"] for each in TrialRecord(Path(trial.model).parent).rows()]
    return (rows[-1]["env_steps"] - rows[1]["env_steps"]) / (
        rows[-1]["seconds"] - rows[1]["seconds"]
    )


def scale():
    header("Env steps per second, once running", "One actor", "Several", "Ratio")
    for label, actors, cpus, config in [
        ("An env that computes, 2 actors", 2, 1, {"work": 30_000}),
        ("An env that sleeps 2 ms, 16 actors on 1/8 CPU each", 16, 0.125, {"sleep": 0.002}),
    ]:
        one, several = (steady_rate(count, cpus, config) for count in (1, actors))
        row(label, f"{one:,.0f}", f"{several:,.0f}", f"{several / one:.2f} x")


if __name__ == "__main__":
    main(rollouts=rollouts, scale=scale)
