"""The RLlib names of Q-learning. `training()` takes each method's params under the same names."""

from rayirl.agents import params
from rayirl.algorithms.rllib.algorithm import QLearning
from rayirl.algorithms.rllib.config import QConfig


class FlowDQNConfig(QConfig):
    params_class = params.FlowParams


class FlowDQN(QLearning):
    config_class = FlowDQNConfig


class DQNConfig(QConfig):
    params_class = params.DQNParams


class DQN(QLearning):
    config_class = DQNConfig


class C51Config(QConfig):
    params_class = params.C51Params


class C51(QLearning):
    config_class = C51Config


class QRDQNConfig(QConfig):
    params_class = params.QRParams


class QRDQN(QLearning):
    config_class = QRDQNConfig


class IQNConfig(QConfig):
    params_class = params.IQNParams


class IQN(QLearning):
    config_class = IQNConfig
