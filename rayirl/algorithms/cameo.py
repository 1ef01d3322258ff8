"""A CAMEO trial: a search whose workers are Ray actors."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayirl.cameo import figures
from rayirl.cameo.model import Policy
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, T, chain_counts
from rayirl.cameo.selection import Selection, select
from rayirl.cameo.task import Task
from rayirl.cameo.worker import RoundResult, Worker
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.crashes import is_stall, read_crash
from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds
from rayirl.envs.watchdog import Limits, active_limits, watch_process
from rayirl.errors import Stalled
from rayirl.io.storage import State
from rayirl.utils.preemption import exit_on_sigterm

ITERATIONS, RESTARTS = 50, 5
MAX_R_HAT, MAX_UNRESOLVED = 1.1, 0.25
"""Above this R-hat, or this many unresolved cells for each exported policy, a trial warns."""


@ray.remote(max_restarts=RESTARTS, max_task_retries=RESTARTS)
class ChainActor(Worker):
    """A worker as a Ray actor.

    Ray replaces a lost one and repeats its call, and the search then sends it the whole archive.
    """

    def __init__(self, task: Task, chains: int, limits: Limits | None) -> None:
        exit_on_sigterm()
        super().__init__(task, chains)
        if limits and limits.crash_dump and is_stall(cause := read_crash(limits.crash_dump)):
            raise Stalled(cause)  # Its call would only stall again.
        watch_process(limits)

    def run(self, job: Callable[[Worker], T]) -> T:
        return job(self)


class CameoTraining:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.task = Task.from_env(trial.env_spec, CameoParams.parse(trial.params))
        if initial := trial.initial_model():
            self.task = self.task.starting_from(*initial)
        group, resources = ray.util.get_current_placement_group(), trial.resources
        self.actors = [
            ChainActor.options(  # type: ignore[attr-defined]
                num_cpus=resources.cpus_per_actor,
                scheduling_strategy=group and PlacementGroupSchedulingStrategy(group, index),
            ).remote(self.task, chains, active_limits())
            for index, chains in enumerate(chain_counts(self.task, resources.actors))
        ]
        self.search = Search(self.task, trial.seed, len(self.actors), self._on_actors)
        self.history: list[list[float]] = []
        # Every actor is asked, so that all have compiled their rollouts before the first round.
        names = self._on_actors(dict.fromkeys(range(len(self.actors)), Worker.rollouts_name))
        print("Rollouts:", names[0])

    def step(self, budget: Budget) -> Metrics:
        """Run one iteration of the search, and return its metrics.

        An iteration is a fiftieth of `stop.env_steps` if that is set, else one round if
        `stop.iterations` is set, and else one second.
        """
        search, stop, began = self.search, self.trial.stop, time.monotonic()
        last, seconds_left = budget.env_steps, budget.deadline - began
        until = min(search.env_steps + last / ITERATIONS, last)
        seconds = seconds_left if stop.env_steps else 0 if stop.iterations else min(seconds_left, 1)
        results: list[RoundResult] = []
        while not results or (search.env_steps < until and time.monotonic() - began < seconds):
            results += search.round(last - search.env_steps, budget.deadline - time.monotonic())
        self.metrics = search.metrics(results)
        self.history.append([self.metrics[name] for name in figures.HISTORY])
        return dict(self.metrics)

    def finish(self) -> Outcome:
        """Select the policy set, and evaluate its best policy (if empty, the best proposal)."""
        evaluation, task = self.trial.evaluation, self.task
        env = task.env.with_config(evaluation.env_config)
        with env.make() as made:
            max_steps = evaluation.max_steps or task.params.step_limit(made)
        selection = select(self.search, env, evaluation.episodes, max_steps, evaluation.info)
        policies = selection.policies
        theta = policies.thetas[0] if policies else self.search.best[1]
        best = Policy(task.params, task.architecture, env, theta)
        evaluator = Evaluator(env, min(evaluation.episodes, 16), max_steps, evaluation.info)
        seeds = episode_seeds(self.trial.seed, "final", evaluation.episodes)
        episodes = evaluator.play(best.act_batch, seeds)
        evaluator.close()
        metrics = episode_metrics(episodes) | {"set/policies": len(policies)}
        limit_was_given = task.params.max_steps or evaluation.max_steps
        seen = [key for each in selection.rescored for key, x in each.info.items() if abs(x) > 0]
        evaluator.unseen_info.difference_update(seen)
        notes = self._notes(selection, env == task.env) + evaluator.check_info(episodes)
        if not limit_was_given and any(episode.cut for episode in episodes):
            notes.append(
                f"The env has no time limit, so episodes end at {max_steps:,} steps "
                "(params.max_steps)."
            )
        plots = figures.draw_all(task, np.array(self.history), selection)
        return Outcome(policies, metrics, plots, notes)

    def _notes(self, selection: Selection, same_env: bool) -> list[str]:
        """Return the warnings for the user about the search and its policy set."""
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

    def _on_actors(self, jobs: Mapping[int, Callable[[Worker], T]]) -> dict[int, T]:
        """Run each job on the actor with its index, in parallel, and return the results."""
        results = ray.get([self.actors[index].run.remote(job) for index, job in jobs.items()])
        return dict(zip(jobs, results, strict=True))

    def state(self) -> State:
        return {"search": self.search.state(), "history": self.history}

    def restore(self, state: State) -> None:
        self.search.restore(state["search"])
        self.history = state["history"]

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
