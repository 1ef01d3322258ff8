"""The params of the algorithms that learn from demonstrations on the off-policy loop."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, cast

from gymnasium.spaces import Box
from pydantic import Field, StrictInt, model_validator

from rayirl.agents.base_params import (
    BatchSize,
    CallEnv,
    OffPolicyParams,
    Rate,
    Widths,
)
from rayirl.agents.params import QParams
from rayirl.agents.sac_params import ActorCriticParams
from rayirl.core.catalogue import ACTOR_CRITIC_OF, ACTOR_CRITICS, ALGORITHMS, HEADS, Q_LEARNER_OF
from rayirl.core.inputs import TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.feature_names import selected_features
from rayirl.envs.randomness import has_random_steps
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError, under
from rayirl.irl.demo_params import DemoParams
from rayirl.utils.settings import Count, Fraction, Integer, Positive, Real, expecting

if TYPE_CHECKING:
    from rayirl.agents.learner import LearnerFactory
    from rayirl.agents.policies import ActionScores
    from rayirl.irl.objectives import Objective
    from rayirl.returns.families.base import ReturnFamily

Feature = Annotated[StrictInt | str, expecting("a name or an index")]
REWARD_METRICS = ("replanned_return", "transferred_return", "rank", "epic", "starc")
if TYPE_CHECKING:

    class _EveryHeadParams(QParams, ActorCriticParams): ...

else:
    _bases = (*(spec.params for spec in HEADS.values()), ActorCriticParams)
    _EveryHeadParams = type("EveryHeadParams", _bases, {"__module__": __name__})


class IRLParams(DemoParams, _EveryHeadParams):
    """Q-learning, or for Box actions soft actor-critic, on a reward that is learnt alongside it.

    Experiment files give a head's params at the same level as these, so it has every head's fields.
    """

    head: Literal[*HEADS, *ACTOR_CRITICS] = "flow_dqn"  # type: ignore[valid-type]
    """The agent's return head, which takes that algorithm's params. For a Box, `flow_sac`."""
    lr: Rate = 1e-3
    """Adam's initial learning rate for the agent."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 500
    """Env steps taken at random before the first update."""
    v_min: Real | None = None
    """The lowest atom, in the learnt reward's units. By default -1 / (1 - gamma)."""
    reward_lr: Rate = 1e-3
    """Adam's initial learning rate for the reward. It decays as `lr` does."""
    reward_hidden: Widths = (64,)
    """The widths of the reward's hidden layers. With none, it is linear inside the tanh."""
    reward_features: Annotated[tuple[Feature, ...], Field(min_length=1)] | None = None
    """The observation's entries that the reward may depend on, by name or index. By default all."""
    updates_per_reward: Count = 4
    """The agent's updates for each update of the reward network."""
    reward_batch_size: BatchSize = 256
    """Agent transitions per reward update. Each update also takes this many expert ones."""
    recent_steps: Count = 2_000
    """A reward update samples half of its agent transitions from this many newest ones."""
    gradient_penalty: Annotated[Real, Field(ge=0)] = 0
    """The weight of a penalty on the reward's gradient, which keeps it smooth. For a Box, 0.3."""
    demo_ratio: Fraction = 0.25
    """For a Box: demonstrated steps that join each batch of the critics, relative to its size."""
    demo_delay_share: Fraction = 0.4
    """For a Box: the fraction of `schedule_steps` in which demonstrations train only the reward, so
    that the agent can exploit the reward's errors and training can correct them."""

    discrete_params: ClassVar[frozenset[str]] = frozenset(
        QParams.model_fields.keys() - ActorCriticParams.model_fields.keys()
    )
    box_params: ClassVar[frozenset[str]] = frozenset(
        ActorCriticParams.model_fields.keys() - QParams.model_fields.keys()
        | {"demo_ratio", "demo_delay_share"}
    )
    """The params that have an effect with only one kind of action."""
    network_params = frozenset({"head", "reward_hidden"}).union(
        *(spec.params.network_params for spec in (HEADS | ACTOR_CRITICS).values())
    )

    def can_start_from(self, source: AlgorithmParams) -> bool:
        return source.algorithm == self.algorithm

    @property
    def is_reward_known(self) -> bool:
        """Whether the agent keeps the env's reward, and learns none."""
        return False

    @property
    def uses_expected_outcomes(self) -> bool:
        return False

    def for_tasks(self, count: int) -> Self:
        """Return the params of one task's loop, among so many that share the trial's steps."""
        return self.model_copy(update={"schedule_steps": math.ceil(self.schedule_steps / count)})

    def reward_objective(self) -> "Objective":
        """Return the loss that trains the reward, and what that reward depends on."""
        raise NotImplementedError

    def margin_at(self, env_steps: int) -> tuple[float, float] | None:
        """Return the margin and the weight of its loss, if that loss applies at this step."""
        return None

    @property
    def demo_start(self) -> float:
        """The env step from which demonstrations train the actor and the critics too."""
        return self.demo_delay_share * self.schedule_steps

    def cloning_weight_at(self, env_steps: int) -> float:
        """Return the weight of the actor's cloning loss at this step."""
        return 0.0

    @classmethod
    def defaults_for_actions(cls, space: Any) -> dict[str, Any]:
        """For a Box, return the actor-critic's defaults wherever they differ from Q-learning's."""
        if not isinstance(space, Box):
            return {}
        theirs, discrete = ActorCriticParams.model_fields, QParams.model_fields
        differing = [
            k for k in discrete if k in theirs and theirs[k].default != discrete[k].default
        ]
        defaults = {name: theirs[name].default for name in differing}
        return defaults | {"head": "flow_sac", "gradient_penalty": 0.3}

    @property
    def head_params(self) -> OffPolicyParams:
        return self._as(self.head)

    def agent_params(self, actions: Actions) -> OffPolicyParams:
        return self if actions.count else self._as(ACTOR_CRITIC_OF.get(self.head, self.head))

    def _as(self, algorithm: str) -> OffPolicyParams:
        """Return the values of these params that another algorithm has, as that one's params."""
        kind = cast(type[OffPolicyParams], ALGORITHMS[algorithm].params)
        values = {name: value for name, value in self if name in kind.model_fields}
        return kind.model_construct(**values)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        is_box = isinstance(actions, Box)
        if is_box and self.head not in ACTOR_CRITIC_OF | ACTOR_CRITICS:
            message = f"{self.head} needs discrete actions. For a Box, use flow_sac, qr_sac or sac."
            raise InputError(message, ("params", "head"))
        for name in sorted(self.discrete_params if is_box else self.box_params):
            if dict(self)[name] != type(self).model_fields[name].default:
                kind = "continuous" if is_box else "discrete"
                message = f"this has no effect with the env's {kind} actions. Leave it out."
                raise InputError(message, ("params", name))
        (ActorCriticParams if is_box else QParams).check_spaces(self, observations, actions)

    def check_data(self, data: TrainingData, env: Env | None, metric: str) -> None:
        from rayirl.data.demos.fitting import check_actions

        super().check_data(data, env, metric)
        assert env
        check_actions(data.content, Actions.of(env.action_space))
        encoding = Encoding.of(env.observation_space)
        with under("params", "reward_features"):
            selected_features(encoding, data.content.feature_names, self.reward_features)

    def return_family(self) -> "ReturnFamily":
        return self.head_params.return_family()

    def learner_factory(self, demos: Any, call_env: CallEnv) -> "LearnerFactory":
        from rayirl.irl.learner import learner_factory

        return learner_factory(self, demos, call_env)

    @model_validator(mode="after")
    def _check_head_params(self) -> Self:
        fields, own = type(self).model_fields, HEADS[Q_LEARNER_OF.get(self.head, self.head)].params
        for other in (spec.params for spec in HEADS.values()):
            for name in other.model_fields.keys() - own.model_fields.keys():
                if dict(self)[name] != fields[name].default:
                    raise InputError(
                        f"{self.head} has no such param. Set head: {other.algorithm}.", (name,)
                    )
        return self


class ImitatingParams(IRLParams):
    """A reward by occupancy matching, and an agent that also imitates the demonstrated actions."""

    margin: Annotated[Real, Field(ge=0)] = 0.01
    """The margin of DQfD's large-margin loss, as a fraction of 1 / (1 - gamma)."""
    margin_weight: Annotated[Real, Field(ge=0)] = 0.1
    """The weight of the margin loss, relative to the Q-learning loss."""
    margin_pause: tuple[Fraction, Fraction] = (0.2, 0.8)
    """The margin is off between these fractions of `schedule_steps`, so that the agent can
    exploit the reward's errors and training can correct them."""
    cloning_weight: Annotated[Real, Field(ge=0)] = 0.1
    """For a Box, in place of the margin: the weight of the actor's error on demonstrations."""

    discrete_params = IRLParams.discrete_params | {"margin", "margin_weight", "margin_pause"}
    box_params = IRLParams.box_params | {"cloning_weight"}

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        return objectives.OCCUPANCY

    def margin_at(self, env_steps: int) -> tuple[float, float] | None:
        paused = self.margin_pause[0] <= env_steps / self.schedule_steps < self.margin_pause[1]
        return None if paused else (self.margin, self.margin_weight)

    def cloning_weight_at(self, env_steps: int) -> float:
        return self.cloning_weight if env_steps >= self.demo_start else 0.0


class DistIRLParams(ImitatingParams):
    algorithm = "dist_irl"

    objective: Literal["signed", "dominance", "printed", "known"] = "signed"
    """`signed` matches occupancy, and `dominance` return distributions. `printed` is the thesis's
    loss as published. `known` keeps the env's reward, and fits only `risk_level`."""
    expected_outcomes: bool | None = None
    """Whether `signed` compares the expected outcomes of choices, where it can, in place of sampled
    ones. By default it does with `tasks`, with `risk_level: fit` and with a linear reward."""

    fixed_offline = QParams.fixed_offline | {"expected_outcomes": False}
    can_fit_risk_level = True

    @model_validator(mode="before")
    @classmethod
    def _with_implied_risk(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("objective") == "known":
            given = {"risk_level": "fit"} | given
        is_fitted = isinstance(given, dict) and given.get("risk_level") == "fit"
        return {"risk": "cvar"} | given if is_fitted else given

    @property
    def is_reward_known(self) -> bool:
        return self.objective == "known"

    @property
    def uses_expected_outcomes(self) -> bool:
        default = self.fits_risk_level or not self.reward_hidden
        is_wanted = default if self.expected_outcomes is None else self.expected_outcomes
        return is_wanted and self.objective == "signed"

    def for_tasks(self, count: int) -> Self:
        own = {"expected_outcomes": self.expected_outcomes is not False}
        return super().for_tasks(count).model_copy(update=own if self.objective == "signed" else {})

    def needs_actions(self) -> str:
        if self.fits_risk_level:
            return "risk_level: fit"
        return "objective: printed" if self.objective == "printed" else ""

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        super().check_trial(env_spec, env, actors)
        key = ("params", "risk_level")
        if self.is_reward_known and not self.fits_risk_level:
            raise InputError(
                "with objective: known, this is all there is to learn. Write fit.", key
            )
        if not self.fits_risk_level:
            return
        if isinstance(env.action_space, Box):
            raise InputError("fit compares discrete actions. For a Box, give a number.", key)
        with closing(env_spec.make()) as new_env:
            if not has_random_steps(new_env):
                raise InputError(
                    f"{env_spec.id} is deterministic, so every level makes the same choices. Leave "
                    "out fit, and any objective: known. If it is not, let its step draw from "
                    "self.np_random.",
                    key,
                )

    def check_dataset(self, dataset: TrainingData, metric: str) -> None:
        if self.fits_risk_level or self.objective in ("dominance", "known"):
            key = "risk_level" if self.objective in ("signed", "printed") else "objective"
            message = "this needs the agent's own episodes. Leave it out, or remove `dataset`."
            raise InputError(message, ("params", key))
        super().check_dataset(dataset, metric)

    def check_tasks(self) -> None:
        if self.fits_risk_level:
            message = "fit takes one env. Give `demos` in place of `tasks`, or a number here."
            raise InputError(message, ("params", "risk_level"))

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        if self.is_reward_known and metric.removeprefix("irl/") in REWARD_METRICS:
            return "objective: known learns no reward"
        return super().why_not_logged(metric, env)

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        """Offline, no rollout can expose the reward's errors, so demos apply throughout."""
        if isinstance(env.action_space, Box):
            return ActorCriticParams.defaults_for_dataset(env) | {"demo_delay_share": 0}
        defaults = QParams.defaults_for_dataset(env)
        if not Encoding.of(env.observation_space).states:
            # A smooth reward also pays for the logged states that are near demonstrated ones.
            defaults |= {"gradient_penalty": 1, "conservative_weight": 0.6}
        return defaults | {"margin_pause": (0, 0), "margin_weight": 0.01}

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        others = {"dominance": objectives.DOMINANCE, "printed": objectives.BELLMAN_GAP}
        return others.get(self.objective, objectives.OCCUPANCY)

    def margin_at(self, env_steps: int) -> tuple[float, float] | None:
        # A level that was fitted to values which the margin has moved would confirm itself.
        is_off = self.objective == "printed" or self.fits_risk_level
        return None if is_off else super().margin_at(env_steps)

    def cloning_weight_at(self, env_steps: int) -> float:
        return 0.0 if self.objective == "printed" else super().cloning_weight_at(env_steps)


class GAILParams(IRLParams):
    algorithm = "gail"

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        return objectives.GAIL


class WAILParams(IRLParams):
    algorithm = "wail"

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        return objectives.WAIL


class SoftmaxParams(IRLParams):
    temperature: Positive = 0.2
    """The policy is softmax(Q / temperature), for rewards within [-1, 1]."""
    exploration: Literal["epsilon", "curiosity"] = "epsilon"
    """The softmax policy excludes `optimism` and `thompson`."""

    def action_scores(self) -> "ActionScores":
        from rayirl.agents.policies import softmax

        return lambda network, rng: softmax(network, rng, self.temperature)


class GCLParams(SoftmaxParams):
    algorithm = "gcl"

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        return objectives.gcl(self.temperature)


class AIRLParams(SoftmaxParams):
    algorithm = "airl"

    def reward_objective(self) -> "Objective":
        from rayirl.irl import objectives

        return objectives.airl(self.temperature)
