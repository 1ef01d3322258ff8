"""The params of the methods that learn from demonstrations."""

from typing import Annotated, Any, Literal, Self

from gymnasium.spaces import Discrete
from pydantic import Field, model_validator

from rayirl.agents.params import (
    HEAD_PARAMS,
    BatchSize,
    C51Params,
    FlowParams,
    Pace,
    Rate,
    ScheduledParams,
    Widths,
)
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.solvable import find_mdp
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Fraction, Integer, MethodParams, Positive, Real

OF_TABLES = ("irl/replanned_return", "irl/transferred_return", "irl/rank", "irl/agreement")


class DemoParams(MethodParams):
    takes_demos = True

    gamma: Annotated[Real, Field(gt=0, le=0.999)] = 0.99
    """The discount, also of the exact returns among the evidence."""
    holdout: Annotated[Real, Field(ge=0, le=0.5)] = 0.1
    """The share of the demonstrations that is kept from training, to test on."""

    def lacks(self, metric: str, env: Any) -> str | None:
        if env is None:
            return None if metric in ("irl/log_likelihood", "train/loss") else "it needs an env"
        if metric in OF_TABLES and not find_mdp(env):
            return "it needs a transition table that no wrapper changes"
        return None

    def needs_rewards(self, metric: str, env: Any) -> bool:
        """Whether the demonstrations must hold rewards for a trial to log `metric`."""
        return metric == "irl/normalised_return" and not find_mdp(env)


class IRLParams(DemoParams, C51Params, FlowParams):
    """An agent that plays for a reward which is learnt alongside it."""

    head: Literal["flow_dqn", "dqn", "c51", "qr_dqn", "iqn"] = "flow_dqn"
    """The agent's return head, which takes that algorithm's params."""
    lr: Rate = 1e-3
    """Adam's first learning rate for the agent."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 500
    """Env steps taken at random before the first update."""
    v_min: Real | None = None
    """The lowest, in units of the learnt reward. By default -1 / (1 - gamma)."""
    reward_lr: Rate = 1e-3
    """Adam's first learning rate for the reward. It falls as `lr` does."""
    reward_hidden: Widths = (64,)
    """The widths of the reward's hidden layers."""
    updates_per_reward: Count = 4
    """Updates of the agent for each update of the reward."""
    reward_batch_size: BatchSize = 256
    """Steps of the agent in an update of the reward, beside as many demonstrated ones."""
    recent_steps: Count = 2_000
    """Half of those steps are drawn from so many of the latest, and half from all."""

    @property
    def head_name(self) -> str:
        return self.head

    @model_validator(mode="after")
    def _are_of_its_head(self) -> Self:
        own = HEAD_PARAMS[self.head].model_fields
        for head, kind in HEAD_PARAMS.items():
            for name in kind.model_fields.keys() - own.keys():
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise InputError(f"{self.head} has no such param. Set head: {head}.", (name,))
        return self

    @property
    def reward_loss(self) -> str:
        """Its row in `objectives.OBJECTIVES`."""
        return self.algorithm

    def margin_at(self, env_steps: int) -> tuple[float, float] | None:
        """The margin and its weight, while there is one."""
        return None


class DistIRLParams(IRLParams):
    algorithm = "dist_irl"

    objective: Literal["signed", "printed"] = "signed"
    """The signed loss with the set-policy margin, or the thesis's loss as printed, with none."""
    margin: Annotated[Real, Field(ge=0)] = 0.01
    """The lead that demonstrated actions should have, as a share of 1 / (1 - gamma)."""
    margin_weight: Annotated[Real, Field(ge=0)] = 0.1
    """The weight of the margin's loss beside the flow's."""
    margin_pause: tuple[Fraction, Fraction] = (0.2, 0.8)
    """Between these shares of `schedule_steps` the margin is off, so the agent tries loopholes."""

    @property
    def reward_loss(self) -> str:
        return self.objective

    def margin_at(self, env_steps: int) -> tuple[float, float] | None:
        paused = self.margin_pause[0] <= env_steps / self.schedule_steps < self.margin_pause[1]
        return None if paused or self.objective == "printed" else (self.margin, self.margin_weight)


class GAILParams(IRLParams):
    algorithm = "gail"


class WAILParams(IRLParams):
    algorithm = "wail"


class SoftParams(IRLParams):
    temperature: Positive = 0.2
    """The policy is softmax(Q / temperature), for rewards within [-1, 1]."""
    exploration: Literal["epsilon", "curiosity"] = "epsilon"
    """The softmax leaves no place for optimism or Thompson's draws."""


class GCLParams(SoftParams):
    algorithm = "gcl"


class AIRLParams(SoftParams):
    algorithm = "airl"


class OfflineParams(DemoParams, ScheduledParams):
    """A method that never steps its env to learn."""

    lr: Rate = 1e-3
    """Adam's first learning rate."""
    steps_per_update: Pace = 4
    """The env steps that an update counts for, so that one `stop` serves every method."""


class CloningParams(OfflineParams):
    algorithm = "bc"
    needs_env = False

    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    batch_size: BatchSize = 64
    """Demonstrated steps per update."""

    def check_spaces(self, observations: Any, actions: Any) -> None:
        Encoding.of(observations)
        Actions.of(actions)


class MaxEntParams(OfflineParams):
    algorithm = "maxent_irl"

    lr: Rate = 0.03
    """Adam's first learning rate."""
    steps_per_update: Pace = 20
    """The env steps that an update counts for, so that one `stop` serves every method."""
    hidden: Widths = ()
    """The widths of the reward's hidden layers. With none, each state has a reward of its own."""
    temperature: Positive = 0.2
    """The demonstrator is taken to act by softmax(Q / temperature), for rewards within [-1, 1]."""

    def check_trial(self, env_spec: Any, env: Any, actors: int) -> None:
        with env_spec.make() as fresh:
            if not (isinstance(fresh.observation_space, Discrete) and find_mdp(fresh)):
                raise InputError("it needs a transition table, as FrozenLake has. Use dist_irl.")
