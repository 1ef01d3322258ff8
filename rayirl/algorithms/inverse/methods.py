"""The RLlib names of inverse RL. Their losses are in `rewards/objectives.py`."""

from rayirl.algorithms.inverse.algorithm import Imitation, ImitatorConfig
from rayirl.irl import params


class DistIRLConfig(ImitatorConfig):
    params_class = params.DistIRLParams


class DistIRL(Imitation):
    config_class = DistIRLConfig


class GCLConfig(ImitatorConfig):
    params_class = params.GCLParams


class GCL(Imitation):
    config_class = GCLConfig


class GAILConfig(ImitatorConfig):
    params_class = params.GAILParams


class GAIL(Imitation):
    config_class = GAILConfig


class AIRLConfig(ImitatorConfig):
    params_class = params.AIRLParams


class AIRL(Imitation):
    config_class = AIRLConfig


class WAILConfig(ImitatorConfig):
    params_class = params.WAILParams


class WAIL(Imitation):
    config_class = WAILConfig
