"""`flow_dqn` as an RLlib user meets it, under real Ray."""

import warnings

import gymnasium
import numpy as np
import pytest
from ray import tune
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from sample_envs import Riddle

import rayirl
from rayirl.agents.loop import OffPolicyLoop
from rayirl.algorithms import FlowDQN, FlowDQNConfig
from rayirl.envs.spec import EnvSpec

gymnasium.register("Riddle-v0", Riddle)
pytestmark = pytest.mark.usefixtures("local_ray")


def cartpole(seed=0):
    config = FlowDQNConfig().environment("CartPole-v1").debugging(seed=seed)
    return config.training(hidden=[16], warmup_steps=300, steps_per_update=10)


def weights_after(algo, iterations):
    for _ in range(iterations):
        algo.train()
    return algo.loop.status.weights


def test_a_restored_algorithm_continues_exactly(tmp_path):
    algo = cartpole().build_algo()
    algo.train()
    algo.save_to_path(tmp_path)
    unbroken = weights_after(algo, 2)

    restored = FlowDQN.from_checkpoint(tmp_path)
    np.testing.assert_equal(weights_after(restored, 2), unbroken)
    algo.restore_from_path(tmp_path)  # Backwards, as population-based training does.
    np.testing.assert_equal(weights_after(algo, 2), unbroken)
    result = restored.train()
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (4, 4000)
    assert result["learners"]["default_policy"]["num_updates_lifetime"] == 370


def test_the_loop_gives_the_same_weights_without_ray():
    config = cartpole(seed=5)
    loop = OffPolicyLoop.local(EnvSpec(id="CartPole-v1"), config.params, seed=5).run(2000)
    np.testing.assert_equal(weights_after(config.build_algo(), 2), loop.status.weights)


def test_a_callback_can_restore_weights_while_the_algorithm_is_built(tmp_path):
    trained = weights_after(algo := cartpole().build_algo(), 1)
    algo.save_to_path(tmp_path)

    def restore(algorithm, **_):
        module = "learner_group/learner/rl_module"
        algorithm.restore_from_path(tmp_path / module, component=module)

    started = cartpole(seed=1).callbacks(on_algorithm_init=restore).build_algo()
    np.testing.assert_equal(
        started.loop.status.weights["head.linear.bias"], trained["head.linear.bias"]
    )


def test_one_seed_gives_one_result():
    first, again, other = (weights_after(cartpole(seed).build_algo(), 1) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["head.linear.bias"], other["head.linear.bias"])


def test_rllibs_own_evaluation_and_an_exported_model(tmp_path):
    config = FlowDQNConfig().environment("Riddle-v0").debugging(seed=0)
    config.training(hidden=[32], lr=3e-3, warmup_steps=200)
    algo = config.evaluation(evaluation_interval=2, evaluation_duration=20).build_algo()
    algo.train()
    assert algo.train()["evaluation"]["env_runners"]["episode_return_mean"] == 1
    algo.get_model().save(tmp_path)
    obs, _ = Riddle().reset(seed=0)
    assert rayirl.load(tmp_path).act(obs) == obs["cue"]


def test_remote_runners_and_two_learners(tmp_path):
    config = cartpole().training(prioritised_replay=True, n_step=2)
    config.env_runners(num_env_runners=2, num_cpus_per_env_runner=0.25)
    algo = config.learners(num_learners=2, num_cpus_per_learner=0.25).build_algo()
    try:
        assert algo.train()["num_env_steps_sampled_lifetime"] == 1000
        scales = algo.env_runner_group.foreach_env_runner(
            lambda runner: runner.module.network.max_abs_return
        )
        assert min(scales) > 1
        first, second = algo.loop.state()["sampling"]["collectors"]
        assert not np.array_equal(first["rows"], second["rows"])
        statuses = algo.learner_group.foreach_learner(lambda each: each.learner.status())
        np.testing.assert_equal(*(each.get() for each in statuses))
        algo.save_to_path(tmp_path)
        unbroken = weights_after(algo, 1)
        algo.restore_from_path(tmp_path)
        np.testing.assert_equal(weights_after(algo, 1), unbroken)
    finally:
        algo.stop()


def test_in_a_users_own_tuner(tmp_path):
    results = tune.Tuner(
        FlowDQN,
        param_space=cartpole().training(
            lr=tune.grid_search([1e-2]), lr_final_share=1, evaluation_updates=7
        ),
        run_config=tune.RunConfig(storage_path=tmp_path, stop={"training_iteration": 2}, verbose=0),
    ).fit()
    assert not results.errors
    assert {each.metrics["learners"]["default_policy"]["lr"] for each in results} == {1e-2}
    loop = FlowDQN.from_checkpoint(results[0].checkpoint).loop
    assert (loop.status.env_steps, loop.params.evaluation_updates) == (2000, 7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.training(gama=0.9), "Did you mean 'gamma'"),
        (lambda config: config.update_from_dict({"compnents": 4}), "Did you mean 'components'"),
        (lambda config: config.training(gamma=2), "less than or equal to 1"),
        (lambda config: config.environment("Pendulum-v1"), "continuous"),
    ],
)
def test_bad_configs_are_refused(change, message):
    with pytest.raises(rayirl.InputError, match=message):
        change(cartpole()).build_algo()


def test_each_ignored_setting_is_warned_of():
    with warnings.catch_warnings(record=True, action="always") as plain:
        cartpole().evaluation(evaluation_interval=1).build_algo()
    assert [each for each in plain if "ignores" in str(each.message)] == []
    config = cartpole().training(num_epochs=3, minibatch_size=8).environment(clip_rewards=True)
    config.env_runners(explore=False, rollout_fragment_length=5, batch_mode="complete_episodes")
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[7]))
    with pytest.warns(UserWarning) as caught:
        config.callbacks(on_episode_end=lambda **_: None).build_algo()
    said = " ".join(str(each.message) for each in caught)
    names = "num_epochs minibatch_size clip_rewards explore rollout_fragment_length batch_mode"
    assert [n for n in f"{names} fcnet_hiddens on_episode_end".split() if n not in said] == []


def test_a_connector_changes_neither_training_nor_evaluation():
    def evaluated(config):
        algo = config.evaluation(evaluation_interval=2).build_algo()
        algo.train()
        return algo.train()["evaluation"]["env_runners"]["episode_return_mean"]

    filtered = cartpole().env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
    with pytest.warns(UserWarning, match="ignores env_to_module_connector"):
        assert evaluated(filtered) == evaluated(cartpole())


def test_results_count_the_episodes_of_each_iteration():
    algo = FlowDQNConfig().environment("Riddle-v0").training(hidden=[4]).build_algo()
    for _ in range(2):
        result = algo.train()["env_runners"]
        names = ("num_episodes", "episode_return_min", "episode_return_max")
        assert [result[name] for name in names] == [1000, 0, 1]


def test_replay_is_prioritised_only_on_request():
    cases = [{"risk": "cvar"}, {"prioritised_replay": None}, {"prioritised_replay": True}]
    found = [bool(cartpole().training(**case).params.prioritised_replay) for case in cases]
    assert found == [False, False, True]
