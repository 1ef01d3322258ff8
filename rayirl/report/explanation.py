"""What a learnt reward pays for, with intervals over the rewards that several seeds learnt."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree
from scipy.stats import t as student

from rayirl.envs.feature_names import feature_names
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.transitions import Transitions

MAX_SEEDS, AVERAGED_STEPS, CURVE_POINTS, MAX_CATEGORIES = 20, 200, 11, 64
SHOWN_STATES, DISTINCT_ENDINGS, ENDING_CLUSTERS = 3, 8, 4
MIN_DISTANCE = 0.5
"""The states of one list differ by at least so many standard deviations."""
MIN_DISAGREEMENT = 0.25
"""Seeds disagree on a state if they differ by this fraction of the range of all rewards."""
OCCUPANCY = (
    "This reward is high where the demonstrations went more often than the agent, by intent or by "
    "chance, and seeds share that chance. To read priorities from discrete choices, train dist_irl "
    "with `reward_hidden: []` or `expected_outcomes: true`."
)
SMALLEST = (
    "Of the rewards that explain the choices, every seed seeks the smallest, or the nearest to a "
    "learnt prior. Others are not ruled out, least of all in states that were not demonstrated."
)
DISAGREEMENT = (
    "The seeds disagree widely on the reward in some states that the demonstrations "
    "never visit. Do not rely on it there, or add demonstrations."
)
ONE_SEED = (
    "With one seed there are no intervals, and another seed may learn another reward. Add some: "
    "rayirl resume SWEEP --set 'seeds=[0,1,2,3,4]'"
)


class Spread(NamedTuple):
    """A mean over seeds, and the 90% interval for the value of one more seed, if there are two."""

    mean: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        """Summarise `values` [seeds, ...]."""
        mean, count = values.mean(0), len(values)
        if count == 1:
            return cls(mean.tolist(), None, None)
        half = student.ppf(0.95, count - 1) * values.std(0, ddof=1) * np.sqrt(1 + 1 / count)
        return cls(mean.tolist(), (mean - half).tolist(), (mean + half).tolist())

    def named(self, name: str) -> dict[str, Any]:
        return {name: self.mean, "low": self.low, "high": self.high}


class Feature(NamedTuple):
    name: str
    effect: Spread
    """The mean change in a step's reward as it rises by `std`; for a category, best less worst."""
    std: float | None
    values: np.ndarray
    curve: Spread
    """The mean reward with the feature set to each of `values`, less the mean over these."""
    demonstrated: np.ndarray
    """Its values in the demonstrated steps."""

    def described(self) -> dict[str, Any]:
        best, worst = self.values[[np.argmax(self.curve.mean), np.argmin(self.curve.mean)]].tolist()
        shape = {"range": float(np.ptp(self.curve.mean)), "best": best, "worst": worst}
        return {"name": self.name} | self.effect.named("effect") | {"std": self.std} | shape


class State(NamedTuple):
    features: dict[str, float]
    reward: Spread
    is_demonstrated: bool

    def described(self) -> dict[str, Any]:
        reward = self.reward.named("reward")
        return {"state": self.features} | reward | {"demonstrated": self.is_demonstrated}


class Explanation:
    """Explains the `rewards` of one configuration's seeds, on the steps that they keep."""

    def __init__(self, rewards: Sequence[Reward]) -> None:
        self.rewards, first = rewards[:MAX_SEEDS], rewards[0]
        samples = [each.sample for each in self.rewards if each.sample]
        self.steps = Transitions.join([each.steps for each in samples])
        self.is_sampled_demo = np.concatenate([each.is_demonstrated for each in samples])
        self.field = "next_obs" if first.inputs == "next_obs" else "obs"
        self.obs: np.ndarray = vars(self.steps)[self.field]
        encoding = first.encoding
        self.names, self.numbers = (
            feature_names(encoding, samples[0].logged_names),
            encoding.numbers,
        )
        self.starts = np.array([0] * self.numbers + [x for p in encoding.parts for x in p.starts])
        self.r = self._rewards_of(self.steps)

    @cached_property
    def features(self) -> list[Feature]:
        """Each entry of the observation, those that change the reward most first."""
        found = map(self._feature, range(len(self.names)))
        return sorted(found, key=lambda feature: -abs(feature.effect.mean))

    @cached_property
    def states(self) -> dict[str, list[State]]:
        """The best and worst non-terminal states, the endings, and where the seeds disagree."""
        rows = np.flatnonzero(~self.steps.terminated)
        rows = rows[np.unique(self.obs[rows], axis=0, return_index=True)[1]]
        ranked = rows[self.r[:, rows].mean(0).argsort()]
        unseen = rows[~self._is_demonstrated[rows]]
        unseen = unseen[
            np.ptp(self.r[:, unseen], axis=0) > MIN_DISAGREEMENT * np.ptp(self.r.mean(0))
        ]
        chosen = {
            "best_states": ranked[::-1],
            "worst_states": ranked,
            "disagreements": unseen[(-self.r[:, unseen].std(0)).argsort()],
        }
        found = {k: [self._state(row[None]) for row in self._apart(x)] for k, x in chosen.items()}
        return found | {"endings": self._endings()}

    def notes(self) -> list[str]:
        notes = [SMALLEST if self.rewards[0].from_expected_outcomes else OCCUPANCY]
        notes += dict.fromkeys(note for each in self.rewards for note in each.notes())
        if len(self.rewards) == 1:
            notes.append(ONE_SEED)
        if self.states["disagreements"]:
            notes.append(DISAGREEMENT)
        return notes

    def described(self) -> dict[str, Any]:
        """Return it as `rayirl explain --json` prints it."""
        states = {name: [x.described() for x in each] for name, each in self.states.items()}
        features = [each.described() for each in self.features]
        return {"seeds": len(self.rewards), "features": features} | states | {"notes": self.notes()}

    def label(self, state: State, most: int = 4) -> str:
        """Return a state as text, by the features that change the reward most."""
        order = sorted(self.features, key=lambda feature: -np.ptp(feature.curve.mean))
        shown = [f"{x.name} {state.features[x.name]:.{3 if x.std else 6}g}" for x in order[:most]]
        return ", ".join(shown + ["..."] * (len(order) > most))

    def _rewards_of(self, steps: Transitions) -> np.ndarray:
        return np.array([each.step_rewards(steps) for each in self.rewards])

    def _feature(self, column: int) -> Feature:
        """Vary one entry and keep the others, on the non-terminal steps if there are any."""
        rows = np.flatnonzero(self.steps.terminated == self.steps.terminated.all())
        seen, std = self.obs[rows, column], None
        steps = self.steps[np.random.default_rng(0).permutation(rows)[:AVERAGED_STEPS]]
        own = vars(steps)[self.field]

        def mean_rewards(value: Any) -> np.ndarray:
            (changed := own.copy())[:, column] = value
            return self._rewards_of(replace(steps, **{self.field: changed})).mean(1)

        if column < self.numbers:
            low, high = np.quantile(seen, [0.01, 0.99])
            values, std = np.linspace(low, high, CURVE_POINTS), seen.std()
        else:
            values, counts = np.unique(seen.astype(int), return_counts=True)
            values = np.sort(values[(-counts).argsort()[:MAX_CATEGORIES]])
        curves = np.stack(list(map(mean_rewards, values)), 1)
        if std is None:
            effect = curves[:, curves.mean(0).argmax()] - curves[:, curves.mean(0).argmin()]
        else:
            effect = mean_rewards(own[:, column] + std / 2) - mean_rewards(own[:, column] - std / 2)
        return Feature(
            name=self.names[column],
            effect=Spread.of(effect),
            std=std if std is None else float(std),
            values=values + self.starts[column],
            curve=Spread.of(curves - curves.mean(1, keepdims=True)),
            demonstrated=self.obs[self.is_sampled_demo, column] + self.starts[column],
        )

    @cached_property
    def _points(self) -> np.ndarray:
        """The steps as standardised points, in which a category or an ending sets one far apart."""
        scale = np.where(np.arange(len(self.names)) < self.numbers, self.obs.std(0), 0.01)
        return np.c_[self.obs / np.where(scale > 0, scale, 1), 100 * self.steps.terminated]

    @cached_property
    def _is_demonstrated(self) -> np.ndarray:
        """A mask of the steps about as near to a demonstrated one as those are to each other."""
        if not self.is_sampled_demo.any():
            return self.is_sampled_demo
        tree = KDTree(demonstrated := np.unique(self._points[self.is_sampled_demo], axis=0))
        gaps = tree.query(demonstrated, 2)[0][:, 1]
        near = 2 * np.quantile(gaps[gaps < 50], 0.9) if (gaps < 50).any() else 0
        return tree.query(self._points)[0] <= near

    def _apart(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the first few of these steps, without those that are near an earlier one."""
        chosen: list[np.ndarray] = []
        while len(rows) and len(chosen) < SHOWN_STATES:
            chosen.append(rows[0])
            distances = np.linalg.norm(self._points[rows] - self._points[rows[0]], axis=1)
            rows = rows[distances >= MIN_DISTANCE]
        return chosen

    def _endings(self) -> list[State]:
        """Group the terminal steps by their state, or into clusters if the states are many."""
        rows = np.flatnonzero(self.steps.terminated)
        distinct, kind = np.unique(self.obs[rows], axis=0, return_inverse=True)
        if len(distinct) > DISTINCT_ENDINGS and self.numbers:
            with warnings.catch_warnings(action="ignore"):  # A cluster may stay empty.
                kind = kmeans2(self._points[rows], ENDING_CLUSTERS, minit="++", seed=0)[1]
            kind = 2 * kind + self._is_demonstrated[rows]
        kinds, counts = np.unique(kind, return_counts=True)
        common = kinds[(-counts).argsort()[: 2 * DISTINCT_ENDINGS]]
        states = (self._state(rows[kind == each]) for each in common)
        return sorted(states, key=lambda state: -state.reward.mean)

    def _state(self, rows: np.ndarray) -> State:
        """Describe steps by the most central one's state, and by their mean reward."""
        points = self._points[rows]
        row = rows[np.square(points - points.mean(0)).sum(1).argmin()]
        factor = self.rewards[0].absorbing_factor() if self.steps.terminated[row] else 1
        features = dict(zip(self.names, (self.obs[row] + self.starts).tolist(), strict=True))
        reward = Spread.of(factor * self.r[:, rows].mean(1))
        return State(features, reward, bool(self._is_demonstrated[row]))
