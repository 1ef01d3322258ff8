"""What inverse RL exports: a policy, and the reward that it was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rayirl.agents.model import ReturnModel
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import PREFIX, Reward
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, write_model
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.params import OfflineParams
from rayirl.nn.weights import restored, weights_of


class IRLModel(ReturnModel):
    """A `ReturnModel` whose returns are those of its learnt `reward`."""

    reward: Reward

    @classmethod
    def of(cls, agent: ReturnModel, reward: Reward) -> Self:
        model = cls.__new__(cls)
        vars(model).update(vars(agent), reward=reward, predicts_env_reward=False)
        return model

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        return _with_reward(*super().stored(), self.reward)

    @classmethod
    def from_stored(
        cls, params: Any, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        agent = ReturnModel.from_stored(params, description, _less_reward(weights), folder)
        return cls.of(agent, Reward.from_stored(description, weights))


@dataclass(eq=False, repr=False)
class PolicyModel:
    """A policy with no values: a clone, or the soft-optimal one of `maxent_irl`."""

    params: OfflineParams
    network: PolicyNetwork
    env: EnvSpec | None
    learnt: Reward | None = None

    @property
    def reward(self) -> Reward:
        if self.learnt is None:
            raise NoReward("bc learns no reward. Train dist_irl on the same demonstrations.")
        return self.learnt

    @property
    def encoding(self) -> Encoding:
        return self.network.encoding

    def act(self, obs: Any) -> Any:
        """The likeliest action for one observation, given as the wrapped env gives it."""
        return self.act_batch([obs])[0]

    def act_batch(self, observations: Sequence[Any]) -> list[Any]:
        chosen = self.network.greedy(self.encoding.encode(observations))
        return list(self.network.actions.for_env(chosen.reshape(len(chosen), -1)))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        """Trained with no env, it knows only the sizes, and the actions that it was shown."""
        own, encoding, theirs = self.network.actions, Encoding.of(observations), Actions.of(actions)
        if self.env:
            fits = (encoding, theirs) == (self.encoding, own)
        else:
            shown = range(own.start, own.start + (own.count or 0))
            fits = (encoding.width, theirs.columns) == (self.encoding.width, own.columns)
            fits &= not theirs.count or (bool(shown) and all(map(actions.contains, shown)))
        if not fits:
            raise InputError("the env's spaces differ from those that the model was trained on.")

    def save(self, folder: str | Path) -> None:
        description = {
            "algorithm": self.params.algorithm,
            "params": self.params.model_dump(),
            "observations": self.encoding.model_dump(),
            "actions": self.network.actions.model_dump(),
            "hidden": self.network.hidden,
            "env": self.env and self.env.model_dump(),
        }
        stored = description, weights_of(self.network)
        write_model(Path(folder), *(_with_reward(*stored, self.learnt) if self.learnt else stored))

    @classmethod
    def from_stored(
        cls, params: OfflineParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        shape = (
            Encoding.parse(description["observations"]),
            Actions.parse(description["actions"]),
            tuple(description["hidden"]),
        )
        network = restored(lambda: PolicyNetwork(*shape), _less_reward(weights))
        env = description["env"] and EnvSpec.parse(description["env"])
        learnt = Reward.from_stored(description, weights) if "reward" in description else None
        return cls(params, network, env, learnt)

    def __repr__(self) -> str:
        return f"<{self.params.algorithm} model{f' on {self.env.id}' if self.env else ''}>"


class NoReward(InputError, AttributeError):
    pass


def _with_reward(
    description: dict[str, Any], weights: Arrays, reward: Reward
) -> tuple[dict[str, Any], Arrays]:
    described, own = reward.stored()
    return description | described, weights | own


def _less_reward(weights: Arrays) -> Arrays:
    return {name: each for name, each in weights.items() if not name.startswith(PREFIX)}
