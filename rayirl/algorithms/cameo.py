"""A CAMEO trial: a search whose crews are Ray actors."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayirl.cameo import figures
from rayirl.cameo.crew import Crew, Report
from rayirl.cameo.model import Policy
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, chain_counts
from rayirl.cameo.selection import Selection, select
from rayirl.cameo.task import Task
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.crashes import is_stall, read_crash
from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds
from rayirl.envs.watchdog import Limits, active_limits, watch_process
from rayirl.errors import Stalled
from rayirl.io.storage import State

ITERATIONS, RESTARTS, MAX_R_HAT, MAX_UNRESOLVED = 50, 5, 1.1, 0.25


@ray.remote(max_restarts=RESTARTS, max_task_retries=RESTARTS)
class ChainActor(Crew):
    """Ray replaces a lost one and repeats its call. The search then sends it the whole archive."""

    def __init__(self, task: Task, chains: int, limits: Limits | None) -> None:
        super().__init__(task, chains)
        if limits and limits.crash_dump and is_stall(cause := read_crash(limits.crash_dump)):
            raise Stalled(cause)  # Its call would only stall again.
        watch_process(limits)


class CameoTraining:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.task = trial, Task.survey(trial.env_spec, CameoParams.parse(trial.params))
        group, resources = ray.util.get_current_placement_group(), trial.resources
        self.actors = [
            ChainActor.options(  # type: ignore[attr-defined]
                num_cpus=resources.cpus_per_actor,
                scheduling_strategy=group and PlacementGroupSchedulingStrategy(group, index),
            ).remote(self.task, chains, active_limits())
            for index, chains in enumerate(chain_counts(self.task, resources.actors))
        ]
        self.search = Search(self.task, trial.seed, len(self.actors), self._call)
        self.history: list[list[float]] = []
        everyone = dict.fromkeys(range(len(self.actors)), ())
        print("Rollouts:", self._call("rollouts_name", everyone)[0])

    def step(self, budget: Budget) -> Metrics:
        """A fiftieth of the env steps; else one round if iterations count; else a second."""
        search, stop, began = self.search, self.trial.stop, time.monotonic()
        last, seconds_left = budget.env_steps, budget.deadline - began
        until = min(search.env_steps + last / ITERATIONS, last)
        seconds = seconds_left if stop.env_steps else 0 if stop.iterations else min(seconds_left, 1)
        reports: list[Report] = []
        while not reports or (search.env_steps < until and time.monotonic() - began < seconds):
            reports += search.round(last - search.env_steps, budget.deadline - time.monotonic())
        self.metrics = search.metrics(reports)
        self.history.append([self.metrics[name] for name in figures.HISTORY])
        return dict(self.metrics)

    def finish(self) -> Outcome:
        evaluation, task = self.trial.evaluation, self.task
        env = task.env.with_config(evaluation.env_config)
        with env.make() as made:
            max_steps = evaluation.max_steps or task.params.step_limit(made)
        selection = select(self.search, env, evaluation.episodes, max_steps)
        policies = selection.policies
        best = (
            policies[0]
            if policies
            else Policy(task.params, task.architecture, self.search.best[1], env)
        )
        evaluator = Evaluator(env, min(evaluation.episodes, 16), max_steps)
        episodes = evaluator.play(
            best.act_batch, episode_seeds(self.trial.seed, "final", evaluation.episodes)
        )
        evaluator.close()
        metrics = episode_metrics(episodes) | {"set/policies": len(policies)}
        asked_to_cut = task.params.max_steps or evaluation.max_steps
        notes = self._notes(selection, env == task.env)
        if not asked_to_cut and any(episode.cut for episode in episodes):
            notes.append(
                f"The env has no time limit, so episodes end at {max_steps:,} steps "
                "(params.max_steps)."
            )
        drawn = figures.draw_all(task, np.array(self.history), selection)
        return Outcome(policies, metrics, drawn, notes)

    def _notes(self, selection: Selection, same_env: bool) -> list[str]:
        task, params, notes = self.task, self.task.params, []
        if not selection.policies:
            again = " on fresh episodes" if self.search.archive.succeeding.any() else ""
            again += " under evaluation.env_config" if again and not same_env else ""
            notes.append(
                f"No policy reached {task.success_return:g}{again}, so the set is empty. The best "
                f"return seen was {self.search.best[0]:.4g}. Raise the stop, or lower "
                "params.success_return."
            )
        if selection.unresolved > MAX_UNRESOLVED * len(selection.policies):
            notes.append(
                f"The descriptors are noisier than their cells are wide: {selection.unresolved:,} "
                "cells were left out, since their policies differed from a better one by no more "
                "than sampling noise. search/behaviours counts such cells. Lower params.bins, or "
                "raise the stop to compare policies on more episodes."
            )
        if self.search.archive.full:
            notes.append(
                f"The archive is full at {params.archive_size:,} behaviours: "
                "raise params.archive_size."
            )
        if self.search.archive.succeeding.sum() > params.max_policies:
            notes.append(
                f"Only the best {params.max_policies:,} behaviours were scored again for export: "
                "raise params.max_policies."
            )
        returns_varied = (selection.policies.table["return_std"] > 1e-9 * task.temperature).any()
        varied = returns_varied or any(each.varied for each in selection.rescored)
        if task.deterministic and same_env and varied:
            notes.append(
                "The search took the env for deterministic. Set params.deterministic: false."
            )
        if self.metrics.get("posterior/r_hat", 1) > MAX_R_HAT:
            notes.append(
                f"R-hat is above {MAX_R_HAT}: the chains have not mixed. "
                "Raise the stop or the temperature."
            )
        return notes

    def _call(self, method: str, calls: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return ray.get(
            [getattr(self.actors[i], method).remote(*arguments) for i, arguments in calls.items()]
        )

    def state(self) -> State:
        return {"search": self.search.state(), "history": self.history}

    def restore(self, state: State) -> None:
        self.search.restore(state["search"])
        self.history = state["history"]

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
