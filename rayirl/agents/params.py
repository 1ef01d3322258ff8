"""The params of the Q-learning algorithms, which also choose the parts of their loop.

The parts need torch, which checking an experiment does not, so each is imported where it is chosen.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from gymnasium.wrappers import FrameStackObservation
from pydantic import Field, model_validator

from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.stop import Stop
from rayirl.envs.actions import MAX_ACTIONS, Actions
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Bounds, Encoding, Image
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.solvable import find_solvable
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import preserving_global_rngs, random_walk
from rayirl.envs.wrapping import is_masked, layers
from rayirl.errors import InputError
from rayirl.returns.risk import Measure, Risk
from rayirl.utils.settings import Count, Fraction, Integer, Real

if TYPE_CHECKING:
    from rayirl.agents.learner import LearnerFactory
    from rayirl.agents.policies import BehaviourPolicy
    from rayirl.returns.families.base import ReturnFamily

STEPS_PER_ITERATION = 1_000
RESIDUAL_EPSILON = 0.02
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]
Rate = Annotated[Real, Field(gt=0, le=1)]
BatchSize = Annotated[Count, Field(le=65_536)]
Quantiles = Annotated[Count, Field(le=1024)]
StepsPerUpdate = Annotated[Real, Field(ge=0.01)]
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
        return self.lr * _linear_decay(self.lr_final_share, env_steps, self.schedule_steps)


class QParams(ScheduledParams):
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
    steps_per_round: Annotated[Count, Field(le=STEPS_PER_ITERATION)] = 128
    """Env steps, over all envs, that are collected before the updates for them are made."""
    target_every: Count = 32
    """The target update interval: gradient updates between copies to the target network."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 1_000
    """Env steps taken at random before the first update."""
    buffer_size: Count = 1_000_000
    """The most transitions that the replay buffer keeps."""
    epsilon_final: Fraction = 0.25
    """The probability of a random action falls linearly from 1 to this."""
    epsilon_share: Fraction = 0.3
    """The fraction of `schedule_steps` over which it falls."""
    grad_clip: Annotated[Real, Field(gt=0)] | None = None
    """The largest norm of a gradient."""
    num_envs_per_env_runner: Annotated[Count, Field(le=1024)] = 8
    """Copies of the env that are stepped side by side in training."""
    double_q: bool = False
    """Double Q-learning: the online network picks the next action, and the target values it."""
    dueling: bool = False
    """Use a dueling head (Wang et al., 2016)."""
    n_step: Annotated[Count, Field(le=100)] = 1
    """Steps of real rewards before the bootstrap. Exploration within them biases the returns."""
    prioritised_replay: bool | None = False
    """Sample by each transition's last loss. Beta rises from 0.4 to 1 over `schedule_steps`."""
    priority_exponent: Fraction = 0.5
    """A transition's sampling probability is in proportion to this power of its loss."""
    risk: Measure = "mean"
    """The risk measure that ranks actions, in acting and in the Bellman target."""
    risk_level: Real | None = None
    """The parameter of `risk`. Defaults: `cvar` 0.1, `wang` -0.75, `mean_variance` 0.1."""
    exploration: Literal["epsilon", "optimism", "thompson", "curiosity"] = "epsilon"
    """The exploration strategy. All but `epsilon` use a fixed epsilon of 0.02, with no schedule."""
    exploration_weight: Annotated[Real, Field(ge=0, le=1000)] = 1
    """Scales the optimism, the noise of Thompson sampling, or the curiosity bonus."""
    exploration_share: Annotated[Real, Field(gt=0, le=1)] = 0.3
    """The fraction of `schedule_steps` over which the bonus of `curiosity` falls to 0."""

    is_distributional: ClassVar[bool] = True
    network_params = frozenset(
        {"hidden", "dueling", "convolutions", "encoder", "encoder_config", "encoder_bounds"}
    )

    @classmethod
    def defaults_for_env(cls, env: Env) -> dict[str, Any]:
        # A stored model or trial with no `convolutions` has them only for a lone 3-D image.
        return {"convolutions": True} if Encoding.of(env.observation_space).images else {}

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
        return isinstance(source, QParams) and source.head_params.algorithm == self.algorithm

    def return_family(self) -> "ReturnFamily":
        raise NotImplementedError

    def behaviour_policy(self) -> "BehaviourPolicy":
        from rayirl.agents import policies

        directed: dict[str, BehaviourPolicy] = {
            "optimism": policies.optimistic,
            "thompson": policies.thompson,
        }
        return directed.get(self.exploration, policies.greedy)

    def learner_factory(self, demos: Any, call_env: CallEnv) -> "LearnerFactory":
        """Return what builds the learner, with its reward source and any auxiliary loss."""
        from rayirl.agents.learner import Learner

        return lambda network, seed, group: Learner(network, self, seed, group)

    @property
    def head_params(self) -> "QParams":
        """The params of the algorithm whose return family this one uses."""
        return self

    @model_validator(mode="after")
    def _check_risk_and_exploration(self) -> Self:
        head = self.head_params
        needs_distribution = {
            "risk": self.risk != "mean",
            "exploration": self.exploration == "optimism",
        }
        for key, is_needed in needs_distribution.items():
            if is_needed and not head.is_distributional:
                way_out = f"For {dict(self)[key]}, use flow_dqn or qr_dqn."
                raise InputError(f"{head.algorithm} learns only a mean. {way_out}", (key,))
        Risk.of(self.risk, self.risk_level)
        if self.encoder_config and not self.encoder:
            raise InputError("this has no effect without `encoder`.", ("encoder_config",))
        return self

    def env_steps_for(self, updates: int) -> int:
        return self.warmup_steps + math.ceil(updates * self.steps_per_update)

    def replay_bytes(self, env: Env) -> int:
        encoding = Encoding.of(env.observation_space)
        stacked = any(isinstance(layer, FrameStackObservation) for layer in layers(env))
        # A row holds two observations: floats, and 8-byte references to the frames of images.
        row = 8 * encoding.width + 16
        for image in self.byte_images(encoding):
            pixels = math.prod(image.shape)
            row += pixels // (image.frames if stacked else 1) + 16 * image.frames + 114 - 8 * pixels
        row += 2 * (Actions.of(env.action_space).count or 0) if is_masked(env) else 0
        given = "buffer_size" in self.model_fields_set
        return row * (self.buffer_size if given else min(self.buffer_size, self.schedule_steps))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if not (count := Actions.of(actions).count):
            raise InputError(
                f"the env's actions are continuous ({actions}), and Q-learning needs discrete "
                "ones. Add a wrapper such as {gymnasium.wrappers:DiscretizeAction: {bins: 5}}."
            )
        if count > MAX_ACTIONS:
            raise InputError(f"the env has {count:,} actions, and the limit is {MAX_ACTIONS:,}.")
        if self.images(Encoding.of(observations)) and self.exploration in ("thompson", "curiosity"):
            raise InputError("for images, use epsilon or optimism.", ("params", "exploration"))

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        super().check_trial(env_spec, env, actors)
        if self.encoder:
            from rayirl.agents.network import check_user_encoder

            env_spec.find(self.encoder, ("params", "encoder"))
            with closing(env_spec.make()) as new_env, preserving_global_rngs():
                observations = [each.obs for each in random_walk(new_env, 0, 2)]
            check_user_encoder(self, Encoding.of(env.observation_space), observations)

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        assert env
        if metric == "eval/learnt_return" and not isinstance(env, Relabelled):
            return "it needs reward_from"
        if metric.startswith("truth/") and not find_solvable(env, self.gamma):
            return "it needs a transition table that no wrapper changes, and returns that converge"
        return None

    def priority_beta(self, env_steps: int) -> float:
        """Return the exponent of prioritised replay's importance weights, which rises to 1."""
        return min(0.4 + 0.6 * env_steps / self.schedule_steps, 1)

    def epsilon(self, env_steps: float) -> float:
        if self.exploration != "epsilon":
            return RESIDUAL_EPSILON
        decay_steps = self.epsilon_share * self.schedule_steps
        return _linear_decay(self.epsilon_final, env_steps, decay_steps)


class FlowParams(QParams):
    algorithm = "flow_dqn"
    network_params = QParams.network_params | {"components", "layers", "loss"}

    components: Annotated[Count, Field(le=256)] = 8
    """Gaussians in each flow layer."""
    layers: Annotated[Count, Field(le=8)] = 1
    """Flow layers."""
    quantiles: Quantiles = 32
    """The number of quantile levels sampled for each transition's loss."""
    loss: Literal["cramer", "surrogate"] = "cramer"
    """`cramer`: a tail-weighted quantile loss. `surrogate`: the thesis's loss (eq. 4.10)."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families import flow

        family = flow.CompiledFlowFamily if self.layers == 1 else flow.FlowFamily
        if self.loss == "surrogate":
            family = flow.SurrogateFlowFamily
        return family(self.components, self.layers, self.quantiles)


class DQNParams(QParams):
    algorithm = "dqn"
    is_distributional = False

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.scalar import ScalarFamily

        return ScalarFamily()


class C51Params(QParams):
    algorithm = "c51"
    network_params = QParams.network_params | {"atoms", "v_min", "v_max"}

    atoms: Annotated[Count, Field(ge=2, le=4096)] = 101
    """The number of evenly spaced returns, from `v_min` to `v_max`."""
    v_min: Real | None = None
    """The lowest atom, in the reward's units. By default it is estimated during the warm-up."""
    v_max: Real | None = None
    """The highest atom."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.categorical import CategoricalFamily

        return CategoricalFamily(self.atoms, self.v_min, self.v_max)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise InputError(f"must be below v_max, which is {self.v_max:g}.", ("v_min",))
        return self


class QRParams(QParams):
    algorithm = "qr_dqn"
    network_params = QParams.network_params | {"quantiles"}

    quantiles: Quantiles = 64
    """The levels, evenly spaced, whose returns are learnt."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.quantile import QuantileFamily

        return QuantileFamily(self.quantiles)


class IQNParams(QParams):
    algorithm = "iqn"

    quantiles: Quantiles = 32
    """Random quantile levels at which each batch's loss is taken."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.implicit_quantile import ImplicitQuantileFamily

        return ImplicitQuantileFamily(self.quantiles)


def _linear_decay(final: float, step: float, length: float) -> float:
    return final if step >= length else 1 + (final - 1) * step / length
