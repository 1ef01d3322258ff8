"""The params of the Q-learning algorithms, which take discrete actions."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rayirl.agents.base_params import OffPolicyParams, Quantiles, linear_decay
from rayirl.agents.head_params import FlowHead, QuantileHead, ScalarHead
from rayirl.core.catalogue import ACTOR_CRITIC_OF
from rayirl.core.inputs import TrainingData
from rayirl.core.params import Env
from rayirl.envs.actions import MAX_ACTIONS, Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Fraction, Integer, Real

if TYPE_CHECKING:
    from rayirl.agents.dyna import Planning
    from rayirl.agents.exploration import Exploration
    from rayirl.agents.network import Network
    from rayirl.agents.parallel import DataParallelGroup
    from rayirl.agents.policies import ActionScores, BehaviourPolicy
    from rayirl.agents.replay import ReplayBuffer
    from rayirl.agents.update import AuxiliaryLoss, Update
    from rayirl.returns.families.base import ReturnFamily

RESIDUAL_EPSILON = 0.02
MAX_MODELLED_FEATURES = 10_000


class QParams(OffPolicyParams):
    epsilon_final: Fraction = 0.25
    """The probability of a random action falls linearly from 1 to this."""
    epsilon_share: Fraction = 0.3
    """The fraction of `schedule_steps` over which it falls."""
    double_q: bool = False
    """Double Q-learning: the online network picks the next action, and the target values it."""
    dueling: bool = False
    """Use a dueling head (Wang et al., 2016)."""
    exploration: Literal["epsilon", "optimism", "thompson", "curiosity"] = "epsilon"
    """The exploration strategy. All but `epsilon` use a fixed epsilon of 0.02, with no schedule."""
    exploration_weight: Annotated[Real, Field(ge=0, le=1000)] = 1
    """Scales the optimism, the noise of Thompson sampling, or the curiosity bonus."""
    exploration_share: Annotated[Real, Field(gt=0, le=1)] = 0.3
    """The fraction of `schedule_steps` over which the bonus of `curiosity` falls to 0."""
    planning_updates: Annotated[Integer, Field(ge=0, le=63)] = 0
    """Dyna: updates on steps that a learnt model simulates, for each one on real steps."""

    distributional_algorithms = "flow_dqn or qr_dqn"
    network_params = OffPolicyParams.network_params | {"dueling"}
    fixed_offline = OffPolicyParams.fixed_offline | {
        "exploration": "epsilon",
        "planning_updates": 0,
    }

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        """In a tabular dataset the unlogged actions are known exactly, so CQL can be weak."""
        is_tabular = Encoding.of(env.observation_space).states
        return OffPolicyParams.defaults_for_dataset(env) | {
            "conservative_weight": 0.04 if is_tabular else 1
        }

    def build_network(self, encoding: Encoding, actions: Actions) -> "Network":
        from rayirl.agents.budget import BudgetQNetwork
        from rayirl.agents.q_network import QNetwork

        return (BudgetQNetwork if self.has_memory else QNetwork)(encoding, actions.count or 0, self)

    def build_update(
        self, network: Any, group: "DataParallelGroup", auxiliary_loss: "AuxiliaryLoss | None"
    ) -> "Update":
        from rayirl.agents.budget import BudgetUpdate
        from rayirl.agents.q_update import QUpdate

        return (BudgetUpdate if self.has_memory else QUpdate)(network, self, group, auxiliary_loss)

    def build_exploration(self, update: Any, seed: int) -> "Exploration":
        from rayirl.agents.exploration import EXPLORATIONS

        return EXPLORATIONS[self.exploration](update, seed)

    def build_planning(self, update: Any, replay: "ReplayBuffer", seed: int) -> "Planning":
        from rayirl.agents.dyna import NeuralDyna, Planning, TabularDyna

        kind = TabularDyna if update.network.encoding.states else NeuralDyna
        return kind(update, replay, seed) if self.planning_updates else Planning()

    @property
    def env_steps_per_update(self) -> float:
        return self.steps_per_update / (1 + self.planning_updates)

    def behaviour_policy(self, actions: Actions, envs: int) -> "BehaviourPolicy":
        from rayirl.agents.budget import BudgetPolicy
        from rayirl.agents.policies import EpsilonGreedy, ThompsonSampling

        if self.has_memory:
            return BudgetPolicy(actions.count or 0, envs, self.gamma)
        if self.exploration == "thompson":
            return ThompsonSampling(actions.count or 0, envs)
        return EpsilonGreedy(self.action_scores(), actions.count or 0)

    def action_scores(self) -> "ActionScores":
        """Return what scores the actions in training."""
        from rayirl.agents import policies

        return policies.optimistic if self.exploration == "optimism" else policies.greedy

    @model_validator(mode="after")
    def _check_optimism(self) -> Self:
        if self.exploration == "optimism":
            self.require_distribution("exploration")
        return self

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_for_memory(cls, given: Any) -> Any:
        """A network that learns a policy for every budget needs larger and more exact steps."""
        has_memory = isinstance(given, dict) and given.get("risk") == "episode_cvar"
        return {"lr": 2e-3, "batch_size": 128} | given if has_memory else given

    @model_validator(mode="after")
    def _check_memory(self) -> Self:
        if self.has_memory and self.n_step > 1:
            message = "with episode_cvar, the later actions were for another budget. Leave it out."
            raise InputError(message, ("n_step",))
        if self.has_memory and self.exploration in ("optimism", "thompson"):
            raise InputError("with episode_cvar, use epsilon or curiosity.", ("exploration",))
        return self

    @model_validator(mode="after")
    def _check_planning(self) -> Self:
        if self.planning_updates and self.prioritised_replay:
            message = "simulated steps have no priorities. Leave out this or prioritised_replay."
            raise InputError(message, ("planning_updates",))
        return self

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        super().check_trial(env_spec, env, actors)
        encoding = Encoding.of(env.observation_space)
        is_large = self.images(encoding) or encoding.features > MAX_MODELLED_FEATURES
        if self.planning_updates and not encoding.states and (is_large or env_spec.action_mask):
            raise InputError(
                f"the model predicts no images, no action masks, and at most "
                f"{MAX_MODELLED_FEATURES:,} features. For more updates per step, lower "
                "steps_per_update instead.",
                ("params", "planning_updates"),
            )

    def check_dataset(self, dataset: TrainingData, metric: str) -> None:
        if self.has_memory:
            message = "off-policy evaluation needs a policy with no memory. On a dataset, use cvar."
            raise InputError(message, ("params", "risk"))
        super().check_dataset(dataset, metric)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        if not (count := Actions.of(actions).count):
            raise InputError(
                f"the env's actions are continuous ({actions}), and {self.algorithm} needs "
                f"discrete ones. Use {ACTOR_CRITIC_OF.get(self.algorithm, 'flow_sac')}, or add a "
                "wrapper such as {gymnasium.wrappers:DiscretizeAction: {bins: 5}}."
            )
        if count > MAX_ACTIONS:
            raise InputError(f"the env has {count:,} actions, and the limit is {MAX_ACTIONS:,}.")
        if self.images(Encoding.of(observations)) and self.exploration in ("thompson", "curiosity"):
            raise InputError("for images, use epsilon or optimism.", ("params", "exploration"))

    def epsilon(self, env_steps: float) -> float:
        if self.exploration != "epsilon":
            return RESIDUAL_EPSILON
        decay_steps = self.epsilon_share * self.schedule_steps
        return linear_decay(self.epsilon_final, env_steps, decay_steps)

    def has_bonus(self, exploration_coef: float) -> bool:
        return self.exploration == "curiosity" and exploration_coef > 0


class FlowParams(FlowHead, QParams):
    algorithm = "flow_dqn"
    network_params = QParams.network_params | FlowHead.network_params


class DQNParams(ScalarHead, QParams):
    algorithm = "dqn"
    network_params = QParams.network_params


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


class QRParams(QuantileHead, QParams):
    algorithm = "qr_dqn"
    network_params = QParams.network_params | QuantileHead.network_params


class IQNParams(QParams):
    algorithm = "iqn"

    quantiles: Quantiles = 32
    """Random quantile levels at which each batch's loss is taken."""

    def return_family(self) -> "ReturnFamily":
        from rayirl.returns.families.implicit_quantile import ImplicitQuantileFamily

        return ImplicitQuantileFamily(self.quantiles)
