"""A contender of `speed.py` that needs a process of its own.

For each line that it reads, it trains and prints its updates per CPU-second. It keeps to one core.

python rate_worker.py sbx WIDTH [STEPS_PER_ROUND]
python rate_worker.py dist_irl DEMOS
"""

import os
import sys
import time

IRL_STEPS = 10_000


def sbx(width, steps_per_round=4):
    from sbx import DQN

    model = DQN(
        "MlpPolicy", "CartPole-v1", batch_size=64, learning_starts=1_000,
        policy_kwargs={"net_arch": [int(width)] * 2}, train_freq=int(steps_per_round),
        gradient_steps=int(steps_per_round) // 4,
    ).learn(3_000)  # fmt: skip
    while True:
        before, began = model._n_updates, time.process_time()
        model.learn(2_048, reset_num_timesteps=False)
        yield (model._n_updates - before) / (time.process_time() - began)


def dist_irl(demos):
    """Run whole schedules with the default params, in whichever rayirl is on the path."""
    from rayirl.algorithms import DistIRLConfig
    from rayirl.service.embedded_ray import embedded_ray

    config = DistIRLConfig().environment("CartPole-v1")
    with embedded_ray():
        while True:
            algo = config.training(demos=demos, schedule_steps=IRL_STEPS).build_algo()
            began = time.process_time()
            results = [algo.train() for _ in range(IRL_STEPS // 1_000)]
            updates = results[-1]["learners"]["default_policy"]["num_updates_lifetime"]
            yield updates / (time.process_time() - began)


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    answers, sys.stdout = sys.stdout, sys.stderr
    rates = {"sbx": sbx, "dist_irl": dist_irl}[sys.argv[1]](*sys.argv[2:])
    for _ in sys.stdin:
        print(next(rates), file=answers, flush=True)
    rates.close()
