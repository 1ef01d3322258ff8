"""Q-learning with the flow head."""

from rayirl.algorithms.q_learning.algorithm import QLearning
from rayirl.algorithms.q_learning.config import QConfig
from rayirl.returns.params import FlowParams


class FlowDQNConfig(QConfig):
    """`training()` takes the params of `flow_dqn`, under the same names."""

    params_class = FlowParams

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or FlowDQN)


class FlowDQN(QLearning):
    @classmethod
    def get_default_config(cls) -> FlowDQNConfig:
        return FlowDQNConfig()
