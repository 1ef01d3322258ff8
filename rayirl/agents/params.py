"""The params of the Q-learning methods."""

from typing import Annotated, Any, Literal, Self

from gymnasium import Env
from gymnasium.spaces import Discrete
from gymnasium.wrappers import FrameStackObservation
from pydantic import Field, model_validator

from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.solvable import find_solvable
from rayirl.envs.wrapping import layers
from rayirl.errors import InputError
from rayirl.returns.risk import Measure, Risk
from rayirl.utils.settings import Count, Fraction, Integer, MethodParams, Real

STEPS_PER_ITERATION = 1_000
MAX_ACTIONS, RESIDUAL_EPSILON = 10_000, 0.02
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]
Rate = Annotated[Real, Field(gt=0, le=1)]
BatchSize = Annotated[Count, Field(le=65_536)]
Quantiles = Annotated[Count, Field(le=1024)]
Pace = Annotated[Real, Field(ge=0.01)]


class ScheduledParams(MethodParams):
    lr: Rate = 5e-4
    """Adam's first learning rate."""
    lr_final_share: Fraction = 0.02
    """The learning rate falls linearly to this share of `lr` over `schedule_steps`."""
    schedule_steps: Count = 100_000
    """The length of the schedules in env steps. In a sweep it defaults to the `stop`."""

    @classmethod
    def budgeted(cls, steps: int | None, iterations: int | None) -> dict[str, Any]:
        limits = [
            limit for limit in (steps, iterations and iterations * STEPS_PER_ITERATION) if limit
        ]
        return {"schedule_steps": min(limits)} if limits else {}

    def learning_rate(self, env_steps: int) -> float:
        return self.lr * _falling(self.lr_final_share, env_steps, self.schedule_steps)


class QParams(ScheduledParams):
    gamma: Fraction = 0.99
    """The discount."""
    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    batch_size: BatchSize = 64
    """Transitions per gradient update, over all learners."""
    steps_per_update: Pace = 4
    """Env steps per gradient update."""
    steps_per_round: Annotated[Count, Field(le=STEPS_PER_ITERATION)] = 128
    """Env steps collected with the same weights, before their updates are made together."""
    target_every: Count = 32
    """Gradient updates between copies to the target network."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 1_000
    """Env steps taken at random before the first update."""
    buffer_size: Count = 1_000_000
    """The most transitions that the replay buffer keeps."""
    epsilon_final: Fraction = 0.25
    """The chance of a random action falls linearly from 1 to this."""
    epsilon_share: Fraction = 0.3
    """The share of `schedule_steps` over which it falls."""
    grad_clip: Annotated[Real, Field(gt=0)] | None = None
    """The largest norm of a gradient."""
    num_envs_per_env_runner: Annotated[Count, Field(le=1024)] = 8
    """Copies of the env that are stepped side by side. Evaluation makes four times as many."""
    double_q: bool = False
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = False
    """The head adds centred advantages to outputs that all actions share."""
    n_step: Annotated[Count, Field(le=100)] = 1
    """Steps of real rewards before the bootstrap. Exploration within them biases the returns."""
    prioritised_replay: bool | None = False
    """Draw transitions by their last loss, and correct for that fully by the schedule's end."""
    priority_exponent: Fraction = 0.5
    """A transition's chance is in proportion to this power of its loss."""
    risk: Measure = "mean"
    """What actions are ranked by, in acting and in the bootstrap."""
    risk_level: Real | None = None
    """By default 0.1 for `cvar`, -0.75 for `wang` and 0.1 for `mean_variance`."""
    exploration: Literal["epsilon", "optimism", "thompson", "curiosity"] = "epsilon"
    """All but `epsilon` take 2% of their actions at random, in place of its schedule."""
    exploration_weight: Annotated[Real, Field(ge=0, le=1000)] = 1
    """The size of the optimism, of Thompson's noise, or of the bonus."""
    exploration_share: Annotated[Real, Field(gt=0, le=1)] = 0.3
    """The share of `schedule_steps` over which the bonus of `curiosity` falls to 0."""

    @property
    def head_name(self) -> str:
        return self.algorithm

    @model_validator(mode="after")
    def _suit_the_head(self) -> Self:
        needs_spread = {"risk": self.risk != "mean", "exploration": self.exploration == "optimism"}
        for key, asked in needs_spread.items():
            if asked and self.head_name == "dqn":
                message = (
                    f"dqn learns only a mean. For {getattr(self, key)}, use flow_dqn or qr_dqn."
                )
                raise InputError(message, (key,))
        Risk.of(self.risk, self.risk_level)
        return self

    def memory(self, env: Env[Any, Any]) -> int:
        encoding = Encoding.of(env.observation_space)
        frames = encoding.image.frames if encoding.image else 0
        stacked = any(isinstance(layer, FrameStackObservation) for layer in layers(env))
        new = encoding.width // (frames if stacked and frames else 1)
        # Two observations, as 8-byte numbers of frames or as floats, and the other columns.
        row = new + 16 * frames + 130 if frames else 8 * encoding.width + 16
        given = "buffer_size" in self.model_fields_set
        return row * (self.buffer_size if given else min(self.buffer_size, self.schedule_steps))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if not isinstance(actions, Discrete):
            kind = "continuous" if actions.dtype and actions.dtype.kind == "f" else "not Discrete"
            raise InputError(
                f"the env's actions are {kind} ({actions}), and Q-learning needs discrete ones. "
                "Add a wrapper such as {gymnasium.wrappers:DiscretizeAction: {bins: 5}}."
            )
        if int(actions.n) > MAX_ACTIONS:
            raise InputError(
                f"the env has {actions.n:,} actions, and the limit is {MAX_ACTIONS:,}."
            )
        if Encoding.of(observations).image and self.exploration in ("thompson", "curiosity"):
            raise InputError("for images, use epsilon or optimism.", ("params", "exploration"))

    def lacks(self, metric: str, env: Env[Any, Any]) -> str | None:
        if metric == "eval/learnt_return" and not isinstance(env, Relabelled):
            return "it needs reward_from"
        if metric.startswith("truth/") and not find_solvable(env, self.gamma):
            return "it needs a transition table that no wrapper changes, and returns that converge"
        return None

    def priority_correction(self, env_steps: int) -> float:
        return min(0.4 + 0.6 * env_steps / self.schedule_steps, 1)

    def epsilon(self, env_steps: int) -> float:
        if self.exploration != "epsilon":
            return RESIDUAL_EPSILON
        return _falling(self.epsilon_final, env_steps, self.epsilon_share * self.schedule_steps)


class FlowParams(QParams):
    algorithm = "flow_dqn"

    components: Annotated[Count, Field(le=256)] = 8
    """Gaussians in each flow layer."""
    layers: Annotated[Count, Field(le=8)] = 1
    """Flow layers."""
    quantiles: Quantiles = 32
    """Random quantile levels at which each transition's loss is taken."""
    loss: Literal["cramer", "surrogate"] = "cramer"
    """The exact Cramér distance, or the thesis's surrogate for it (eq. 4.10)."""


class DQNParams(QParams):
    algorithm = "dqn"


class C51Params(QParams):
    algorithm = "c51"

    atoms: Annotated[Count, Field(ge=2, le=4096)] = 101
    """Evenly spaced returns, from `v_min` to `v_max`."""
    v_min: Real | None = None
    """The lowest, in the env's reward units. By default it follows the rewards of the warm-up."""
    v_max: Real | None = None
    """The highest."""

    @model_validator(mode="after")
    def _span_a_range(self) -> Self:
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise InputError(f"must be below v_max, which is {self.v_max:g}.", ("v_min",))
        return self


class QRParams(QParams):
    algorithm = "qr_dqn"

    quantiles: Quantiles = 64
    """The levels, evenly spaced, whose returns are learnt."""


class IQNParams(QParams):
    algorithm = "iqn"

    quantiles: Quantiles = 32
    """Random quantile levels at which each batch's loss is taken."""


HEAD_PARAMS = {
    kind.algorithm: kind for kind in (FlowParams, DQNParams, C51Params, QRParams, IQNParams)
}


def _falling(final: float, step: int, length: float) -> float:
    return final if step >= length else 1 + (final - 1) * step / length
