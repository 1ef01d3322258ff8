"""What `check` says of the params of RLlib's algorithms."""

import pytest

from rayirl import InputError
from rayirl.baselines.rllib_params import remainder
from rayirl.service.sweep import check

POLE = {"env": "CartPole-v1", "stop": {"env_steps": 500}}
UNBOUNDED = {"env": "plug_ins:Echo", "env_config": {"actions": "half_open"}}


@pytest.mark.parametrize(
    ("algorithm", "params", "keys", "message"),
    [
        ("ppo", {"lambda": 0.9}, {}, "Did you mean 'lambda_'"),
        ("ppo", {"batch_size": 64}, {}, "Did you mean 'minibatch_size'"),
        ("ppo", {"lr": [1e-3, 1e-4]}, {}, r"or a schedule .* write \{grid"),
        ("ppo", {"lr": [[5, 1e-3], [9, 0]]}, {}, "rise from 0"),
        ("ppo", {"minibatch_size": 5000}, {}, "more than train_batch_size_per_learner"),
        ("ppo", {"use_lstm": True}, {}, "params.use_lstm: .* cannot represent"),
        ("ppo", {"model_config": {}}, {}, "params of their own"),
        ("ppo", {"free_log_std": True}, {}, "needs Box actions"),
        ("ppo", {}, {"env": "Taxi-v3", "action_mask": True}, "action_mask: .* illegal actions"),
        ("ppo", {}, {"resources": {"learners": 1}}, "It takes env_runners"),
        ("dqn", {}, {"env": "Pendulum-v1"}, "Use rllib_sac"),
        ("dqn", {"replay_buffer_config": {"capcity": 9}}, {}, "Did you mean 'capacity'"),
        ("dqn", {"n_step": 3, "rollout_fragment_length": 2}, {}, "at least n_step"),
        ("sac", {"twin_q": False}, {}, "needs both critics"),
        ("sac", {}, UNBOUNDED, "unbounded"),
    ],
)
def test_check_refuses(algorithm, params, keys, message, home):
    with pytest.raises(InputError, match=message):
        check(POLE | {"algorithm": f"rllib_{algorithm}", "params": params} | keys)


def test_a_schedule_continues_where_it_was():
    schedule = ((0, 1.0), (100, 0.5), (200, 0.0))
    assert remainder(schedule, 50) == [[0, 0.75], [50, 0.5], [150, 0.0]]
    assert remainder(schedule, 200) == 0
