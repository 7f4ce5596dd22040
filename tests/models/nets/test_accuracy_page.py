from functools import partial

import pytest

from benchmarks.accuracy import baselines
from benchmarks.accuracy.study import Goals, Study, table
from edgethermo.models.families.graph_lstm import GraphOptions
from edgethermo.simulation import transformer
from tests.models.nets.rig import TINY


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(
        tmp_path_factory.mktemp("runs"), transformer.history(days=42), predict="top_oil", horizon="6h"
    )


def test_the_page_marks_what_does_not_beat_persistence_and_misses_its_goal(study):
    svm, goals = study.score(baselines.svm(study)), Goals()
    too_warm = study.score(baselines.moving_average(study) + 20)
    lines = table({"Persistence": study.persistence(), "SVM": svm, "Too warm": too_warm}).splitlines()
    assert ["†" in line for line in lines[2:]] == [False, False, True]
    goals.check("svm", "simulated", svm, "6h", 0.85)
    assert goals.met
    goals.check("too warm", "simulated", too_warm, "6h", 0.85)
    assert not goals.met


@pytest.mark.parametrize("architecture", [baselines.Gcn, baselines.tgcn, baselines.without_attention])
def test_the_graph_baselines_learn(study, architecture):
    fit = partial(baselines.fit_graph_net, architecture, GraphOptions(**TINY["graph-lstm"]))
    assert study.fitted(architecture.__name__, fit)["top_oil+6h"]["beats_baseline"]
