"""Q-learning with the flow head."""

from rayirl.algorithms.q_learning.algorithm import QLearning
from rayirl.algorithms.q_learning.config import QConfig
from rayirl.returns.params import FlowParams


class FlowDQNConfig(QConfig):
    """`training()` takes the params of `flow_dqn`, under the same names."""

    params_class = FlowParams


class FlowDQN(QLearning):
    config_class = FlowDQNConfig
