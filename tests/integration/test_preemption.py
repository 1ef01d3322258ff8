"""A SIGTERM ends a worker and never fails its trial, whatever code it arrives in."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from commands import alive
from stack import wait_for

import rayirl

TRIAL = {"name": "preempted", "env": "preempted:Env", "stop": {"env_steps": 1500}}
TRIAL |= {"evaluation": {"episodes": 2}}
DQN = {"algorithm": "dqn", "params": {"hidden": [4], "steps_per_update": 100}}
PPO = {"algorithm": "rllib_ppo", "stop": {"env_steps": 100}}
PPO |= {"params": {"train_batch_size_per_learner": 64, "minibatch_size": 32, "num_epochs": 1}}
CAMEO = {"algorithm": "cameo", "params": {"success_return": 1}}
SHARED = {"cpus": 0.5, "cpus_per_actor": 0.5}
RUNNER, LEARNER = ({"resources": SHARED | {actors: 1}} for actors in ("env_runners", "learners"))


def assert_finishes(keys, marker):
    (trial,) = rayirl.run(TRIAL | keys, quiet=True).trials
    assert (trial.status, trial.error) == ("finished", None)
    assert marker.read_text() == "its exit handlers ran"


@pytest.mark.usefixtures("local_ray", "home")
class TestOnOneRay:
    @pytest.mark.parametrize(
        ("actor", "where", "keys"),
        [
            ("TrialWorker", "init", DQN),
            ("TrialWorker", "step", DQN),
            ("CollectingEnvRunner", "init", DQN | RUNNER),
            ("CollectingEnvRunner", "step", DQN | RUNNER),
            ("FlatEnvRunner", "step", PPO | RUNNER),
            ("ChainActor", "step", CAMEO),
        ],
    )
    def test_in_an_env(self, tmp_path, actor, where, keys):
        marker = tmp_path / "marker"
        config = {"actor": actor, "marker": str(marker), "where": where}
        assert_finishes(keys | {"env_config": config}, marker)

    def test_in_a_remote_learner(self, tmp_path):
        marker = tmp_path / "marker"
        config = {"actor": "WrappedExecutable", "marker": str(marker)}
        params = DQN["params"] | {"encoder": "preempted:Encoder", "encoder_config": config}
        assert_finishes(DQN | LEARNER | {"env": "sample_envs:Unsound", "params": params}, marker)


def run_until_sigterm(statements):
    """Run `statements` in a process that then sends itself SIGTERM, and return its output."""
    program = f"""
import atexit, os, signal, subprocess
from rayirl.utils.preemption import exit_on_sigterm

exit_on_sigterm()
{statements}
signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-u", "-c", program], stdout=subprocess.PIPE, text=True)
    assert done.returncode == 143
    return done.stdout


def test_a_forked_child_does_not_run_its_parents_exit_handlers():
    statements = """
atexit.register(print, "exit handler")
if os.fork():
    print("child", os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_until_sigterm(statements) == "child 143\nexit handler\n"


def test_a_simulator_in_a_session_of_its_own_is_ended():
    statements = """
options = {"start_new_session": True, "stdout": subprocess.DEVNULL}
print(subprocess.Popen(["sleep", "600"], **options).pid)
"""
    pid = int(run_until_sigterm(statements))
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: not alive(psutil.Process(pid)))
