"""Off-policy evaluation against the truth. Each policy is evaluated on a log of its own seed."""

import numpy as np
import torch
from common import header, main, row, spread
from offline_logs import (
    CARTPOLE,
    GAMMA,
    LAKE,
    PENDULUM,
    FixedPolicy,
    Opposite,
    TablePolicy,
    record,
    snapshots,
)
from scipy.stats import spearmanr

from rayirl.core.training import EVALUATION_UPDATES
from rayirl.data.demos.source import DatasetSource
from rayirl.envs.episodes import Evaluator
from rayirl.evaluation.logged import evaluate_on_log
from rayirl.evaluation.observed import empirical_cvar
from rayirl.evaluation.off_policy import UNCOVERED

HORIZON, PLANT = 700, "rayirl/Plant-v0"
FIRST_SEED = 100


def estimated(policy, path, seed):
    torch.set_num_threads(1)
    return evaluate_on_log(policy, DatasetSource.of(path), GAMMA, EVALUATION_UPDATES, seed)


def played(policy, episodes):
    """Return discounted returns, which run on past the env's time limit as the estimate does."""
    evaluator = Evaluator(policy.env.with_config({"max_episode_steps": HORIZON}), 100)
    return np.array(
        [e.discounted_return(GAMMA) for e in evaluator.play(policy.act_batch, range(episodes))]
    )


def cases(env):
    """Return ten policies, their true values, and what writes a log for a seed."""
    if env == LAKE:
        policies = [TablePolicy(env, wrong / 20, wrong) for wrong in range(10)]
        truth = [each.table.start_value(GAMMA, each.policy) for each in policies]
        return (
            policies,
            truth,
            lambda seed: record("lake-half", policies[:1], 5_000, seed, epsilon=0.5),
        )
    policies = snapshots(env)
    truth = [played(each, 400).mean() for each in policies]
    episodes = {CARTPOLE: 300, PENDULUM: 400}[env]
    return (
        policies,
        truth,
        lambda seed: record(f"{env}-wide", policies, episodes, seed, epsilon=0.3),
    )


def values(envs=(LAKE, CARTPOLE, PENDULUM)):
    header(
        "Env",
        "True values",
        "Error, % of the range",
        "Rank correlation",
        "In the interval",
        "Its width, %",
        "Warned",
    )
    for env in envs:
        policies, truth, log = cases(env)
        found = [estimated(each, log(FIRST_SEED + i % 5), i) for i, each in enumerate(policies)]
        value = np.array([each.evaluation.value for each in found])
        low, high = np.array([each.evaluation.interval for each in found]).T
        row(
            env,
            f"{min(truth):.3g} to {max(truth):.3g}",
            spread(100 * np.abs(value - truth) / np.ptp(truth), max, 1),
            f"{spearmanr(value, truth).statistic:.2f}",
            f"{np.sum((low <= truth) & (truth <= high))} of 10",
            f"{100 * np.mean(high - low) / np.ptp(truth):.0f}",
            sum(any("Do not rely" in note for note in each.notes) for each in found),
        )


def tail():
    risky = FixedPolicy(PLANT, 1)
    truth = empirical_cvar(played(risky, 200_000), 0.05)
    logs = {
        seed: record("plant", [risky], 10_000, seed, epsilon=1)
        for seed in range(FIRST_SEED, FIRST_SEED + 5)
    }
    found = np.array(
        [
            estimated(risky, log, seed).evaluation.metrics(0.05)["ope/cvar"]
            for seed, log in logs.items()
        ]
    )
    header("Plant, from 10,000 random episodes", "Truth", "Estimates", "Error, %")
    estimates = "; ".join(f"{each:.1f}" for each in found)
    row("CVaR at 0.05", f"{truth:.1f}", estimates, spread(100 * np.abs(found / truth - 1), max, 0))


def uncovered():
    header("The policy, and its log", "Coverage", "Warned")
    left, expert = FixedPolicy(CARTPOLE, 0), snapshots(CARTPOLE)[-1]
    pairs = {
        "FrozenLake: optimal; always down": (TablePolicy(LAKE), FixedPolicy(LAKE, 1), {}),
        "CartPole: a good one; always left": (expert, left, {}),
        "CartPole: the opposite of a good one; that one": (Opposite(expert), expert, {}),
        "Pendulum: full torque; small noise": (
            FixedPolicy(PENDULUM, [2]),
            FixedPolicy(PENDULUM, [0]),
            {"std": 0.1},
        ),
    }
    for number, (name, (policy, logger, noise)) in enumerate(pairs.items()):
        seeds = range(FIRST_SEED, FIRST_SEED + 5)
        logs = [record(f"narrow-{number}", [logger], 60, seed, **noise) for seed in seeds]
        found = [evaluate_on_log(policy, DatasetSource.of(log), GAMMA, 200, 0) for log in logs]
        warned = sum(UNCOVERED in each.notes for each in found)
        row(name, spread((each.evaluation.coverage for each in found), max, 2), f"{warned} of 5")


if __name__ == "__main__":
    main(ray=False, values=values, tail=tail, uncovered=uncovered)
