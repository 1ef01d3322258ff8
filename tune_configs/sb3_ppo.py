"""Stable-Baselines3's PPO as a plug-in: `algorithm: sb3_ppo:PPO`. Other params go to SB3."""

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv


class PPO:
    def __init__(
        self, make_env, seed, *, schedule_steps, n_envs=1, gamma=0.99, decay=False, **options
    ):
        """With `decay`, the learning rate and the clip range fall linearly to 0."""
        if decay:
            for name, default in {"learning_rate": 3e-4, "clip_range": 0.2}.items():
                options[name] = self._linear(options.get(name, default), schedule_steps)
        self.model = None
        envs = DummyVecEnv([make_env] * n_envs)
        self.model = stable_baselines3.PPO(
            "MlpPolicy", envs, gamma=gamma, seed=seed, device="cpu", **options
        )
        self.model.set_logger(Logger(None, []))  # Else each `learn` makes a log folder.

    def _linear(self, initial, steps):
        # SB3's own progress is that of one call of `learn`, not of the whole trial.
        return lambda _: initial * max(1 - getattr(self.model, "num_timesteps", 0) / steps, 0)

    def train(self, env_steps):
        self.model.learn(env_steps, reset_num_timesteps=False)

    def act(self, observations):
        return self.model.predict(np.array(observations), deterministic=True)[0]

    def state(self):
        policy = self.model.policy
        tensors = dict(policy.state_dict())
        for index, moments in policy.optimizer.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": value for name, value in moments.items()}
        arrays = {name: value.numpy() for name, value in tensors.items()}
        return arrays | {"env_steps": np.array(self.model.num_timesteps)}

    def restore(self, state):
        policy, moments = self.model.policy, {}
        policy.load_state_dict({name: torch.tensor(state[name]) for name in policy.state_dict()})
        for key in (key for key in state if key.startswith("adam/")):
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(state[key])
        policy.optimizer.load_state_dict(policy.optimizer.state_dict() | {"state": moments})
        self.model.num_timesteps = int(state["env_steps"])
