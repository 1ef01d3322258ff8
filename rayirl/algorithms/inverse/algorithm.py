"""What inverse RL adds to the Q-learning loop: demonstrations going in, and a reward coming out."""

from typing import Any, Self

from rayirl.algorithms.rllib.algorithm import QLearning
from rayirl.algorithms.rllib.config import QConfig
from rayirl.algorithms.rllib.learner import QLearner
from rayirl.data.demos.fitting import EnvFacts, fit_to_env
from rayirl.data.demos.source import read_demos
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays
from rayirl.irl.expert import ExpertTransitions
from rayirl.irl.holdout import held_out
from rayirl.irl.learner import Imitator
from rayirl.irl.model import IRLModel
from rayirl.irl.objectives import OBJECTIVES


class ImitatorLearner(QLearner):
    agent_class = Imitator


class ImitatorConfig(QConfig):
    """`training()` takes the method's params, and `demos` as in an experiment file."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.demos: Any = None

    def training(self, *, demos: Any = None, **settings: Any) -> Self:
        if demos is not None:
            self.demos = demos
        return super().training(**settings)

    def validate(self) -> None:
        if self.demos is None:
            raise InputError("give demonstrations, with .training(demos=PATH).", ("demos",))
        super().validate()

    def get_default_learner_class(self) -> type[QLearner]:
        return ImitatorLearner


class Imitation(QLearning):
    def setup(self, config: Any) -> None:
        super().setup(config)
        env = self._on_runners(lambda runner: EnvFacts.of(runner.collector.envs[0]))[0]
        encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
        demos = fit_to_env(read_demos(self.config.demos), env)
        solved = None
        if not demos.has_next_obs.all():
            solved = self._on_runners(lambda runner: find_mdp(runner.collector.envs[0]))[0]
        expert = ExpertTransitions.of(demos, encoding, actions, solved).for_reward(
            OBJECTIVES[self.params.reward_loss].sees, held_out(demos.episode, self.params.holdout)
        )
        self._on_learners(lambda learner: learner.agent.watch(expert, encoding, actions))
        self._read_status()

    def get_model(self, weights: Arrays | None = None, env: EnvSpec | None = None) -> IRLModel:
        reward = self._on_learners(lambda learner: learner.agent.reward.export())[0]
        return IRLModel.of(super().get_model(weights, env), reward)
