"""Exported policies under onnxruntime: the same actions as the model's, and the time for one.

python benchmarks/onnx_export.py          every head, bc and a CAMEO policy, on CartPole
python benchmarks/onnx_export.py risks    flow_dqn's file under each other risk measure
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import SEEDS, header, main, row, spread

from rayirl.agents.loop import OffPolicyLoop
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, local_workers
from rayirl.cameo.selection import select
from rayirl.cameo.task import Task
from rayirl.core.catalogue import HEADS
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.export.checking import same_actions
from rayirl.export.conversion import to_onnx
from rayirl.export.graphs import graph_of
from rayirl.irl.cloning import Cloning
from rayirl.irl.demo_params import CloningParams
from rayirl.irl.model import PolicyModel

POLE, OBSERVATIONS, ENV_STEPS = EnvSpec(id="CartPole-v1"), 10_000, 2_000
RUNTIME = """
import json, sys, time
import numpy as np, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("policy.onnx", options)
actions, seconds = [], []
for obs in np.load("obs.npy")[:, None]:
    began = time.perf_counter()
    outputs = session.run(None, {"obs": obs})
    seconds.append(time.perf_counter() - began)
    actions.append(outputs[0].item())
assert not {"torch", "rayirl"} & set(sys.modules)
print(json.dumps([actions, 1000 * np.mean(seconds)]))
"""
"""Runs in a process of its own: one observation at a time, with every output, on one thread."""


def observations(seed):
    """Return observations from random play."""
    rng, evaluator, seen = np.random.default_rng(seed), Evaluator(POLE, 16), []
    while len(seen) < OBSERVATIONS:
        seeds = rng.integers(2**31, size=64).tolist()
        played = evaluator.play(lambda obs: rng.integers(2, size=len(obs)), seeds, traced=True)
        seen += [obs for episode in played for obs, _ in episode.trace]
    return np.array(seen[:OBSERVATIONS])


def q_learner(name, seed):
    params = HEADS[name].params(schedule_steps=ENV_STEPS)
    return OffPolicyLoop.local(POLE, params, seed).run(ENV_STEPS).model()


def clone(seed):
    teacher, params, obs = q_learner("dqn", seed), CloningParams(), observations(seed + 1_000)
    expert = Transitions(obs, np.array(teacher.act_batch(obs)), obs, np.zeros(len(obs), bool))
    learner = Cloning(expert, teacher.encoding, teacher.actions, params, seed)
    for _ in range(300):
        learner.update(1e-3)
    return PolicyModel(params, learner.network, POLE, None)


def cameo_policy(seed):
    task = Task.from_env(POLE, CameoParams(success_return=100))
    search = Search(task, seed, 1, local_workers(task, 1))
    for _ in range(3):
        search.round()
    return select(search, POLE, 5, task.max_steps).policies[0]


def measure(model, seed):
    """Return the actions that differ, those of them that are no ties, and the ms for an action."""
    obs = observations(seed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.onnx").write_bytes(to_onnx(model).content)
        np.save(Path(folder, "obs.npy"), obs)
        printed = subprocess.check_output([sys.executable, "-c", RUNTIME], cwd=folder)
    actions, ms = json.loads(printed)
    wrong = ~same_actions(model, graph_of(model), obs, None, np.array(actions))
    return np.not_equal(actions, model.act_batch(obs)).sum(), wrong.sum(), ms


def table(trainers):
    total = f"Actions that differ, of {len(SEEDS) * OBSERVATIONS:,}"
    header("Model", total, "Not ties", "ms an action: mean (worst seed)")
    for name, train in trainers.items():
        differing, wrong, ms = zip(*(measure(train(seed), seed) for seed in SEEDS), strict=True)
        row(name, sum(differing), sum(wrong), spread(ms))


def models():
    heads = {name: lambda seed, name=name: q_learner(name, seed) for name in HEADS}
    table(heads | {"bc": clone, "cameo": cameo_policy})


def risks():
    trained = {seed: q_learner("flow_dqn", seed) for seed in SEEDS}
    measures = ("cvar", "wang", "mean_variance")
    table({risk: lambda seed, risk=risk: trained[seed].with_risk(risk) for risk in measures})


if __name__ == "__main__":
    sys.argv[1:] = sys.argv[1:] or ["models"]
    main(ray=False, models=models, risks=risks)
