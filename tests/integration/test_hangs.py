"""Envs that hang, crash, exit or fail to close."""

import ctypes
import json
import math
import time

import pytest
from commands import rayirl_cli
from sample_envs import Faulty, Unsound

import rayirl
from rayirl.envs import watchdog
from rayirl.envs.conforming import Conforming
from rayirl.envs.watchdog import Limits, Watchdog
from rayirl.errors import EnvError, Stalled
from rayirl.service.running import executors

UNSOUND = {"name": "bad", "env": "sample_envs:Unsound", "algorithm": "dqn"}
UNSOUND |= {"params": {"hidden": [4], "steps_per_update": 100}, "stop": {"env_steps": 1500}}
UNSOUND |= {"evaluation": {"episodes": 2}}
STACK = "in misbehave"


class TestWatchdog:
    @pytest.fixture(autouse=True)
    def hundred_times_as_fast(self, monkeypatch):
        for name, seconds in {"SAMPLE": 0.005, "GRACE": 0.2, "REPORT": 0.1}.items():
            monkeypatch.setattr(watchdog, f"{name}_SECONDS", seconds)

    def play(self, env, steps, **limits):
        reports, env = [], Conforming(env)
        with Watchdog(Limits(reports.append, **limits)):
            env.reset()
            for _ in range(steps):
                env.step(0)
            time.sleep(0.05)
        return reports

    @pytest.mark.parametrize("where", ["reset", "step"])
    def test_a_hang_ends_at_the_limit_with_its_stack(self, where):
        with pytest.raises(Stalled, match=rf"(?s)env's {where} has not returned.*sleep\(1e6\)"):
            self.play(Unsound("hang", where), 1, stall_seconds=0.3)

    def test_a_hang_ends_a_grace_period_after_the_deadline(self):
        began = time.time()
        with pytest.raises(Stalled):
            self.play(Unsound("hang"), 1, deadline=began + 0.5)
        assert 0.7 <= time.time() - began < 5

    def test_many_quick_steps_are_no_stall_even_after_the_deadline(self):
        assert self.play(Faulty(pause=0.02), 40, deadline=-math.inf) == []

    def test_a_slow_step_is_reported_and_then_withdrawn(self):
        stalled, withdrawn = self.play(Faulty(pause=0.6), 1)
        assert ("time.sleep(self.pause)" in stalled, withdrawn) == (True, None)

    def test_an_env_that_has_always_been_slow_gets_a_longer_grace(self):
        assert self.play(Faulty(pause=0.5), 4, deadline=time.time() + 0.6)[-1] is None

    def test_a_slow_call_that_holds_the_gil_lengthens_the_grace(self):
        with Watchdog(Limits(print)) as watching:
            time.sleep(0.02)
            ctypes.PyDLL(None).usleep(300_000)
            time.sleep(0.05)
        assert watching.limits.slowest >= 0.3

    def test_a_stall_limit_replaces_the_grace(self):
        assert self.play(Faulty(pause=0.5), 1, deadline=0, stall_seconds=5)[-1] is None


def test_a_reward_beyond_float32_is_named():
    env = Unsound()
    env.step = lambda action: (0, 1e39, True, False, {})
    with pytest.raises(EnvError, match="too large for float32"):
        Conforming(env).step(0)


@pytest.mark.parametrize(
    ("fault", "where", "message"),
    [
        ("exit_0", "init", "SystemExit: 0"),
        ("exit_0", "close", "close raised SystemExit: 0"),
        ("error", "close", "close raised ConnectionError"),
        ("exit_in_c", "reset", "ended its process with status 0"),
        ("segfault", "step", "crashed (Segmentation fault)"),
        ("hang", "init", "time.sleep(1e6)"),
        ("hang_with_gil", "step", STACK),
    ],
)
def test_the_check_before_a_run(tmp_path, home, fault, where, message):
    keys = {"env_config": {"fault": fault, "where": where}, "tune": {"stall_seconds": 2}}
    (file := tmp_path / "bad.yaml").write_text(json.dumps(UNSOUND | keys))
    done = rayirl_cli("run", file, home=home)
    assert (done.returncode, message in done.stderr, home.exists()) == (2, True, False), done.stderr


@pytest.mark.usefixtures("local_ray", "home")
class TestOnOneRay:
    @executors.using(executors.inline)
    def test_every_other_command(self, tmp_path, home):
        rayirl.run(UNSOUND, quiet=True)
        (tmp_path / "log.csv").write_text("episode,obs,action\n0,0,1\n0,0,\n")
        convert = ["demos", "convert", "log.csv", "--env", UNSOUND["env"]]
        for words, fault, where, message in [
            (["evaluate", "bad"], "exit_0", "init", "SystemExit"),
            (["evaluate", "bad"], "segfault", "step", STACK),
            (["evaluate", "bad"], "error", "close", "close raised"),
            (["demos", "record", "bad"], "exit_in_c", "step", "status 0"),
            (convert, "segfault", "init", STACK),
        ]:
            changes = ["--set", f"env_config.fault={fault}", "--set", f"env_config.where={where}"]
            done = rayirl_cli(*words, *changes, home=home, cwd=tmp_path)
            assert (done.returncode, message in done.stderr) == (2, True), done.stderr

    @executors.using(executors.inline)
    def test_a_late_failure_to_close_is_noted_and_costs_no_result(self):
        config = {"fault": "error", "where": "close", "after": 100}
        (trial,) = rayirl.run(UNSOUND | {"env_config": config}, quiet=True).trials
        assert (trial.status, "close raised ConnectionError" in trial.notes[-1]) == (
            "finished",
            True,
        )

    def test_stalled_and_crashed_trials_fail_and_the_others_go_on(self, capfd):
        faults = {"fault": {"grid": ["hang", "hang_with_gil", "segfault", None]}, "after": 100}
        keys = {"env_config": faults, "tune": {"stall_seconds": 3}}
        hung, held, crashed, sound = rayirl.run(UNSOUND | keys, quiet=True).trials
        assert "the env's step has not returned for 3 s" in hung.error
        assert "and could not be interrupted" in held.error
        assert "Segmentation fault" in crashed.error
        assert [STACK in trial.error for trial in (hung, held, crashed)] == [True] * 3
        assert sound.status == "finished"
        assert capfd.readouterr() == ("", "")

    @pytest.mark.parametrize(
        "keys",
        [
            {"resources": {"cpus": 0.5, "env_runners": 1, "cpus_per_actor": 0.5}},
            {"algorithm": "cameo", "params": {"success_return": 1}},
        ],
    )
    def test_a_hang_in_an_actor(self, keys):
        after = 2000 if "algorithm" in keys else 100  # CAMEO's survey takes more steps.
        keys |= {"env_config": {"fault": "hang", "after": after}, "tune": {"stall_seconds": 3}}
        (trial,) = rayirl.run(UNSOUND | keys | {"stop": {"env_steps": 10**7}}, quiet=True).trials
        assert "time.sleep(1e6)" in trial.error

    def test_a_hang_while_a_remote_runner_makes_its_env(self):
        keys = {"env": "sample_envs:HangsOnARunner", "tune": {"stall_seconds": 3}}
        keys |= {"resources": {"cpus": 0.5, "env_runners": 1, "cpus_per_actor": 0.5}}
        (trial,) = rayirl.run(UNSOUND | keys, quiet=True).trials
        assert "time.sleep(1e6)" in trial.error

    def test_stop_seconds_ends_a_hung_trial_after_it_is_reported(self, capsys):
        keys = {"env_config": {"fault": "hang", "after": 100}, "stop": {"seconds": 40}}
        (trial,) = rayirl.run(UNSOUND | keys).trials
        assert "time.sleep(1e6)" in trial.error
        assert "the env's step has not returned for 30 s" in capsys.readouterr().err

    def test_a_slow_env_resumes_under_a_higher_limit(self):
        config = {"fault": "slow", "after": 100}
        keys = {"env": "sample_envs:Faulty", "env_config": config, "tune": {"stall_seconds": 1}}
        keys |= {"stop": {"env_steps": 900}, "evaluation": {"episodes": 1, "max_steps": 2}}
        assert "set tune.stall_seconds" in rayirl.run(UNSOUND | keys, quiet=True).trials[0].error
        assert rayirl.resume("bad", ["tune.stall_seconds=60"], quiet=True).status == "finished"

    def test_the_cause_outlasts_counted_retries(self):
        keys = {"env_config": {"fault": "error", "after": 100}, "tune": {"max_failures": 1}}
        (trial,) = rayirl.run(UNSOUND | keys, quiet=True).trials
        assert trial.error == "ConnectionError: no answer from None"
