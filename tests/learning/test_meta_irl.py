import numpy as np
import pytest
from loops import POLE, SEED, irl_loop, learner_of

from rayirl.agents.notes import training_notes
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import read_model
from rayirl.irl.estimated_mdp import NAME_FEATURES, NO_TABLE
from rayirl.irl.meta import NO_PRIOR

STEPS, ROUND = 2_560, 128
COSTS = [[1, 9, 1, 9], [1, 9, 9, 1]]


def task_loop(costs, layout, episodes):
    spec = EnvSpec(id="rayirl/Terrain-v0", config={"costs": costs, "layout": 50 * SEED + layout})
    env = (evaluator := Evaluator(spec, 1)).envs[0].unwrapped
    played = evaluator.play(lambda seen: [env.expert(seen[0])], range(episodes), traced=True)
    demos = from_episodes("the expert", played, Encoding.of(env.observation_space))
    params = {"gamma": 0.99, "head": "dqn", "schedule_steps": STEPS, "warmup_steps": 512}
    return irl_loop(spec, "meta_irl", demos, **params)


def terrain_rewards(loop):
    reward = loop.policy().reward
    cells = [[{"cell": cell, "terrain": each} for cell in range(80)] for each in range(4)]
    return np.array([np.mean([reward(obs, 0, obs, False) for obs in some]) for some in cells])


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    loops = [task_loop(COSTS[layout % 2], layout, 10) for layout in range(8)]
    for other in loops[1:]:
        learner_of(other).rewards.share(learner_of(loops[0]).rewards)
    for steps in range(ROUND, STEPS + 1, ROUND):
        for loop in loops:
            loop.run(steps)
    loops[0].policy().save(folder := tmp_path_factory.mktemp("prior") / "model")
    return read_model(folder)[1]


def test_one_demonstration_tells_the_tasks_apart_and_the_prior_gives_the_rest(prior):
    gaps = []
    for layout in range(20, 26):
        loop = task_loop(costs := COSTS[layout % 2], layout, 1).warm_start(prior).run(STEPS)
        road, always_costly, *varying = terrain_rewards(loop)
        assert road > always_costly
        gaps.append((varying[0] - varying[1]) * np.sign(costs[3] - costs[2]))
        notes = loop.call_learner(training_notes)
        assert not any(note.startswith((NO_PRIOR, NO_TABLE)) for note in notes)
        kept = loop.policy().reward.prior
        np.testing.assert_equal(kept["directions"], prior["reward_prior.directions"])
    assert np.mean(gaps) > 0.1


def test_a_checkpoint_repeats(prior):
    loop, copy = (task_loop(COSTS[0], 30, 2).warm_start(prior) for _ in range(2))
    copy.restore(loop.run(1_280).state())
    np.testing.assert_equal(*(each.run(1_664).policy().reward.weights for each in (loop, copy)))


@pytest.mark.parametrize(
    ("features", "advice"), [(None, NAME_FEATURES), ([2], "")], ids=["all", "one"]
)
def test_it_says_when_it_has_no_prior_or_cannot_plan(features, advice):
    loop = irl_loop(POLE, "meta_irl", reward_features=features).run(400)
    assert {NO_PRIOR, NO_TABLE + advice} <= set(loop.call_learner(training_notes))
