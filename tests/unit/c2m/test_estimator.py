import pytest
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rayirl
from rayirl.c2m.agreement import accuracy


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator():
    check_estimator(rayirl.Critic2Metric())
    table, truth = datasets.make_moons(200, noise=0.05, random_state=0)
    pipeline = make_pipeline(StandardScaler(), rayirl.Critic2Metric())
    assert accuracy(truth, pipeline.fit_predict(table)) == 1
    assert accuracy(truth, pipeline.predict(table + 0.01)) == 1
