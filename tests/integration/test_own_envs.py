"""Unusual envs in whole trials, and under plain RLlib."""

import odd_envs
import pytest
from env_plans import NORMALIZE_OBS, NORMALIZE_REWARD, best_return, experiment, mean_return

import rayirl
from rayirl.algorithms import DQNConfig

QUICK = {"hidden": [16], "warmup_steps": 200, "lr": 1e-2}


@pytest.mark.usefixtures("without_tune", "home")
class TestInTrials:
    def test_a_normalized_env_scores_in_its_own_units_and_so_does_its_model(self):
        keys = experiment("Doors", {"prize": 40, "offset": 1e9}, [NORMALIZE_OBS, NORMALIZE_REWARD])
        (trial,) = rayirl.run(keys | {"params": QUICK}).trials
        model = rayirl.load(trial.model)
        assert trial.metrics["eval/return_mean"] == mean_return(model) == 40
        assert model.returns(model.env.make().reset(seed=0)[0]).mean.max() == pytest.approx(
            40, rel=0.2
        )
        assert [note[:15] for note in trial.notes] == ["NormalizeObserv", "NormalizeReward"]

    def test_cameo_takes_arrays_for_rewards_and_flags(self):
        params = {"success_return": 0.9, "chains": 8, "max_policies": 2}
        (trial,) = rayirl.run(experiment("Arrays", algorithm="cameo", params=params)).trials
        assert (trial.error, trial.metrics["eval/return_mean"]) == (None, 1)

    def test_rllib_gives_each_copy_its_own_config(self):
        config = DQNConfig().environment(odd_envs.ForRLlib, env_config={"prize": 5})
        algo = config.build_algo()
        assert {best_return(env) for env in algo.env_runner.collector.envs} == {5}
        assert algo.config.env is odd_envs.ForRLlib

    def test_rllib_holds_statistics_fixed(self):
        config = DQNConfig().environment("NormalizedDoors-v0", env_config={"prize": 300})
        with pytest.warns(UserWarning, match="Normalize"):
            algo = config.build_algo()
        assert {best_return(env) for env in algo.env_runner.collector.envs} == {300}
