import numpy as np
from loops import SEED

from rayirl.c2m.learner import FINAL_EVAL_STREAM, Learner, mean_metrics
from rayirl.c2m.params import C2MParams


def test_a_critic_trained_from_scratch_finds_blobs():
    learner = Learner(C2MParams(generate="blobs", sets=12, schedule_steps=150), [], SEED)
    losses = [learner.update(updates) for updates in range(150)]
    assert np.mean(losses[-20:]) < np.mean(losses[:20])
    metrics = mean_metrics(learner.evaluate(FINAL_EVAL_STREAM, 6))
    assert metrics["eval/accuracy"] > 0.7
    assert metrics["eval/spearman"] < -0.7
