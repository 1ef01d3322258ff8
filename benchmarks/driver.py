"""The time that trials lose to the driver, when 1,000 of them run and report at once.

The driver is real: Tune's controller, the scheduler, the progress display and the mirror to MLflow.
So are the `TrialWorker`s and their records. The cluster is simulated: each actor is a thread, and a
second of training is a sleep that ends in a row of metrics. A trial loses the time between those.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import Empty, SimpleQueue
from unittest.mock import MagicMock, patch

import ray
from ray.air.execution._internal.tracked_actor import TrackedActor
from ray.tune.execution import tune_controller

import rayirl
from rayirl.service.mirroring.live_mirror import LiveMirror
from rayirl.service.running import tune_executor, worker
from rayirl.service.running.scheduler import TrialUpdate

SECONDS = 90


class Cluster:
    """Stands in for Tune's `RayActorManager`."""

    num_pending_actors = num_actor_tasks = 0

    def __init__(self, resource_manager):
        self.actors, self.events, self.ids = {}, SimpleQueue(), count()
        self._live_actors_to_ray_actors_resources = MagicMock()

    num_live_actors = num_total_actors = property(lambda self: len(self.actors))

    def add_actor(self, kwargs, on_start, on_stop, **_):
        tracked = TrackedActor(next(self.ids), on_start, on_stop)
        self.actors[tracked] = Worker(kwargs["config"])
        self.events.put(lambda: on_start(tracked))
        return tracked

    def schedule_actor_task(self, tracked_actor, method_name, on_result=None, **task):
        actor = self.actors[tracked_actor]
        method = getattr(actor, method_name)
        future = actor.calls.submit(method, *task.get("args", ()), **task.get("kwargs", {}))
        if on_result:
            future.add_done_callback(
                lambda _: self.events.put(lambda: on_result(tracked_actor, future.result()))
            )

    def next(self, timeout=None):
        try:
            self.events.get(timeout=timeout)()
        except Empty:
            return False
        return True

    def remove_actor(self, tracked_actor, **_):
        if self.actors.pop(tracked_actor, None):
            self.events.put(lambda: tracked_actor._on_stop(tracked_actor))

    def is_actor_started(self, tracked_actor):
        return tracked_actor in self.actors

    def is_actor_failed(self, tracked_actor):
        return False

    def clear_actor_task_futures(self, tracked_actor):
        pass

    def cleanup(self):
        pass


class Worker(worker.TrialWorker):
    is_blocking = False

    def __init__(self, config):
        super().__init__(config)
        self.calls = ThreadPoolExecutor(1)

    def _queue_call(self):
        return not self.is_blocking and bool(self.calls.submit(self.train_between_steps))


class Training:
    """Stands in for an `Attempt`. Time counts from when the last of the trials has started."""

    trials, everyone, began = 0, [], None

    def __init__(self, job):
        self.journal, self.steps, self.lost, self.left_at = job.journal(), 0, 0, None
        self.journal.set_status("running")
        self.everyone.append(self)
        if len(self.everyone) == self.trials:
            Training.began = time.monotonic()

    def step(self):
        if self.began and self.left_at:
            self.lost += max(min(time.monotonic(), self.end) - max(self.left_at, self.began), 0)
        if self.began and time.monotonic() > self.end:
            self.journal.set_status("pruned")
            return TrialUpdate(ended=True, pruned=True)
        time.sleep(1)
        self.steps += 1_000
        metrics = dict.fromkeys(["env_steps", "updates", "train/loss", "train/epsilon"], self.steps)
        self.journal.add_row(metrics)
        self.left_at = time.monotonic()
        return TrialUpdate(metrics)

    @property
    def end(self):
        return self.began + SECONDS

    def close(self):
        pass


def lost_time(trials, is_blocking):
    """Return the fraction of its time that each trial lost."""
    Training.trials, Training.everyone, Training.began = trials, [], None
    Worker.is_blocking = is_blocking
    experiment = {"algorithm": "dqn", "env": "CartPole-v1", "stop": {"env_steps": 10**9}}
    experiment |= {"name": f"simulated-{trials}-{is_blocking}", "seeds": list(range(trials))}
    reports = float("inf") if is_blocking else tune_executor.REPORTS_PER_SECOND
    with (
        patch.object(tune_controller, "RayActorManager", Cluster),
        patch.object(tune_executor, "REPORTS_PER_SECOND", reports),
        patch.object(worker, "Attempt", Training),
        patch.object(ray, "cluster_resources", lambda: {"CPU": trials}),
        patch.object(LiveMirror, "finish"),  # It comes after the trials.
    ):
        rayirl.run(experiment, quiet=True)
    return [each.lost / SECONDS for each in Training.everyone]
