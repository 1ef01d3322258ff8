"""Masks, third-party envs and warm starts. `third_party` needs highway-env and minigrid."""

import time
from statistics import fmean

import gymnasium
import numpy as np
from common import HERE, SEEDS, header, main, row, spread, sweep

import rayirl
from rayirl.envs.episodes import Evaluator, episode_seeds
from rayirl.envs.masks import sample_action
from rayirl.envs.spec import EnvSpec
from rayirl.service.experiments.source import Source

BATTERY = EnvSpec(id="battery:StrictBattery", action_mask=True)
BATTERY_EPISODES = 2_000
CHANGED_LANDER = {"gravity": -11.0, "enable_wind": True, "wind_power": 10.0}


class Strict(gymnasium.Wrapper):
    """Raises on an action that info["action_mask"] forbids."""

    def reset(self, **options):
        obs, self.info = super().reset(**options)
        return obs, self.info

    def step(self, action):
        if not self.info["action_mask"][action]:
            raise ValueError(f"illegal action {action}")
        *result, self.info = super().step(action)
        return *result, self.info


def example(name):
    return Source.of(HERE.parent / f"tune_configs/{name}.yaml").data


def mean_return(env_spec, policy, seeds, copies=16):
    return fmean(each.env_return for each in Evaluator(env_spec, copies).play(policy, seeds))


def taxi():
    """A wrapper rules out an exact solution, so the strict env trains, and the plain one solves."""
    from rayirl.evaluation.exact import ExactSolution

    strict = {"seeds": SEEDS, "wrappers": ["own_envs:Strict"]}
    exact = ExactSolution.of(EnvSpec(id="Taxi-v3", action_mask=True), 0.99)
    shares = []
    for trial in sweep(**example("taxi") | strict):
        model = rayirl.load(trial.model)
        policy = np.array(model.act_batch(range(500), exact.table.mask))
        shares.append(exact.table.start_value(0.99, policy) / exact.optimal_value)
    header("Taxi-v3, in an env that raises on an illegal action", "Value over the exact optimum")
    row("`flow_dqn`, 100,000 steps", spread(shares, min))


def maskable_ppo(seed, cpu_seconds):
    """Train sb3-contrib's MaskablePPO, on 8 normalised envs, and return its policy and steps."""
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.callbacks import ConvertCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    envs = VecNormalize(DummyVecEnv([BATTERY.make] * 8))
    model = MaskablePPO("MlpPolicy", envs, n_steps=256, batch_size=256, seed=seed)
    deadline = time.process_time() + cpu_seconds
    model.learn(10**9, ConvertCallback(lambda *_: time.process_time() < deadline))

    def act(observations, masks):
        obs = envs.normalize_obs(np.array(observations))
        return model.predict(obs, deterministic=True, action_masks=np.array(masks))[0]

    return act, model.num_timesteps


def battery():
    header("Battery that raises on an illegal action", "CPU seconds", "Env steps", "Mean return")
    for steps in (25_000, 100_000):
        keys = {
            "env": BATTERY.id,
            "action_mask": True,
            "evaluation": {"episodes": BATTERY_EPISODES},
        }
        ours = sweep(algorithm="flow_dqn", seeds=SEEDS, stop={"env_steps": steps}, **keys)
        cpu = [trial.metrics["cpu_seconds"] for trial in ours]
        returns = [trial.metrics["eval/return_mean"] for trial in ours]
        row("`flow_dqn`", f"{fmean(cpu):.0f}", f"{steps:,}", spread(returns, min, 1))
        policies, taken = zip(*map(maskable_ppo, SEEDS, cpu), strict=True)
        returns = [
            mean_return(BATTERY, policy, episode_seeds(seed, "final", BATTERY_EPISODES))
            for seed, policy in zip(SEEDS, policies, strict=True)
        ]
        row("MaskablePPO", f"{fmean(cpu):.0f}", f"{fmean(taken):,.0f}", spread(returns, min, 1))


def third_party():
    header("Env (one seed)", "Env steps", "Mean return", "Random play")
    for name in ("minigrid", "highway"):
        (trial,) = sweep(**example(name) | {"seeds": SEEDS[:1]})
        env_spec = rayirl.load(trial.model).env
        space = env_spec.make().action_space
        space.seed(0)
        random = mean_return(env_spec, lambda _, s=space: [sample_action(s, None)], range(100), 1)
        steps, score = trial.metrics["env_steps"], trial.metrics["eval/return_mean"]
        row(trial.env, f"{steps:,}", f"{score:.2f}", f"{random:.2f}")


def warm_start():
    """Each seed trains on the default LunarLander, and then on one with wind and more gravity."""
    lander = example("lunar_lander")
    changed = lander | {"env_config": CHANGED_LANDER}
    third = {"stop": {"env_steps": lander["stop"]["env_steps"] // 3}}
    sources = sweep(**lander | {"name": "sources", "seeds": SEEDS})
    lower_lr = {"params": lander["params"] | {"lr": lander["params"]["lr"] / 10}}

    def warm(keys):
        starts = [{"seeds": [each.seed], "init_from": each.model} for each in sources]
        return [sweep(**changed | keys | start)[0] for start in starts]

    runs = {
        "The old model": warm({"stop": {"env_steps": 1}}),
        "Cold start": sweep(**changed | {"seeds": SEEDS}),
        "Warm start": warm(third),
        "Warm start at a tenth of `lr`": warm(third | lower_lr),
    }
    header("LunarLander with wind and more gravity", "Env steps", "Mean return")
    for name, trials in runs.items():
        returns = [trial.metrics["eval/return_mean"] for trial in trials]
        row(name, f"{trials[0].metrics['env_steps']:,}", spread(returns, min, 0))


if __name__ == "__main__":
    main(taxi=taxi, battery=battery, third_party=third_party, warm_start=warm_start)
