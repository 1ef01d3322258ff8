"""The params of the Q-learning methods."""

from typing import Annotated, Any, ClassVar, Literal

from gymnasium import Env
from gymnasium.spaces import Discrete
from pydantic import Field

from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt import Relabelled
from rayirl.envs.wrapping import altering_layers
from rayirl.errors import InputError
from rayirl.settings import Count, Integer, MethodParams, Real, Share

STEPS_PER_ITERATION = 1_000
MAX_ACTIONS = 10_000
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]
Rate = Annotated[Real, Field(gt=0, le=1)]
BatchSize = Annotated[Count, Field(le=65_536)]
Pace = Annotated[Real, Field(ge=0.01)]


class ScheduledParams(MethodParams):
    lr: Rate = 5e-4
    """Adam's first learning rate."""
    lr_final_share: Share = 0.02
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
    head: ClassVar[str]
    """Where the return head is, as `module:function`."""

    gamma: Share = 0.99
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
    epsilon_final: Share = 0.25
    """The chance of a random action falls linearly from 1 to this."""
    epsilon_share: Share = 0.3
    """The share of `schedule_steps` over which it falls."""
    grad_clip: Annotated[Real, Field(gt=0)] | None = None
    """The largest norm of a gradient."""
    num_envs_per_env_runner: Annotated[Count, Field(le=1024)] = 8
    """Copies of the env that are stepped side by side."""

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
        Encoding.of(observations)

    def lacks(self, metric: str, env: Env[Any, Any]) -> str | None:
        if metric == "eval/learnt_return" and not isinstance(env, Relabelled):
            return "it needs reward_from"
        env = env.env if isinstance(env, Relabelled) else env
        if metric.startswith("truth/") and (
            altering_layers(env) or not hasattr(env.unwrapped, "P")
        ):
            return "it needs a transition table that no wrapper changes"
        return None

    def epsilon(self, env_steps: int) -> float:
        return _falling(self.epsilon_final, env_steps, self.epsilon_share * self.schedule_steps)


class FlowParams(QParams):
    algorithm = "flow_dqn"
    head = "rayirl.returns.flow_head:flow_head"

    components: Annotated[Count, Field(le=256)] = 8
    """Gaussians in each flow layer."""
    layers: Annotated[Count, Field(le=8)] = 1
    """Flow layers."""
    quantiles: Annotated[Count, Field(le=1024)] = 32
    """Random quantile levels at which each transition's loss is taken."""
    loss: Literal["cramer", "surrogate"] = "cramer"
    """The exact Cramér distance, or the thesis's surrogate for it (eq. 4.10)."""


def _falling(final: float, step: int, length: float) -> float:
    return final if step >= length else 1 + (final - 1) * step / length
