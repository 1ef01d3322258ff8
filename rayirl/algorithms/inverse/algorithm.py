"""What inverse RL adds to the Q-learning loop: demonstrations going in, and a reward coming out."""

from typing import Any, Self

from rayirl.algorithms.q_learning.algorithm import QLearning
from rayirl.algorithms.q_learning.config import QConfig
from rayirl.algorithms.q_learning.learner import QLearner
from rayirl.demos.fitting import EnvFacts, fit_to_env
from rayirl.demos.source import read_demos
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.recipe import EnvRecipe
from rayirl.envs.solvable import find_table
from rayirl.errors import InputError
from rayirl.rewards.expert import ExpertSteps
from rayirl.rewards.holdout import held_out
from rayirl.rewards.imitator import Imitator
from rayirl.rewards.model import ImitatorModel
from rayirl.rewards.objectives import OBJECTIVES
from rayirl.storage import Arrays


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
            solved = self._on_runners(lambda runner: find_table(runner.collector.envs[0]))[0]
        expert = ExpertSteps.of(demos, encoding, actions, solved).for_reward(
            OBJECTIVES[self.params.reward_loss].sees, held_out(demos.episode, self.params.holdout)
        )
        self._on_learners(lambda learner: learner.agent.watch(expert, encoding, actions))
        self._read_status()

    def get_model(
        self, weights: Arrays | None = None, env: EnvRecipe | None = None
    ) -> ImitatorModel:
        reward = self._on_learners(lambda learner: learner.agent.reward.export())[0]
        return ImitatorModel.of(super().get_model(weights, env), reward)
