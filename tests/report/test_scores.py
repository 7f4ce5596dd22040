import json

import numpy as np
import pytest
from sklearn import metrics

from edgethermo.report import Outcome
from edgethermo.report.assessment import unscored
from edgethermo.report.scores import score
from edgethermo.report.wording import cautions

TRUTH = np.arange(1.0, 101)


def test_scores_agree_with_scikit_learn():
    predicted = TRUTH + np.random.default_rng(0).normal(size=100)
    scores = score(Outcome("T", TRUTH, predicted))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(TRUTH, predicted))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(TRUTH, predicted))
    assert scores["r2"] == pytest.approx(metrics.r2_score(TRUTH, predicted))
    assert scores["mape"] == pytest.approx(100 * metrics.mean_absolute_percentage_error(TRUTH, predicted))
    assert scores["hottest_mae"] == pytest.approx(metrics.mean_absolute_error(TRUTH[90:], predicted[90:]))


def test_what_is_undefined_is_none():
    assert score(Outcome("T", TRUTH - 1, TRUTH))["mape"] is None
    assert score(Outcome("T", 0 * TRUTH + 0.1, TRUTH))["r2"] is None
    unanswered = score(Outcome("T", TRUTH, TRUTH * np.nan, {"persistence": TRUTH}))
    assert (unanswered["mae"], unanswered["beats_baseline"]) == (None, None)


def test_a_model_gains_nothing_by_skipping_hard_rows():
    hard = TRUTH > 50
    outcome = Outcome("T", TRUTH, np.where(hard, np.nan, TRUTH + 2), {"persistence": TRUTH + 1 + 9 * hard})
    assert list(cautions({"part": "test", "outputs": {"T": score(outcome)}})) == [
        "T does not beat persistence: MAE 2.000 against 1.000.",
        "T has an answer for only 50.0 % of the rows.",
    ]


def test_coverage_is_counted_overall_and_in_the_hottest_tenth():
    scores = score(Outcome("T", TRUTH, TRUTH, interval=(TRUTH - 1, np.minimum(TRUTH, 95))))
    assert (scores["coverage"], scores["hottest_coverage"]) == (0.95, 0.5)


def test_a_model_without_measurements_gets_a_report_that_says_so():
    documents = unscored("imported", {"size": float("nan")}).documents
    assert "Not scored" in documents["report.html"]
    assert json.loads(documents["metrics.json"])["details"] == {"size": None}
