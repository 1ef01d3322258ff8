"""Sweeps as jobs of Ray's Jobs API, which outlive the machine that submitted them."""

import asyncio
import json
import logging
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import requires
from pathlib import Path
from typing import Any

import aiohttp
import ray
from ray.job_submission import JobDetails, JobSubmissionClient

from rayirl.core.trial import Trial
from rayirl.errors import InputError, describe, redact, suggest
from rayirl.io.fs import StoragePath, uri_of
from rayirl.service.clusters import shipping
from rayirl.service.clusters.cluster import CONNECT_SECONDS, TOKEN_HELP, is_jobs_address
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.machine import versions
from rayirl.service.mirroring import tracking
from rayirl.service.privacy import environment
from rayirl.service.records.record import home

FOLDER, REQUEST, STAGED = "rayirl-job", "request.json", "sweep"
"""Our folder in a job's working directory, and in it the request file and a new sweep's record."""
ENTRYPOINT = f"python {FOLDER}/start.py"  # No user input reaches the shell.
SWEEP, SWEEP_FOLDER = "rayirl.sweep", "rayirl.folder"
"""The keys of a job's metadata."""
STOP_SECONDS = 45
Job = dict[str, Any]
"""A job as `rayirl jobs list --json` describes it."""


class _Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Add a timeout, since Ray's own requests have none."""
        read_seconds = CONNECT_SECONDS if endpoint == "/api/version" else 600
        options.setdefault("timeout", (CONNECT_SECONDS, read_seconds))
        return super()._do_request(method, endpoint, **options)


class Jobs:
    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if not is_jobs_address(self.address):
            raise InputError(f"give the Jobs API as http://HOST:8265, not {address}.")
        for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # Either of these would override the address given.
        named = dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], self.address)
        with self._translating_errors(), environment(named):
            self.client = _Client(self.address)

    def submit(
        self,
        experiment: Experiment,
        trials: Sequence[Trial],
        folder: StoragePath,
        request: dict[str, Any],
        create: Callable[[Path], object] | None,
        say: Callable[[str], None],
    ) -> str:
        """Submit a job that drives the sweep in `folder`, and return the job's id.

        `create` writes the record of a new sweep, which is uploaded with the job. It is None for a
        resumed sweep. `request` is passed on to `rayirl drive`.
        """
        home().mkdir(parents=True, exist_ok=True)  # A job that finds it can use it too.
        request = request | {
            "folder": uri_of(folder),
            "home": str(home()),
            "tracking": tracking.for_another_machine(),
            "versions": versions(),
            "requirements": _requirements(experiment),
        }
        job_id = f"{re.sub(r'[^A-Za-z0-9_-]', '_', experiment.name)}-{secrets.token_hex(3)}"
        with shipping.shipment(experiment.runtime, trials, say) as runtime_env:
            own = Path(runtime_env["working_dir"], FOLDER)
            own.mkdir(exist_ok=True)
            shutil.copy(Path(__file__).with_name("job_start.py"), own / "start.py")
            (own / REQUEST).write_text(json.dumps(request))
            if create:
                create(own / STAGED)
            shipping.check_upload(own.parent, [], "the sweep with its demonstrations")
            runtime_env["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"] = str(STOP_SECONDS)
            with self._translating_errors():
                return self.client.submit_job(
                    entrypoint=ENTRYPOINT,
                    submission_id=job_id,
                    runtime_env=runtime_env,
                    metadata={SWEEP: experiment.name, SWEEP_FOLDER: str(folder)},
                )

    def all(self) -> list[Job]:
        """Return the jobs that rayirl submitted, oldest first."""
        with self._translating_errors():
            jobs = [job for job in self.client.list_jobs() if SWEEP in (job.metadata or {})]
        return [_describe(job) for job in sorted(jobs, key=lambda job: job.start_time)]

    def find(self, reference: str) -> Job:
        """Return a job by its id, or by its sweep's name: the running one, or else the newest."""
        jobs = sorted(self.all(), key=lambda job: job["status"] == "running")
        known = {key: job for job in jobs for key in (job["name"], job["id"])}
        if reference not in known:
            hint = suggest(reference, known, most=0) or "`rayirl jobs list` shows them."
            raise InputError(f"no job '{reference}' at {self.address}. {hint}")
        return known[reference]

    def logs(self, job_id: str) -> list[str]:
        with self._translating_errors():
            return redact(self.client.get_job_logs(job_id)).splitlines()

    def follow(self, job_id: str, on_line: Callable[[str], None], until: str | None = None) -> Job:
        """Call `on_line` with each line of a job's log, and return the job's state afterwards.

        This returns when the job ends, or when a line matches the regular expression `until`.
        """

        async def tail() -> bool:
            rest = ""
            async for text in self.client.tail_job_logs(job_id):
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    on_line(redact(line))
                    if until and re.match(until, line):
                        return False
            return True

        with self._translating_errors():
            ended = asyncio.run(tail())
        return self._wait(job_id) if ended else self.find(job_id)

    def stop(self, job_id: str) -> Job:
        with self._translating_errors():
            self.client.stop_job(job_id)
        return self._wait(job_id)

    def _wait(self, job_id: str) -> Job:
        with self._translating_errors():
            while not (job := self.client.get_job_info(job_id)).status.is_terminal():
                time.sleep(0.3)
        return _describe(job)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn the errors of the Jobs API into an InputError with advice."""
        try:
            yield
        except ray.exceptions.AuthenticationError:
            message = f"the token for {self.address} is missing or wrong. {TOKEN_HELP}"
            raise InputError(message) from None
        except (OSError, RuntimeError, ValueError, KeyError, aiohttp.ClientError) as error:
            raise InputError(
                f"Ray's Jobs API at {self.address} could not be used ({describe(error)[:300]}). "
                "Check the address, which usually ends in :8265, and any tunnel to it."
            ) from None


def _requirements(experiment: Experiment) -> list[str]:
    """Return rayirl's requirements, with the extra that the experiment's searcher needs."""
    listed = (each.partition(";") for each in requires("rayirl") or ())
    extra = f'extra == "{experiment.tune.searcher}"'
    return [name.strip() for name, _, marker in listed if marker.strip() in ("", extra)]


def _describe(job: JobDetails) -> Job:
    """Return a job as plain data. `error` is set only if it failed before its driver could log."""
    status, code = job.status.value.lower(), job.driver_exit_code
    cause = redact(job.message or "").strip() if status == "failed" and code is None else None
    return {
        "id": job.submission_id,
        "name": job.metadata[SWEEP],
        "folder": job.metadata[SWEEP_FOLDER],
        "started": datetime.fromtimestamp(job.start_time / 1000).astimezone().isoformat(),
        "status": status,
        "exit_code": code,
        "error": cause and "\n".join(cause.splitlines()[-12:]),
    }
