"""Rare outcomes: how well each head learns them, and how reliably a trial notes a wrong prediction.

python benchmarks/tails.py [plant] [battery] [family] [notes]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from common import HERE, SEEDS, header, main, row, sweep
from joblib import Parallel, delayed
from scipy.stats import sem

import rayirl
from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.notes import training_notes
from rayirl.core.catalogue import find_algorithm
from rayirl.envs import plant as plant_module
from rayirl.envs.episodes import Evaluator, episode_seeds
from rayirl.envs.spec import EnvSpec
from rayirl.evaluation.calibration import Calibration
from rayirl.returns.atoms import Atoms

PLANT, GAMMA, LEVEL = "rayirl/Plant-v0", 0.99, 0.05
HEADS, FAMILY_STEPS = ["flow_dqn", "qr_dqn", "iqn", "c51"], 12_000
STARTS = np.random.default_rng(0).random((200, 3)) * [0, 1, 1]
EQUAL_STRATA_COMMIT = "6bd769f"  # Its flow misses rare outcomes, so its models deserve the note.


@cache
def true_returns(chance=0.01, outcome=-100, steps=5):
    """Two million discounted returns of always taking action 1, which is optimal, sorted."""
    rng, returns = np.random.default_rng(0), np.zeros(2_000_000)
    for step in range(steps):
        rare = rng.random(len(returns)) < chance
        returns += GAMMA**step * (rng.normal(2, 0.5, len(returns)) + outcome * (rare - chance))
    return np.sort(returns)


def is_noted(trial):
    return any("Do not rely" in note or "rare, large" in note for note in trial.notes)


@cache
def plant_trials():
    keys = {"stop": {"env_steps": 30_000}, "evaluation": {"episodes": 2000}}
    return sweep(name="plant", env=PLANT, algorithm="flow_dqn", seeds=SEEDS, **keys)


def plant():
    header("Plant, from [0, 0.5, 0.5]", "P(return < -40)", "CVaR at 0.05", "Mean")
    true = true_returns()
    found = [[np.mean(true < -40), true[: int(LEVEL * len(true))].mean(), true.mean()]]
    for trial in plant_trials():
        z = rayirl.load(trial.model).returns([0, 0.5, 0.5], 1)
        found.append([z.cdf(-40.0).item(), z.cvar(LEVEL).item(), z.mean.item()])
    names = ["Truth", *(f"Seed {seed}" for seed in SEEDS), "Mean of the seeds"]
    for name, (p, cvar, mean) in zip(names, [*found, np.mean(found[1:], 0)], strict=True):
        row(name, f"{p:.3f}", f"{cvar:.1f}", f"{mean:.1f}")


def battery():
    keys = {"stop": {"env_steps": 40_000}, "evaluation": {"episodes": 1000}}
    trials = sweep(
        name="battery",
        env="battery:Battery",
        algorithm={"flow_dqn": {"risk": "cvar"}},
        seeds=SEEDS,
        **keys,
    )
    header("Battery, seed", "Real CVaR at 0.1", "Predicted", "Noted")
    for trial in trials:
        cvars = (f"{trial.metrics[name]:.1f}" for name in ("eval/cvar", "eval/predicted_cvar"))
        row(trial.seed, *cvars, is_noted(trial))


def train(head, config, seed):
    """A trial's training loop, without Ray and the evaluations, which would add a third."""
    torch.set_num_threads(1)
    params, env_spec = (
        find_algorithm(head).params(schedule_steps=FAMILY_STEPS),
        EnvSpec(id=PLANT, config=config),
    )
    loop = OffPolicyLoop.local(env_spec, params, seed).run(FAMILY_STEPS)
    return loop.model(env=env_spec), loop.call_learner(training_notes)


def predicted_tails(head, config, seed):
    """The means [2, starts] of the worst and the best 5%, and whether a trial would note it."""
    model, notes = train(head, config, seed)
    played = Evaluator(model.env, 32).play(model.act_batch, episode_seeds(seed, "final", 100))
    z = model.returns_batch(STARTS, [1] * len(STARTS))
    upper = (z.mean - (1 - LEVEL) * z.cvar(1 - LEVEL)) / LEVEL
    return np.array([z.cvar(LEVEL), upper]), bool(notes + Calibration.of(model, played).notes())


def family():
    """A cell holds the mean absolute error ± its standard error, and how many seeds were noted."""
    header("Probability", "Outcome", "Steps", "Tail", "Truth", *(f"`{head}`" for head in HEADS))
    for outcome, steps, chance in product((-100, 100), (1, 20), (0.003, 0.01, 0.05)):
        config = {"chance": chance, "outcome": outcome, "steps": steps}
        jobs = (delayed(predicted_tails)(head, config, seed) for head in HEADS for seed in SEEDS)
        predicted, noted = map(np.array, zip(*Parallel(-1)(jobs), strict=True))
        true = true_returns(**config).reshape(round(1 / LEVEL), -1).mean(1)[[0, -1]]
        errors = np.abs(predicted - true[:, None]).mean(-1).T.reshape(2, len(HEADS), -1)
        for side, name in enumerate(["worst 5%", "best 5%"][: 1 + (outcome > 0)]):
            cells = [
                f"{x.mean():.1f} ± {sem(x):.1f} ({own.sum()})"
                for x, own in zip(errors[side], noted.reshape(len(HEADS), -1), strict=True)
            ]
            row(f"{chance:.1%}", f"{outcome:+}", steps, name, f"{true[side]:.1f}", *cells)


def equal_strata_models():
    """Train with the package as it was at that commit, and load the models with this one."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["git", "archive", EQUAL_STRATA_COMMIT, "rayirl"]
        archive = subprocess.check_output(command, cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        shutil.copy(plant_module.__file__, scratch)
        Path(scratch, "old.yaml").write_text(
            f"env: plant:Plant\nalgorithm: flow_dqn\nseeds: {SEEDS}\nstop: {{env_steps: 30000}}\n"
        )
        variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_A")}
        variables |= {"RAYIRL_HOME": scratch, "PYTHONPATH": scratch}
        command = [sys.executable, "-m", "rayirl", "run", "old.yaml"]
        subprocess.run(command, cwd=scratch, env=variables, check=True, capture_output=True)
        return [rayirl.load(folder) for folder in Path(scratch).glob("old/trials/*/model")]


def notes():
    trained = [rayirl.load(trial.model) for trial in plant_trials()]
    exact, atoms = rayirl.load(plant_trials()[0].model), torch.tensor(true_returns()[500::1000])
    exact.greedy_returns = lambda seen: Atoms(atoms.float().expand(len(seen), -1))
    exact.act_batch = lambda seen: [1] * len(seen)
    evaluator = Evaluator(exact.env, 32)
    header("Evaluations with the calibration note, on Plant", "100 episodes", "2,000 episodes")
    for name, models in {
        "Flows with equal strata": equal_strata_models(),
        "Today's flows": trained,
        "The exact distribution": [exact] * len(SEEDS),
    }.items():
        cells = []
        for episodes in (100, 2000):
            noted = []
            for seed, model in enumerate(models * 8):
                played = evaluator.play(model.act_batch, episode_seeds(seed, "notes", episodes))
                noted.append(bool(Calibration.of(model, played).errors()))
            cells.append(f"{sum(noted)} of {len(noted)}")
        row(name, *cells)


if __name__ == "__main__":
    main(plant=plant, battery=battery, family=family, notes=notes)
