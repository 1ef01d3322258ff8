"""The heads beside each other: scores, accuracy, risk, exploration and images.

python benchmarks/heads.py [control] [lander] [accuracy] [risk] [exploration] [minatar] [atari]
"""

import time
from collections import defaultdict
from statistics import fmean, median

import gymnasium
import numpy as np
import psutil
import torch
from common import HERE, SEEDS, header, main, row, spread, sweep

import rayirl
from rayirl.agents.collector import Collector
from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import DQNParams, QRParams
from rayirl.agents.replay import ReplayBuffer
from rayirl.core.catalogue import HEADS
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.nn.weights import weights_of
from rayirl.service.experiments.source import Source

CAR_STEPS = 60_000
RISK_SEEDS = list(range(100, 110))  # Five would hide an occasional fall.


def example(name, /, **changes):
    return sweep(**Source.of(HERE.parent / f"tune_configs/{name}.yaml").data | changes)


def by(trials, key, metric):
    scores = defaultdict(list)
    for trial in trials:
        scores[key(trial)].append(trial.metrics[metric])
    return scores


def control():
    header("Example", "Head", "Return")
    for name in ("cartpole", "acrobot", "mountain_car"):
        others = list(HEADS)[1:] if name == "cartpole" else ["qr_dqn"]
        for heads, seeds in ((["flow_dqn"], SEEDS), (others, SEEDS[:3])):
            trials = example(name, algorithm=heads, seeds=seeds)
            for head, returns in by(trials, lambda t: t.algorithm, "eval/return_mean").items():
                row(name, f"`{head}`", spread(returns, min, 0))


def lander():
    returns = (t.metrics["eval/return_mean"] for t in example("lunar_lander", seeds=SEEDS[:3]))
    header("Example", "Head", "Return")
    row("lunar_lander", "`flow_dqn`", spread(returns, min, 0))


def accuracy():
    heads = {"algorithm": list(HEADS), "seeds": SEEDS[:3], "evaluation": {"episodes": 10}}
    toys = {"grid": [f"rayirl/{name}-v0" for name in ("Modes", "Trimodal")]}
    trials = sweep(**heads, env=toys, stop={"env_steps": 20_000})
    trials += sweep(**heads, env="FrozenLake-v1", params={"gamma": 0.9}, stop={"env_steps": 50_000})
    errors = by(trials, lambda trial: (trial.algorithm, trial.env), "truth/w1")
    envs = list(dict.fromkeys(trial.env for trial in trials))
    header("W1", *envs)
    for head in HEADS:
        row(f"`{head}`", *(spread(errors[head, env]) for env in envs))


def walks_the_safe_route(model):
    """All the way: a policy may set out on it and then turn back for ever."""
    return [model.act(state) for state in (0, 2, 3, 4, 5)] == [1, 0, 0, 0, 0]


def risk():
    """The ledge is state 1 and action 0. Its exact CVaR is -20."""
    header("Params", "Seeds on the safe route", "Mean return", "CVaR", "Predicted", "The ledge's")
    cvar, keys = {"risk": "cvar"}, ("eval/return_mean", "eval/cvar", "eval/predicted_cvar")
    for head, params in [
        ("flow_dqn", {"risk": "mean"}),
        ("flow_dqn", cvar),
        ("flow_dqn", cvar | {"gamma": 0.9}),
        ("qr_dqn", cvar),
    ]:
        trials = example("risk", algorithm=head, params=params, seeds=RISK_SEEDS)
        models = [rayirl.load(trial.model) for trial in trials]
        means = (f"{fmean(trial.metrics[key] for trial in trials):.1f}" for key in keys)
        ledge = spread((float(model.returns(1, 0).cvar(0.1)) for model in models), digits=1)
        row(f"`{head}` {params}", sum(map(walks_the_safe_route, models)), *means, ledge)


class Watched(gymnasium.Wrapper):
    """Counts the steps of all its copies until one of them terminates."""

    steps, success = 0, None

    def __init__(self, config):
        super().__init__(gymnasium.make("MountainCar-v0"))

    def step(self, action):
        result = self.env.step(action)
        Watched.steps += 1
        Watched.success = Watched.success or (Watched.steps if result[2] else None)
        return result


def exploration():
    """The settings of the example, but for `exploration`."""
    from rayirl.algorithms import FlowDQNConfig

    example = Source.of(HERE.parent / "tune_configs/mountain_car.yaml").data
    params = example["params"] | {"schedule_steps": example["stop"]["env_steps"]}
    header("`exploration`", "Steps to the first success", "Median")
    for kind in ("epsilon", "optimism", "thompson", "curiosity"):
        found = []
        for seed in SEEDS:
            config = FlowDQNConfig().environment(Watched).debugging(seed=seed)
            algo = config.training(**params | {"exploration": kind}).build_algo()
            Watched.steps, Watched.success = 0, None
            while not Watched.success and Watched.steps < CAR_STEPS:
                algo.train()
            found.append(Watched.success or np.inf)
        *each, middle = (
            f"{x:,}" if x < np.inf else "none" for x in (*sorted(found), median(found))
        )
        row(f"`{kind}`", "; ".join(each), middle)


def minatar():
    """Stable-Baselines3 gets the same network, and the CPU time that our example took."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    class Convolution(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 16 * 8 * 8)
            self.layer = torch.nn.Conv2d(4, 16, 3)

        def forward(self, images):
            return self.layer(images.movedim(-1, 1)).relu().flatten(1)

    example = Source.of(HERE.parent / "tune_configs/minatar.yaml").data
    env_spec, steps = EnvSpec(id=example["env"]), example["stop"]["env_steps"]
    evaluator, rng = Evaluator(env_spec, 16), np.random.default_rng(0)

    def score(name, policy, steps=0, seconds=0):
        mean = fmean(episode.env_return for episode in evaluator.play(policy, range(100)))
        row(name, f"{steps:,}", f"{seconds:.0f}", f"{mean:.1f}")

    header("MinAtar Breakout", "Env steps", "CPU-seconds", "Return")
    score("Random", lambda seen: rng.integers(3, size=len(seen)))
    params, began = QRParams(**example["params"], schedule_steps=steps), time.process_time()
    loop = OffPolicyLoop.local(env_spec, params, SEEDS[0]).run(steps)
    seconds = time.process_time() - began
    score("`qr_dqn`", loop.model().act_batch, steps, seconds)
    peer = DQN(
        "MlpPolicy", env_spec.make(), learning_rate=2.5e-4, buffer_size=100_000,
        learning_starts=5_000, target_update_interval=1_000, seed=SEEDS[0], device="cpu",
        policy_kwargs={"features_extractor_class": Convolution, "net_arch": [128]},
    )  # fmt: skip
    began = time.process_time()
    peer.learn(steps, callback=lambda *_: time.process_time() - began < seconds)
    spent = time.process_time() - began
    score(
        "SB3 DQN",
        lambda x: peer.predict(np.array(x), deterministic=True)[0],
        peer.num_timesteps,
        spent,
    )


def atari():
    quick = {"evaluation": {"episodes": 1, "max_steps": 200}, "stop": {"env_steps": 3000}}
    example("atari", name="pong", **quick)
    (trial,) = rayirl.resume("pong", ["stop.env_steps=4000"], quiet=True).trials
    env_spec = rayirl.load("pong").env
    collector = Collector(
        [env_spec.make() for _ in range(4)], DQNParams(), np.random.SeedSequence(0)
    )
    params, images = DQNParams(buffer_size=100_000, n_step=3), [collector.encoding.image]
    buffer = ReplayBuffer(params, torch.device("cpu"), images)
    before = psutil.Process().memory_info().rss
    while len(buffer) < 100_000:
        rollout = collector.collect(125, weights_of(collector.network), epsilon=1)
        buffer.add(rollout.transitions.map(torch.tensor))
    header("Pong", "Resumed from", "Ended at", "MB for 100,000 random steps")
    size = (psutil.Process().memory_info().rss - before) / 1e6
    row(trial.status, trial.resumed_from, trial.metrics["env_steps"], f"{size:.0f}")


if __name__ == "__main__":
    parts = (control, lander, accuracy, risk, exploration, minatar, atari)
    main(**{part.__name__: part for part in parts})
