"""The params that all algorithms on the off-policy loop share, which also choose its parts.

The parts need torch, which checking an experiment does not, so each is imported where it is chosen.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from gymnasium.wrappers import FrameStackObservation
from pydantic import Field, model_validator

from rayirl.core.catalogue import HEADS, Q_LEARNER_OF, find_algorithm
from rayirl.core.inputs import TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.stop import Stop
from rayirl.core.training import EVALUATION_UPDATES
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Bounds, Encoding, Image
from rayirl.envs.episode_risk import is_small
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.solvable import find_solvable
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import preserving_global_rngs, random_walk
from rayirl.envs.wrapping import is_masked, layers
from rayirl.errors import InputError
from rayirl.returns.risk import Measure, Risk
from rayirl.utils.settings import Count, Fraction, Integer, Real, expecting

if TYPE_CHECKING:
    from rayirl.agents.dyna import Planning
    from rayirl.agents.exploration import Exploration
    from rayirl.agents.learner import LearnerFactory
    from rayirl.agents.model import ReturnModel
    from rayirl.agents.network import Network
    from rayirl.agents.parallel import DataParallelGroup
    from rayirl.agents.policies import BehaviourPolicy
    from rayirl.agents.replay import ReplayBuffer
    from rayirl.agents.update import AuxiliaryLoss, Update
    from rayirl.returns.families.base import ReturnFamily

STEPS_PER_ITERATION = 1_000
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]
Rate = Annotated[Real, Field(gt=0, le=1)]
BatchSize = Annotated[Count, Field(le=65_536)]
Quantiles = Annotated[Count, Field(le=1024)]
StepsPerUpdate = Annotated[Real, Field(ge=0.01)]
StepsPerRound = Annotated[Count, Field(le=STEPS_PER_ITERATION)]
EnvCount = Annotated[Count, Field(le=1024)]
NStep = Annotated[Count, Field(le=100)]
CallEnv = Callable[[Callable[[Env], Any]], Any]
"""Calls a function on one of the training envs, wherever that is, and returns its result."""


class ScheduledParams(AlgorithmParams):
    lr: Rate = 5e-4
    """Adam's initial learning rate."""
    lr_final_share: Fraction = 0.02
    """The learning rate falls linearly to this fraction of `lr` over `schedule_steps`."""
    schedule_steps: Count = 100_000
    """Env steps that the lr and exploration schedules span. In a sweep, by default the `stop`."""

    def defaults_for_stop(self, stop: Stop) -> dict[str, Any]:
        return stop.schedule(STEPS_PER_ITERATION, self.env_steps_for)

    def env_steps_for(self, updates: int) -> int:
        """Return the number of env steps that it takes to make this many updates."""
        raise NotImplementedError

    def learning_rate(self, env_steps: float) -> float:
        return self.lr * linear_decay(self.lr_final_share, env_steps, self.schedule_steps)


class DatasetParams(AlgorithmParams):
    """An algorithm that can train on a dataset, and is then scored by off-policy evaluation."""

    holdout: Annotated[Real, Field(ge=0, le=0.5)] = 0.2
    """The fraction of a dataset's episodes that is held out from training, to test on."""
    evaluation_updates: Count = EVALUATION_UPDATES
    """Gradient updates of a fitted evaluation, which learns the exported model's returns."""

    def check_dataset(self, dataset: TrainingData, metric: str) -> None:
        needs_rewards = not find_algorithm(self.algorithm).data or metric.startswith("ope/")
        dataset.content.check(self.holdout, needs_rewards)


class OffPolicyParams(DatasetParams, ScheduledParams):
    gamma: Fraction = 0.99
    """The discount factor."""
    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    encoder: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """Your own torch module, as `module:Class`, from observations to features for `hidden`."""
    encoder_config: dict[str, Any] = {}
    """The keyword arguments of `encoder`."""
    encoder_bounds: Bounds = ()
    """The bounds in the observation space that `encoder` is given. A sweep sets the env's."""
    convolutions: bool | None = None
    """Whether images get convolutions. In a sweep all do by default; else only a lone 3-D one."""
    batch_size: BatchSize = 64
    """Transitions per gradient update, over all learners."""
    steps_per_update: StepsPerUpdate = 4
    """Env steps per gradient update."""
    steps_per_round: StepsPerRound = 128
    """Env steps, over all envs, that are collected before the updates for them are made."""
    target_every: Count = 32
    """The target update interval: gradient updates between copies to the target network."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 1_000
    """Env steps taken at random before the first update."""
    buffer_size: Count = 1_000_000
    """The most transitions that the replay buffer keeps."""
    grad_clip: Annotated[Real, Field(gt=0)] | None = None
    """The largest norm of a gradient."""
    num_envs_per_env_runner: EnvCount = 8
    """Copies of the env that are stepped side by side in training."""
    n_step: NStep = 1
    """Steps of real rewards before the bootstrap. Exploration within them biases the returns."""
    prioritised_replay: bool | None = False
    """Sample by each transition's last loss. Beta rises from 0.4 to 1 over `schedule_steps`."""
    priority_exponent: Fraction = 0.5
    """A transition's sampling probability is in proportion to this power of its loss."""
    risk: Measure = "mean"
    """The risk measure that ranks actions at each step; `episode_cvar` is that of the episode."""
    risk_level: Annotated[Real | Literal["fit"] | None, expecting("a number, or fit")] = None
    """The parameter of `risk`. Defaults: a CVaR's 0.1, `wang` -0.75, `mean_variance` 0.1.
    With `fit`, `dist_irl` estimates the demonstrator's CVaR level."""
    conservative_weight: Annotated[Real, Field(ge=0)] = 0
    """Scales the penalty on unlogged actions. With a dataset 1, or if tabular 0.04."""

    is_distributional: ClassVar[bool] = True
    can_fit_risk_level: ClassVar[bool] = False
    warm_starts_agent: ClassVar[bool] = True
    """Whether `init_from` gives the agent's weights too, and not only the reward's."""
    distributional_algorithms: ClassVar[str]
    """The algorithms to suggest where a mean is not enough."""
    network_params = frozenset(
        {"hidden", "convolutions", "encoder", "encoder_config", "encoder_bounds"}
    )

    fixed_offline = {
        "steps_per_update": 1,
        "warmup_steps": 0,
        "n_step": 1,
        "prioritised_replay": False,
        "buffer_size": 1,
        "num_envs_per_env_runner": 1,
    }

    def return_family(self) -> "ReturnFamily":
        raise NotImplementedError

    def build_network(self, encoding: Encoding, actions: Actions) -> "Network":
        raise NotImplementedError

    def build_update(
        self, network: Any, group: "DataParallelGroup", auxiliary_loss: "AuxiliaryLoss | None"
    ) -> "Update":
        """Return the update of a `network` that `build_network` gave."""
        raise NotImplementedError

    def build_exploration(self, update: Any, seed: int) -> "Exploration":
        """Return the learner's side of exploration, for an `update` that `build_update` gave."""
        from rayirl.agents.exploration import Exploration

        return Exploration()

    def build_planning(self, update: Any, replay: "ReplayBuffer", seed: int) -> "Planning":
        """Return the source of simulated steps for that `update`."""
        from rayirl.agents.dyna import Planning

        return Planning()

    def behaviour_policy(self, actions: Actions, envs: int) -> "BehaviourPolicy":
        """Return the policy of a collector that steps this many envs."""
        raise NotImplementedError

    def model_class(self) -> "type[ReturnModel]":
        from rayirl.agents import budget_model, model

        return budget_model.BudgetModel if self.has_memory else model.ReturnModel

    @property
    def has_memory(self) -> bool:
        """Whether the policy depends on the episode's rewards so far."""
        return self.risk == "episode_cvar"

    @property
    def fits_risk_level(self) -> bool:
        return self.risk_level == "fit"

    def initial_risk(self) -> Risk:
        """Return the risk measure. A level that is to be fitted starts as the mean's."""
        return Risk.of(self.risk, 1 if self.risk_level == "fit" else self.risk_level)

    def learner_factory(self, demos: Any, call_env: CallEnv) -> "LearnerFactory":
        """Return what builds the learner, with its reward source and any auxiliary loss."""
        from rayirl.agents.learner import Learner

        return lambda network, seed, group: Learner(network, self, seed, group)

    def agent_params(self, actions: Actions) -> "OffPolicyParams":
        """Return the params that choose the network, update and policy for these actions."""
        return self

    @property
    def head_params(self) -> "OffPolicyParams":
        """The params of the algorithm whose return family this one uses."""
        return self

    @classmethod
    def defaults_for_actions(cls, space: Any) -> dict[str, Any]:
        """Return the defaults that depend on the action space."""
        return {}

    def with_defaults_for(self, space: Any) -> Self:
        """Return these params, with `defaults_for_actions` in place of those that were not set."""
        defaults = self.defaults_for_actions(space).items()
        return self.model_copy(update={k: v for k, v in defaults if k not in self.model_fields_set})

    @classmethod
    def defaults_for_env(cls, env: Env) -> dict[str, Any]:
        # A stored model or trial with no `convolutions` has them only for a lone 3-D image.
        images = {"convolutions": True} if Encoding.of(env.observation_space).images else {}
        return images | cls.defaults_for_actions(env.action_space)

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        return {"conservative_weight": 1, "batch_size": 128, "lr": 1e-3, "holdout": 0.2}

    def defaults_from_code(self, env_spec: EnvSpec) -> dict[str, Any]:
        with closing(env_spec.make()) as env:
            space = env.observation_space
        return {"encoder_bounds": Encoding.of(space).bounds_in(space)}

    def images(self, encoding: Encoding) -> list[Image]:
        """Return the parts of an observation that the network treats as images."""
        is_lone = bool(encoding.image and len(encoding.image.shape) == 3)
        convolves = is_lone if self.convolutions is None else self.convolutions
        return list(encoding.images.values()) if convolves or self.encoder else []

    def byte_images(self, encoding: Encoding) -> list[Image]:
        return [image for image in self.images(encoding) if image.brightest]

    def user_class(self) -> str | None:
        return self.encoder

    def can_start_from(self, source: AlgorithmParams) -> bool:
        if isinstance(source, OffPolicyParams) and source.has_memory != self.has_memory:
            message = "episode_cvar needs a network of its own. Give it to both or to neither."
            raise InputError(message, ("params", "risk"))
        head = source.head_params.algorithm if isinstance(source, OffPolicyParams) else ""
        return Q_LEARNER_OF.get(head, head) == Q_LEARNER_OF.get(self.algorithm, self.algorithm)

    def require_distribution(self, key: str) -> None:
        """Raise an InputError about the param `key`, unless returns are learnt as distributions."""
        if not (head := self.head_params).is_distributional:
            way_out = f"For {dict(self)[key]}, use {head.distributional_algorithms}."
            raise InputError(f"{head.algorithm} learns only a mean. {way_out}", (key,))

    @model_validator(mode="after")
    def _check_risk_and_encoder(self) -> Self:
        if self.risk != "mean":
            self.require_distribution("risk")
        if self.fits_risk_level and not self.can_fit_risk_level:
            message = "fit needs `demos`, and dist_irl with a head other than dqn. Give a number."
            raise InputError(message, ("risk_level",))
        if self.fits_risk_level and self.risk != "cvar":
            raise InputError("only the level of cvar can be fitted. Write cvar.", ("risk",))
        self.initial_risk()
        if self.has_memory and self.algorithm not in HEADS:
            message = "episode_cvar needs a Q-learner, such as flow_dqn. Here, use cvar."
            raise InputError(message, ("risk",))
        if self.encoder_config and not self.encoder:
            raise InputError("this has no effect without `encoder`.", ("encoder_config",))
        return self

    def env_steps_for(self, updates: int) -> int:
        return self.warmup_steps + math.ceil(updates * self.env_steps_per_update)

    @property
    def env_steps_per_update(self) -> float:
        """`steps_per_update`, with any updates on simulated steps counted too."""
        return self.steps_per_update

    def replay_bytes(self, env: Env) -> int:
        encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
        stacked = any(isinstance(layer, FrameStackObservation) for layer in layers(env))
        # A row holds two observations: floats, and 8-byte references to the frames of images.
        row = 8 * encoding.width + 12 + 4 * actions.columns
        for image in self.byte_images(encoding):
            pixels = math.prod(image.shape)
            row += pixels // (image.frames if stacked else 1) + 16 * image.frames + 114 - 8 * pixels
        row += 2 * (actions.count or 0) if is_masked(env) else 0
        return row * self.replay_rows

    @property
    def replay_rows(self) -> int:
        """The number of transitions that the replay buffer is expected to hold in the end."""
        given = "buffer_size" in self.model_fields_set
        return self.buffer_size if given else min(self.buffer_size, self.schedule_steps)

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        super().check_trial(env_spec, env, actors)
        if self.encoder:
            from rayirl.agents.network import check_user_encoder

            env_spec.find(self.encoder, ("params", "encoder"))
            with closing(env_spec.make()) as new_env, preserving_global_rngs():
                observations = [each.obs for each in random_walk(new_env, 0, 2)]
            check_user_encoder(self, Encoding.of(env.observation_space), observations)

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        if env is None:
            return None if metric.startswith(("ope/", "train/")) else "it needs an env"
        if metric == "eval/learnt_return" and not isinstance(env, Relabelled):
            return "it needs reward_from"
        if metric.startswith("truth/") and not find_solvable(env, self.gamma):
            return "it needs a transition table that no wrapper changes, and returns that converge"
        if self.has_memory and metric in ("truth/w1", "truth/q_error"):
            return "with episode_cvar, a state has no single return distribution"
        if metric == "truth/cvar" and not self.logs_exact_cvar(env):
            return "it needs a small transition table, and cvar or episode_cvar as the risk"
        return None

    def logs_exact_cvar(self, env: Env) -> bool:
        found = self.risk.endswith("cvar") and find_solvable(env, self.gamma)
        return bool(found and is_small(found[0], self.gamma))

    def priority_beta(self, env_steps: int) -> float:
        """Return the exponent of prioritised replay's importance weights, which rises to 1."""
        return min(0.4 + 0.6 * env_steps / self.schedule_steps, 1)

    def epsilon(self, env_steps: float) -> float:
        """Return the probability of a random action."""
        return 0.0

    def has_bonus(self, exploration_coef: float) -> bool:
        """Return whether the rewards include an exploration bonus, at this coefficient."""
        return False


def linear_decay(final: float, step: float, length: float) -> float:
    return final if step >= length else 1 + (final - 1) * step / length
