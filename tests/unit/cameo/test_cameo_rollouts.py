import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numba import njit

from rayirl.cameo.judge import Judge
from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Actions, Architecture
from rayirl.cameo.rollouts import classic, lanes
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.task import Task
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1"]
ROW_COL = [{"rayirl.envs.grids:RowCol": {}}]


def judge_of(env, config=None, wrappers=(), **params):
    env_spec = EnvSpec(id=env, config=config or {}, wrappers=list(wrappers))
    return Judge(Task.survey(env_spec, CameoParams(**{"success_return": 0} | params)))


def random_thetas(judge, count):
    return np.random.default_rng(0).standard_normal(
        (count, judge.task.architecture.size), np.float32
    )


def test_the_network_by_hand():
    encoding = Encoding.of(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]))
    actions = Actions.of(spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf])))
    network = Architecture(
        encoding=encoding, actions=actions, hidden=(2,), shift=(1, 0), gain=(0.5, 1)
    )
    # Features (2, 0, 1); hidden relu(2 + 3 + 1, -2 + 0 + 0) = (6, 0); outputs (3, -5).
    theta = np.float32([[1, -1, 9, 9, 3, 0, 1, 0, 0.5, -1, 7, 7, 0, 1]])
    assert network.size == theta.size
    assert network.act(theta, np.zeros(1, int), encoding.encode([(1, [5])])).tolist() == [[3.5, -5]]


@pytest.mark.parametrize("name", CLASSIC)
def test_a_compiled_step_against_gymnasium_all_over_its_states(name):
    env, rng = gymnasium.make(name).unwrapped, np.random.default_rng(0)
    low, high = {
        "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
        "Acrobot-v1": ([-3.14, -3.14, -8, -12], [3.14, 3.14, 8, 12]),
        "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
        "Pendulum-v1": ([-40, -8], [40, 8]),
    }[name]
    env.action_space.seed(0)
    states = rng.uniform(low, high, (500, len(low))).astype(np.float32)
    actions, expected = [env.action_space.sample() for _ in states], []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        expected.append(np.hstack(env.step(action)[:3]))
    ours = np.zeros((len(expected[0]), 500), np.float32)
    step = lanes._compile(classic.STEPS[type(env)].step)
    step(states.T.copy(), np.float32(actions).reshape(1, -1), ours[:-2], ours[-2], ours[-1], 500)
    np.testing.assert_allclose(ours.T, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "wrappers", "kind"),
    [
        *[(name, (), "lanes") for name in [*CLASSIC, "sample_envs:Slider"]],
        ("FrozenLake-v1", (), "table"),
        ("CliffWalking-v1", ROW_COL, "table"),
        ("Taxi-v3", (), "table"),
    ],
)
def test_compiled_episodes_against_real_ones(name, wrappers, kind):
    judge, rng = judge_of(name, wrappers=wrappers, max_steps=25), np.random.default_rng(0)
    assert judge.rollouts.name == f"compiled {kind}"
    real, thetas = (
        RealRollouts(judge.task.env, judge.task.architecture, 25),
        random_thetas(judge, 5),
    )
    ((_, ours),), ((_, true),) = (judge.play(thetas, 100, rng, True, each) for each in (None, real))
    for field in ("returns", "lengths", "sums"):
        a, b = getattr(ours, field), getattr(true, field)
        noise = 5 * np.sqrt((a.var(1) + b.var(1)) / 100)
        assert (np.abs(a.mean(1) - b.mean(1)) <= noise + 1e-3).all()

    width = judge.task.architecture.encoding.width
    for outcomes in (ours, true):
        for policy in range(5):
            trace = outcomes.traces[policy, -1, : outcomes.lengths[policy, -1]]
            acted = judge.task.architecture.act(
                thetas, np.full(len(trace), policy), trace[:, :width].copy()
            )
            np.testing.assert_allclose(trace[:, width:], acted, atol=1e-4)
            np.testing.assert_allclose(
                trace[:, :width].sum(0), outcomes.sums[policy, -1, :width], atol=1e-3
            )


@pytest.mark.parametrize(
    ("name", "config", "wrappers"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}, ()),
        ("MountainCar-v0", {"goal_velocity": 0.01}, ()),
        ("Pendulum-v1", {"g": 9.999}, ()),
        ("CartPole-v1", {}, [{"gymnasium.wrappers:ClipReward": {"max_reward": 2}}]),
        ("FrozenLake-v1", {}, [{"gymnasium.wrappers:ClipReward": {"max_reward": 0.5}}]),
        ("Taxi-v3", {"fickle_passenger": True}, ()),
    ],
)
def test_a_changed_env_is_played_for_real(name, config, wrappers):
    assert judge_of(name, config, wrappers).rollouts.name == "Gymnasium"


def test_the_shortest_time_limit_holds():
    judge = judge_of(
        "MountainCar-v0", wrappers=[{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 900}}]
    )
    assert (judge.rollouts.name, judge.task.max_steps) == ("compiled lanes", 200)


def test_a_wrong_compiled_step_is_an_error():
    with pytest.raises(EnvError, match="compiled_step gave obs"):
        judge_of("sample_envs:Slider", {"speed": 0.2})


def test_the_temperature_follows_the_rewards():
    scales = [
        judge_of("rayirl/TwoEnds-v0", {"reward_scale": s}, success_return=4 * s) for s in (1, 1000)
    ]
    assert scales[1].task.temperature == pytest.approx(1000 * scales[0].task.temperature)
    assert judge_of("CartPole-v1", success_return=475).task.temperature == 3


def test_a_slippery_key_ignores_chance_and_states_out_of_reach():
    judge = judge_of("FrozenLake-v1", hidden=())
    up = np.tile(np.float32([0, 0, 0, 1]), (16, 1))  # Never leaves the top row.
    elsewhere, reached = up.copy(), up.copy()
    elsewhere[9], reached[2] = [1, 0, 0, 0], [1, 0, 0, 0]
    thetas = np.stack([up, up, elsewhere, reached]).reshape(4, -1)
    keys = judge.score(thetas, 1, np.random.default_rng(0)).keys
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_a_deterministic_key_is_the_path():
    judge = judge_of("rayirl/Gridworld-v0", {"size": 3})
    ((thetas, outcomes),) = judge.play(
        random_thetas(judge, 2000), 1, np.random.default_rng(0), True
    )
    paths = [trace.tobytes() for trace in outcomes.traces[:, 0, :, 0].copy()]
    keys = judge.scored(thetas, outcomes).keys.tolist()
    assert len(set(paths)) == len(set(keys)) == len(set(zip(paths, keys, strict=True))) > 10


def test_descriptors_by_hand():
    descriptors = {"mean_obs_0": (0, 4), "sample_envs:last_place": None}
    judge = judge_of("sample_envs:Counter", {"ends_at": 4}, descriptors=descriptors)
    ((_, outcomes),) = judge.play(random_thetas(judge, 1), 2, np.random.default_rng(0), True)
    assert judge.behaviours.describe(outcomes).tolist() == [[1.5, 3]]


@pytest.mark.parametrize(
    ("name", "message"), [("raises", "raised KeyError"), ("gives_nan", "gave NaN")]
)
def test_a_bad_descriptor_is_named(name, message):
    judge = judge_of("CartPole-v1", descriptors=f"sample_envs:{name}")
    with pytest.raises(EnvError, match=f"descriptor sample_envs:{name} {message}"):
        judge.score(random_thetas(judge, 2), 1, np.random.default_rng(0))


def test_an_env_that_truncates_itself_is_not_compiled():
    assert judge_of("sample_envs:TiredSlider").rollouts.name == RealRollouts.name


def test_a_decorated_step_that_writes_only_its_ends(monkeypatch):
    @njit
    def sparing(state, action, obs, reward, terminated, lanes):
        for i in range(lanes):
            state[0, i] += 0.1 * action[0, i]
            obs[0, i], reward[i] = state[0, i], -abs(state[0, i])
            if abs(state[0, i]) > 2:
                terminated[i] = 1

    def scores():
        judge = judge_of("sample_envs:Slider", max_steps=30)
        return judge.score(random_thetas(judge, 99), 2, np.random.default_rng(0)).scores

    expected = scores()
    monkeypatch.setattr("sample_envs.slide", sparing)
    assert scores() == pytest.approx(expected)
