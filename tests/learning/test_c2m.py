import numpy as np
from loops import SEED
from sklearn.datasets import make_moons

from rayirl.c2m.agreement import accuracy
from rayirl.c2m.layout import Labelled
from rayirl.c2m.learner import FINAL_EVAL_STREAM, Learner, mean_metrics
from rayirl.c2m.model import shipped
from rayirl.c2m.params import C2MParams


def test_a_critic_trained_from_scratch_finds_blobs():
    learner = Learner(C2MParams(generate="blobs", sets=12, schedule_steps=150), [], SEED)
    losses = [learner.update(updates) for updates in range(150)]
    assert np.mean(losses[-20:]) < np.mean(losses[:20])
    metrics = mean_metrics(learner.evaluate(FINAL_EVAL_STREAM, 6))
    assert metrics["eval/accuracy"] > 0.7
    assert metrics["eval/spearman"] < -0.7


def test_fine_tuning_learns_a_rule_and_rehearsal_keeps_the_other_scores():
    def pairs(rng):
        labels = np.arange(120) % rng.integers(2, 5)
        x, y = rng.normal([30 * labels + rng.choice([-5, 5], 120), 25 * (labels % 2)])
        return Labelled(np.c_[x, y], labels)

    rng, drift = np.random.default_rng(SEED), {}
    files, new = [pairs(rng) for _ in range(3)], pairs(rng)
    table, truth = make_moons(200, noise=0.07, random_state=SEED)
    labellings = [truth, table[:, 0] > 0.5, 2 * truth + (table[:, 0] > truth), 0 * truth]
    for rehearsal in (0, 0.5):
        params = C2MParams(train_data="x", sets=15, schedule_steps=200, rehearsal=rehearsal)
        learner = Learner(params, files, SEED)
        for updates in range(200):
            learner.update(updates)
        assert accuracy(new.labels, learner.model.cluster(new.table)) > 0.95
        changes = learner.model.scores(table, labellings) - shipped().scores(table, labellings)
        drift[rehearsal] = np.abs(changes).mean()
    assert drift[0.5] < drift[0]
