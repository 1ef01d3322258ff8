"""The params of RLlib's own algorithms, with RLlib's names and defaults. This imports no Ray."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, WrapValidator, field_validator, model_validator

from rayirl.baselines.params import DEFAULT_GAMMA, BaselineParams
from rayirl.core.params import Env
from rayirl.envs.actions import MAX_ACTIONS, Actions
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Fraction, Integer, Positive, Real, Settings

_MLP_ONLY = "the exported policy is an MLP, which cannot represent this. Remove it"
REFUSED = {
    **dict.fromkeys(
        ["use_lstm", "lstm_cell_size", "max_seq_len"], f"{_MLP_ONLY}, or stack frames."
    ),
    **dict.fromkeys(["conv_filters", "conv_activation", "num_atoms", "noisy"], f"{_MLP_ONLY}."),
    **dict.fromkeys(
        ["model", "model_config", "policy_model_config", "q_model_config", "hiddens"],
        "give the model's settings as params of their own, such as fcnet_hiddens: [64, 64].",
    ),
    "train_batch_size": "RLlib now calls this train_batch_size_per_learner.",
    "num_env_runners": "set resources.env_runners instead.",
    "seed": "list the seeds at the top level, as seeds: [0, 1, 2].",
}
"""Settings of RLlib's that are not params, each with its advice."""


def _schedule(values: str) -> WrapValidator:
    """Return the validator of a number or a schedule. `values` describes the numbers allowed."""

    def check(given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            value = validate(given)
        except ValidationError:
            pairs = "[[0, first], [env_steps, last]]"
            raise InputError(f"should be {values}, or a schedule {pairs}; got {given}.") from None
        if isinstance(value, tuple):
            steps = [step for step, _ in value]
            if len(steps) < 2 or steps[0] != 0 or any(a >= b for a, b in pairwise(steps)):
                raise InputError("a schedule has two or more pairs, whose env steps rise from 0.")
        return value

    return WrapValidator(check)


Schedule = tuple[tuple[int, float], ...]
"""Pairs of env steps and a value. It is linear between them, and constant after the last."""
NonNegative = Annotated[Real, Field(ge=0)]
LearningRate = Annotated[
    Annotated[Real, Field(gt=0, le=1)] | tuple[tuple[Integer, Fraction], ...],
    _schedule("a number above 0 and at most 1"),
]
Coefficient = Annotated[
    NonNegative | tuple[tuple[Integer, NonNegative], ...], _schedule("a number of 0 or more")
]
Probability = Annotated[
    Fraction | tuple[tuple[Integer, Fraction], ...], _schedule("a number from 0 to 1")
]
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]
Activation = Literal["tanh", "relu", "elu", "silu", "swish", "linear"]
BatchSize = Annotated[Count, Field(le=1_000_000)]
Steps = Annotated[Integer, Field(ge=0)]


class ReplayBuffer(Settings):
    type: Literal["PrioritizedEpisodeReplayBuffer", "EpisodeReplayBuffer"]
    capacity: Count
    alpha: Annotated[Real, Field(gt=0, le=1)]
    beta: Fraction


def _prioritised(capacity: int) -> dict[str, Any]:
    return {
        "type": "PrioritizedEpisodeReplayBuffer",
        "capacity": capacity,
        "alpha": 0.6,
        "beta": 0.4,
    }


class RLlibParams(BaselineParams):
    gamma: Fraction = DEFAULT_GAMMA
    """The discount factor."""
    fcnet_hiddens: Annotated[Widths, Field(min_length=1)] = (256, 256)
    """The widths of the encoder's layers."""
    fcnet_activation: Activation = "tanh"
    """The encoder's activation."""
    fcnet_use_layernorm: bool = False
    """Put a LayerNorm before each of the encoder's activations."""
    head_fcnet_hiddens: Widths = ()
    """The widths of the hidden layers of each head."""
    head_fcnet_activation: Activation = "relu"
    """The heads' activation."""
    num_envs_per_env_runner: Annotated[Count, Field(le=1024)] = 1
    """Copies of the env that each env runner steps side by side."""
    grad_clip: Positive | None = None
    """The limit of a gradient."""
    grad_clip_by: Literal["global_norm", "norm", "value"] = "global_norm"
    """What `grad_clip` limits."""

    config_class: ClassVar[str]
    """RLlib's `AlgorithmConfig`, as `module:Class`."""
    policy_modules: ClassVar[tuple[str, ...]]
    """The parts of RLlib's `RLModule` that map an observation to the scores of actions."""
    schedules: ClassVar[tuple[str, ...]]
    """The params that may be schedules."""
    squashes: ClassVar[bool] = False
    """Whether a Box action passes through tanh."""
    factorises: ClassVar[bool] = False
    """Whether each entry of a joint action has logits of its own."""

    @property
    def discount(self) -> float:
        return self.gamma

    @model_validator(mode="before")
    @classmethod
    def _refuse_with_advice(cls, given: Any) -> Any:
        for key in sorted(REFUSED.keys() & given) if isinstance(given, dict) else ():
            raise InputError(REFUSED[key], (key,))
        return given

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        if env_spec.action_mask:
            raise InputError(
                f"{self.algorithm} would take illegal actions, since RLlib's default models use no "
                "mask. Remove one of the two, or plug in sb3-contrib's MaskablePPO.",
                ("action_mask",),
            )
        super().check_trial(env_spec, env, actors)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if (count := Actions.of(actions).count or 0) > MAX_ACTIONS:
            raise InputError(f"the env has {count:,} actions, and the limit is {MAX_ACTIONS:,}.")

    def settings_after(self, env_steps: int) -> dict[str, Any]:
        """Return RLlib's settings for a run that continues from `env_steps`, and counts from 0."""
        settings = self.model_dump()
        schedules = [name for name in self.schedules if isinstance(settings[name], tuple)]
        return settings | {name: remainder(settings[name], env_steps) for name in schedules}


def remainder(schedule: Schedule, env_steps: int) -> list[list[float]] | float:
    """Return the part of a schedule after `env_steps`, or its last value if it has ended."""
    value = float(np.interp(env_steps, *np.transpose(schedule)))
    later = [[step - env_steps, each] for step, each in schedule if step > env_steps]
    return [[0, value], *later] if later else value


class PPOParams(RLlibParams):
    algorithm = "rllib_ppo"
    config_class = "ray.rllib.algorithms.ppo:PPOConfig"
    schedules = ("lr", "entropy_coeff")
    policy_modules = ("encoder.encoder", "encoder.actor_encoder", "pi")
    factorises = True

    lr: LearningRate = 5e-5
    """Adam's learning rate, or its schedule."""
    train_batch_size_per_learner: BatchSize = 4000
    """Env steps, over all envs, that are collected for each update."""
    minibatch_size: BatchSize = 128
    """Env steps per gradient step."""
    num_epochs: Annotated[Count, Field(le=1000)] = 30
    """Passes over each batch."""
    shuffle_batch_per_epoch: bool = True
    """Shuffle the batch before each pass."""
    lambda_: Fraction = 1.0
    """The lambda of generalised advantage estimation."""
    clip_param: Positive = 0.3
    """The clip range of the probability ratio."""
    vf_clip_param: Positive = 10.0
    """Squared value errors above this give no gradient. Raise it for large returns."""
    vf_loss_coeff: NonNegative = 1.0
    """The weight of the value loss."""
    entropy_coeff: Coefficient = 0.0
    """The weight of the entropy bonus, or its schedule."""
    use_kl_loss: bool = True
    """Add an adaptive KL penalty."""
    kl_coeff: NonNegative = 0.2
    """The initial weight of that penalty."""
    kl_target: Positive = 0.01
    """The KL divergence towards which that weight adapts."""
    vf_share_layers: bool = False
    """The policy and the value function share the encoder."""
    free_log_std: bool = False
    """For Box actions, learn a standard deviation that does not depend on the observation."""

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        if self.minibatch_size > (batch := self.train_batch_size_per_learner):
            message = f"{self.minibatch_size:,} is more than train_batch_size_per_learner"
            raise InputError(f"{message}, {batch:,}. Lower it.", ("minibatch_size",))
        return self

    def check_spaces(self, observations: Any, actions: Any) -> None:
        super().check_spaces(observations, actions)
        if self.free_log_std and Actions.of(actions).count:
            raise InputError("this needs Box actions. Remove it.", ("params", "free_log_std"))


class ReplayParams(RLlibParams):
    n_step: Annotated[Count, Field(le=100)] = 1
    """Steps of real rewards before the bootstrap."""
    rollout_fragment_length: Annotated[Count, Field(le=10_000)] | None = None
    """Steps of each env between updates. By default `n_step`."""
    training_intensity: Positive | None = None
    """Transitions trained on per env step. By default there is one update per fragment."""

    @field_validator("replay_buffer_config", check_fields=False)
    @classmethod
    def _complete_replay_buffer(cls, given: dict[str, Any]) -> dict[str, Any]:
        default = cls.model_fields["replay_buffer_config"].default
        return ReplayBuffer.parse(default | given).model_dump()

    @model_validator(mode="after")
    def _check_fragment(self) -> Self:
        if (self.rollout_fragment_length or self.n_step) < self.n_step:
            message = f"this must be at least n_step, {self.n_step}."
            raise InputError(message, ("rollout_fragment_length",))
        return self

    def settings_after(self, env_steps: int) -> dict[str, Any]:
        fragment = {"rollout_fragment_length": self.rollout_fragment_length or "auto"}
        return super().settings_after(env_steps) | fragment


class DQNParams(ReplayParams):
    algorithm = "rllib_dqn"
    config_class = "ray.rllib.algorithms.dqn:DQNConfig"
    schedules = ("lr", "epsilon")
    policy_modules = ("encoder", "af")  # A dueling value head adds the same to every action.

    lr: LearningRate = 5e-4
    """Adam's learning rate, or its schedule."""
    grad_clip: Positive | None = 40.0
    """The limit of a gradient."""
    train_batch_size_per_learner: BatchSize = 32
    """Transitions per gradient update."""
    epsilon: Probability = ((0, 1.0), (10_000, 0.05))
    """The probability of a random action, or its schedule."""
    num_steps_sampled_before_learning_starts: Steps = 1000
    """Env steps before the first update."""
    target_network_update_freq: Steps = 500
    """Env steps between updates of the target network."""
    tau: Annotated[Real, Field(gt=0, le=1)] = 1.0
    """The share of the online weights in each of those updates."""
    replay_buffer_config: dict[str, Any] = _prioritised(50_000)
    """Any of these keys. The type `EpisodeReplayBuffer` samples uniformly."""
    double_q: bool = True
    """Use double Q-learning."""
    dueling: bool = True
    """Use a dueling head."""
    td_error_loss_fn: Literal["huber", "mse"] = "huber"
    """The loss of the TD error."""

    def check_spaces(self, observations: Any, actions: Any) -> None:
        super().check_spaces(observations, actions)
        if not Actions.of(actions).count:
            raise InputError(f"its actions are continuous ({actions}). Use rllib_sac or rllib_ppo.")


class SACParams(ReplayParams):
    algorithm = "rllib_sac"
    config_class = "ray.rllib.algorithms.sac:SACConfig"
    schedules = ("actor_lr", "critic_lr", "alpha_lr")
    policy_modules = ("pi_encoder", "pi")
    squashes = True

    actor_lr: LearningRate = 3e-5
    """The policy's learning rate, or its schedule."""
    critic_lr: LearningRate = 3e-4
    """The critics' learning rate, or its schedule."""
    alpha_lr: LearningRate = 3e-4
    """The entropy weight's learning rate, or its schedule."""
    initial_alpha: Positive = 1.0
    """The initial entropy weight."""
    target_entropy: Real | None = None
    """The entropy towards which that weight adapts. By default minus the action's size."""
    train_batch_size_per_learner: BatchSize = 256
    """Transitions per gradient update."""
    num_steps_sampled_before_learning_starts: Steps = 1500
    """Env steps before the first update."""
    target_network_update_freq: Steps = 0
    """Env steps between updates of the target networks."""
    tau: Annotated[Real, Field(gt=0, le=1)] = 0.005
    """The share of the online weights in each of those updates."""
    replay_buffer_config: dict[str, Any] = _prioritised(1_000_000)
    """Any of these keys. The type `EpisodeReplayBuffer` samples uniformly."""
    twin_q: bool = True
    """Use the lower of two critics."""
    fusionnet_hiddens: Widths = (256, 256)
    """For Box actions, the widths of the critics' layers that join observation and action."""
    fusionnet_activation: Activation = "tanh"
    """The activation of those layers."""

    def check_spaces(self, observations: Any, actions: Any) -> None:
        super().check_spaces(observations, actions)
        if not self.twin_q and Actions.of(actions).count:
            message = "RLlib's SAC needs both critics for discrete actions. Remove this."
            raise InputError(message, ("params", "twin_q"))
        if not np.isfinite(Actions.of(actions).limits).all():
            raise InputError(
                f"its actions are unbounded ({actions}). Bound them, or use rllib_ppo."
            )
