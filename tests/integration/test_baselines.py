"""Trials of RLlib's own algorithms and of plug-ins."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from commands import in_process, rayirl_cli
from paths import STORED, SUPPORT
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.spaces.space_utils import unsquash_action

import rayirl
from rayirl.algorithms.rllib.baseline import RLlibBaselineTraining
from rayirl.core.catalogue import ALGORITHMS
from rayirl.core.training import Budget
from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds, periodic_seeds
from rayirl.io import storage
from rayirl.service.sweep import check

pytestmark = pytest.mark.usefixtures("without_tune", "home")
REPLAY = {"train_batch_size_per_learner": 8, "num_steps_sampled_before_learning_starts": 50}
SMALL = {
    "rllib_ppo": {"train_batch_size_per_learner": 64, "minibatch_size": 32, "num_epochs": 2},
    "rllib_dqn": REPLAY | {"rollout_fragment_length": 10},
    "rllib_sac": REPLAY | {"rollout_fragment_length": 10, "fusionnet_hiddens": [8]},
}
LAKE = {"env": "FrozenLake-v1", "algorithm": "plug_ins:Tabular", "stop": {"env_steps": 2000}}


def experiment(algorithm, actions="box", params=None, **keys):
    params = SMALL[algorithm] | {"fcnet_hiddens": [16, 8]} | (params or {})
    env = {"env": "plug_ins:Echo", "env_config": {"actions": actions}}
    return env | {"algorithm": algorithm, "params": params, "stop": {"env_steps": 100}} | keys


def training(*arguments, **keys):
    return closing(RLlibBaselineTraining(check(experiment(*arguments, **keys)).trials[0]))


def rllib_actions(algo, observations):
    """Return the deterministic actions of the env runner's module, as its env receives them."""
    runner = algo.env_runner
    env = runner.env.unwrapped.envs[0].get_wrapper_attr("action").__self__
    obs = torch.tensor(np.array([env.observation(each) for each in observations]))
    outputs = runner.module.forward_inference({"obs": obs})
    if (actions := outputs.get("actions")) is None:
        inputs = outputs["action_dist_inputs"].detach()
        distribution = runner.module.get_inference_action_dist_cls().from_logits(inputs)
        actions = distribution.to_deterministic().sample()
        # SAC trains on squashed samples, and `to_deterministic` leaves the squashing out.
        actions = getattr(distribution, "_squash", lambda each: each)(actions)
    return [env.action(unsquash_action(each, env.action_space)) for each in np.array(actions)]


@pytest.mark.parametrize("name", SMALL)
def test_the_defaults_are_rllibs(name):
    params = ALGORITHMS[name].params()
    config = resolve_name(params.config_class)()
    rllib = vars(DefaultModelConfig()) | config.model_config
    ours = params.settings_after(0) | ({"target_entropy": "auto"} if name == "rllib_sac" else {})
    theirs = {key: rllib[key] if key in rllib else getattr(config, key) for key in ours}
    assert json.loads(json.dumps(ours)) == json.loads(json.dumps(theirs))


@pytest.mark.parametrize(
    ("name", "actions", "params"),
    [
        ("rllib_ppo", "offset", {"vf_share_layers": True, "fcnet_use_layernorm": True}),
        ("rllib_ppo", "joint", {"head_fcnet_hiddens": [8], "fcnet_activation": "elu"}),
        ("rllib_ppo", "box", {"fcnet_activation": "linear", "num_envs_per_env_runner": 3}),
        ("rllib_ppo", "half_open", {"free_log_std": True, "fcnet_activation": "swish"}),
        ("rllib_dqn", "joint", {"head_fcnet_hiddens": [64], "n_step": 2}),
        ("rllib_dqn", "offset", {"replay_buffer_config": {"type": "EpisodeReplayBuffer"}}),
        ("rllib_sac", "box", {"fcnet_activation": "relu", "twin_q": False}),
        ("rllib_sac", "joint", {}),
    ],
)
def test_the_exported_policy_and_a_restored_trial_act_as_rllib(name, actions, params, tmp_path):
    with training(name, actions, params) as first, training(name, actions, params) as second:
        first.step(Budget(env_steps=100))
        first.model().save(tmp_path)
        space = first.evaluator.envs[0].observation_space
        space.seed(0)
        observations = [space.sample() for _ in range(200)]
        for obs in observations[100:]:  # Far from the data, so that the actions vary.
            obs["place"] *= 20
        expected = rllib_actions(first.algo, observations)
        assert len(np.unique(expected, axis=0)) > 1
        exported = rayirl.load(tmp_path).act_batch(observations)
        np.testing.assert_allclose(exported, expected, atol=1e-5)

        storage.write_checkpoint(tmp_path / "checkpoint", first.state())
        second.restore(storage.read_checkpoint(tmp_path / "checkpoint"))
        np.testing.assert_equal(second.state(), first.state())
        np.testing.assert_array_equal(rllib_actions(second.algo, observations), expected)
        assert second.step(Budget(env_steps=200))["env_steps"] >= 200


def test_epsilon_follows_its_schedule_across_a_restore():
    with training("rllib_dqn", "offset", {"epsilon": [[0, 1], [400, 0]]}) as dqn:
        for env_steps in (100, 200):  # RLlib updates its count after each call, of 100 steps.
            dqn.step(Budget(env_steps=env_steps))
            epsilon = dqn.algo.env_runner.module.epsilon_schedule.get_current_value()
            assert epsilon == pytest.approx(1 - (env_steps - 100) / 400, abs=0.03)
            dqn.restore(dqn.state())


def test_ppo_learns_resumes_and_loads_without_ray(home):
    params = {"lr": 1e-2, "train_batch_size_per_learner": 150, "num_epochs": 5}
    keys = {"name": "doors", "env": "odd_envs:Doors", "env_config": {}}
    (trial,) = rayirl.run(experiment("rllib_ppo", params=params, **keys)).trials
    assert (trial.metrics["env_steps"], trial.notes) == (150, [])
    (trial,) = rayirl.resume("doors", ["stop.env_steps=1300"]).trials
    assert (trial.metrics["env_steps"], trial.metrics["eval/return_mean"]) == (1350, 1)
    assert ["resumed from a checkpoint" in note for note in trial.notes] == [True]
    code = (
        "import sys, rayirl; model = rayirl.load('doors'); "
        "print(model.act_batch([[0], [1]]), 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0, 1] False\n"


def test_remote_env_runners_count_their_steps_and_get_restored_weights():
    resources = {"env_runners": 1, "cpus": 0.5, "cpus_per_actor": 0.5}
    with training("rllib_ppo", resources=resources) as ppo:
        assert ppo.step(Budget(env_steps=150))["env_steps"] == 3 * 64
        ppo.restore(state := ppo.state())
        (weights,) = ppo.algo.env_runner_group.foreach_env_runner(
            lambda runner: runner.module.get_state(), local_env_runner=False
        )
        name = "pi.net.mlp.0.weight"
        np.testing.assert_array_equal(weights[name], state["agent"]["weights"][name])


@pytest.mark.parametrize("env_runners", [0, 1])
def test_an_envs_error_fails_its_trial_with_the_cause(env_runners):
    env = {"env": "sample_envs:Faulty", "env_config": {"fault": "raise", "after": 900}}
    keys = {"resources": {"env_runners": env_runners}, "stop": {"env_steps": 999}}
    (trial,) = rayirl.run(experiment("rllib_ppo", **env, **keys)).trials
    assert trial.error == "RuntimeError: the valve is stuck"


def test_a_plug_in_is_judged_on_our_episodes_at_its_true_steps(home):
    evaluation = {"episodes": 20, "every": 1000, "max_steps": 30, "info": ["prob"]}
    evaluation["env_config"] = {"success_rate": 0.5}
    keys = {"params": {"rollout": 300}, "seeds": [3], "evaluation": evaluation}
    (trial,) = rayirl.run(LAKE | keys | {"name": "lake", "stop": {"env_steps": 1000}}).trials
    model = rayirl.load(trial.model, trust=True)
    evaluator = Evaluator(model.env.with_config({"success_rate": 0.5}), 4, 30, {"prob": "sum"})
    expected = episode_metrics(evaluator.play(model.act_batch, episode_seeds(3, "final", 20)))
    assert (expected | {"env_steps": 1200}).items() <= trial.metrics.items()
    assert "eval/cvar" in trial.metrics

    (trial,) = rayirl.resume("lake", ["stop.env_steps=2000"]).trials
    assert (trial.metrics["env_steps"], trial.params["schedule_steps"]) == (2100, 2000)
    assert sum("resumed from a checkpoint" in note for note in trial.notes) == 1


def test_an_overshoot_keeps_the_periodic_episodes():
    trial = check(LAKE | {"params": {"rollout": 300}, "seeds": [3]}).trials[0]
    with closing(resolve_name("rayirl.algorithms.plug_in:PlugInTraining")(trial)) as running:
        metrics = running.step(Budget())
        played = running.evaluator.play(running.model().act_batch, periodic_seeds(3, 1000, 10))
    assert (episode_metrics(played) | {"env_steps": 1200}).items() <= metrics.items()


def test_baselines_train_on_a_learnt_reward():
    algorithms = {"plug_ins:Tabular": {}, "rllib_ppo": SMALL["rllib_ppo"]}
    reward = str(STORED / "sweep-1/0fc94c7c29-FrozenLake-v1-s0")
    keys = {"algorithm": algorithms, "reward_from": reward, "stop": {"env_steps": 200}}
    trials = rayirl.run(LAKE | keys).trials
    for trial in trials:
        assert trial.params["gamma"] == rayirl.load(reward).reward.gamma
        assert trial.metrics["eval/learnt_return"] != trial.metrics["eval/discounted_return"]
    assert (
        rayirl.load(trials[0].model, trust=True).stored()[1]["q"].max() > 1
    )  # Above the env's own.


def test_masks_and_a_state_that_omits_the_policy():
    taxi = {"env": "Taxi-v3", "evaluation": {"episodes": 2}}
    keys = {"name": "masked", "algorithm": "plug_ins:Masked", "action_mask": True}
    (trial,) = rayirl.run(LAKE | taxi | keys).trials
    assert trial.metrics["eval/return_mean"] >= -200  # An illegal pick-up costs 10, not 1.
    assert rayirl.load(trial.model, trust=True).act(0, mask=[0, 0, 0, 1, 0, 0]) == 3
    (trial,) = rayirl.run(LAKE | taxi | {"algorithm": "plug_ins:Forgets"}).trials
    assert "acts differently from the trained agent" in trial.notes[-1]


def test_a_sweep_is_read_without_its_plug_in(tmp_path, home):
    module = shutil.copy(SUPPORT / "plug_ins.py", tmp_path / "private_plug_in.py")
    (file := tmp_path / "own.yaml").write_text(
        json.dumps(LAKE | {"algorithm": ["private_plug_in:Tabular", "plug_ins:Tabular"]})
    )
    trial = rayirl.run(file).trials[0]
    with pytest.raises(rayirl.InputError, match=r"built on private_plug_in:Tabular.*trust=True"):
        rayirl.load(trial.model)
    assert in_process("evaluate", trial.model, "--json").json["episodes"] == 100
    module.write_text("raise SystemExit('imported')")
    for command in ("list", "report", "sync"):
        assert rayirl_cli(command, "own", home=home, cwd=tmp_path).returncode == 0
