"""The actor-critics find known optima and returns, and inverse RL imitates with Box actions."""

import numpy as np
import pytest
from box_envs import GLIDE, aim, box_loop
from env_plans import mean_return
from loops import SEED, learner_of, train

from rayirl.core.catalogue import ACTOR_CRITICS
from rayirl.envs.spec import EnvSpec

THROTTLE = EnvSpec(id="rayirl/Throttle-v0", config={"steps": 1})
STARTS = np.random.default_rng(0).random((200, 3)) * [0, 1, 1]


@pytest.mark.parametrize("algorithm", ACTOR_CRITICS)
def test_the_policy_is_optimal_and_the_returns_are_its_own(algorithm):
    """The noise of training costs 0.2 of a return of 2.71, which the predictions must not count."""
    env, fit = aim(low=10, high=50, scale=1e-3, steps=3), {"evaluation_updates": 1_000}
    options = {"gamma": 0.9, "schedule_steps": 4_000, "target_entropy": 0.55} | fit
    model = train(box_loop(env, algorithm, SEED, **options))
    assert model.act([0.5, 3]) == pytest.approx(30, abs=5)
    assert model.act([0.7, 3]) > model.act([0.3, 3])
    assert model.returns([0.5, 3]).mean.item() == pytest.approx(2.71e-3, abs=0.07e-3)
    assert model.returns([0.75, 1], [20]).mean.item() == pytest.approx(0.75e-3, abs=0.07e-3)


def test_the_flow_predicts_a_rare_loss_that_grows_with_the_action():
    options = {"schedule_steps": 8_000, "warmup_steps": 4_000, "evaluation_updates": 2_000}
    model = train(loop := box_loop(THROTTLE, "flow_sac", SEED, target_entropy=0.5, **options))
    stored = learner_of(loop).replay.ring.columns
    action, reward = (stored[name][:8_000].ravel() for name in ("action", "reward"))
    frequency = (reward[action > 1] < -10).float().mean().item()
    for a in (1.2, 1.7):
        z, loss = model.returns_batch(STARTS, [[a]] * len(STARTS)), 30 * a**2
        assert z.cdf(-loss / 2).mean().item() == pytest.approx(frequency, rel=0.6)
        assert z.icdf(0.004).mean().item() == pytest.approx(2 * a - loss, rel=0.3)
        assert z.icdf(0.5).mean().item() == pytest.approx(2 * a, abs=0.4)


def test_cvar_finds_the_cautious_action():
    """The best mean is at 1.67, and the best CVaR near 0.35."""
    options = {"schedule_steps": 8_000, "warmup_steps": 1_500}
    bold, cautious = (
        np.mean(train(box_loop(THROTTLE, "flow_sac", SEED, risk=risk, **options)).act_batch(STARTS))
        for risk in ("mean", "cvar")
    )
    assert bold > 1 and 0.12 < cautious < 0.7


@pytest.mark.parametrize("algorithm", ["dist_irl", "gail", "airl", "gcl", "wail"])
def test_inverse_rl_imitates(algorithm):
    """The expert scores about -1.3, and standing still -20."""
    steps = 10_000 if algorithm == "airl" else 6_000  # AIRL converges later on some seeds.
    model = train(box_loop(GLIDE, algorithm, SEED, gamma=0.9, schedule_steps=steps))
    assert mean_return(model, GLIDE) > -5


def test_a_new_agent_learns_from_the_reward_alone(tmp_path):
    options = {"gamma": 0.9, "schedule_steps": 6_000}
    train(box_loop(GLIDE, "dist_irl", SEED, **options)).save(tmp_path)
    relabelled = GLIDE.model_copy(update={"reward": (str(tmp_path), 0.9)})
    assert mean_return(train(box_loop(relabelled, "sac", SEED, **options)), GLIDE) > -5
