import json
import shutil

import numpy as np
import pandas as pd
import pytest

from edgethermo.report import evaluate
from edgethermo.report.assessment import unscored
from edgethermo.report.wording import cautions
from edgethermo.running import run
from edgethermo.simulation import transformer
from edgethermo.training import train
from edgethermo_export.assembly import build
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.signals import channel, number
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output


def test_scores_are_those_of_the_program_that_ships(trained, table, oil):
    answers = run(trained.path, table)[-trained.metrics["rows"] :]
    now, truth = table[oil][answers.index], table[oil].shift(-6)[answers.index]
    errors = (answers[f"{oil}+6h"] - truth)[now.notna()].abs()
    scores = trained.metrics["outputs"][f"{oil}+6h"]
    assert scores["rows"] == errors.count()
    assert scores["mae"] == pytest.approx(errors.mean(), abs=1e-4)
    assert scores["baselines"]["persistence"]["mae"] == pytest.approx((now - truth).abs().mean(), abs=1e-4)
    yesterday = table[oil].shift(18)[answers.index].fillna(now)
    daily = (yesterday - truth)[now.notna()].abs().mean()
    assert scores["baselines"]["same time of day"]["mae"] == pytest.approx(daily, abs=1e-4)


def test_injected_faults_are_timed(trained):
    rise, degrees, loose = trained.metrics["injected_faults"]
    assert rise["trials"] == rise["caught"] == degrees["caught"] == loose["caught"] == 12
    assert degrees["worst_s"] == 3 * 3600


def test_injected_faults_are_as_large_in_any_unit(tmp_path):
    rows = transformer.history(40, dropouts=False)
    rows = rows.assign(ambient=rows.ambient + 273.15, top_oil=rows.top_oil * 1.8 + 32)
    rows = rows.rename(columns={"ambient": "ambient (K)", "top_oil": "top_oil (°F)"})
    options = {"predict": "top_oil", "load": "load", "ambient": "ambient", "model": "thermal"}
    rise, hot, loose = train(rows, output=tmp_path / "m", virtual=True, **options).metrics["injected_faults"]
    assert (hot["fault"], loose["fault"]) == ("+18 degrees", "-25.2 degrees")
    assert rise["caught"] == loose["caught"] == loose["trials"] > 0


def test_a_faulty_unit_shows_in_alarms_errors_and_drift(trained, oil):
    faulty = transformer.history(240, seed=1, fault_from_day=150, dropouts=False)[130 * 24 :]
    metrics = evaluate(trained.path, faulty.rename(columns={"top_oil": oil})).metrics
    residual = metrics["alarms"]["alarm_residual"]
    assert residual["episodes"][-1][0].startswith("2024-05-30")
    assert (residual["false"], residual["days"], residual["false_per_year"]) == (1, pytest.approx(110), None)
    assert residual["causes"][-1]["cause"] == f"{oil}: above its estimate"
    assert metrics["drift"]["ambient"]["shift"] > 2
    said = " ".join(cautions(metrics))
    assert "Drift against training: ambient" in said
    assert "when it was made" in said
    assert "training period" not in said


def test_days_without_the_thermometer_do_not_count_as_free_of_false_alarms(trained, table, oil):
    rows = table[: 30 * 24].assign(**{oil: table[oil][: 10 * 24]})
    assert evaluate(trained.path, rows).metrics["alarms"]["alarm_residual"]["days"] <= 10


def test_the_command_prints_json_and_writes_a_report(trained, table, oil, cli, tmp_path):
    table.assign(load=table.load.mask(table.index == 500, 1e6)).to_csv(tmp_path / "log.csv", index=False)
    printed = cli("evaluate", trained.path, tmp_path / "log.csv", "--json", "-o", tmp_path / "scores").stdout
    metrics = json.loads(printed)
    assert metrics == json.loads((tmp_path / "scores" / "metrics.json").read_text())
    assert metrics["left_out"]["load"] == {"implausible": 1}
    assert "2,448 rows lie in the training period" in (tmp_path / "scores" / "report.html").read_text()


def test_a_file_of_elapsed_time_is_not_said_to_lie_in_the_training_period(tmp_path):
    first, second = (
        transformer.history(10, seed, dropouts=False).assign(time=range(0, 240 * 3600, 3600))
        for seed in (0, 1)
    )
    train(first, output=tmp_path / "model", predict="top_oil", model="persistence")
    assert "training period" not in " ".join(cautions(evaluate(tmp_path / "model", second).metrics))


def test_without_a_test_part_the_scores_say_so(table, oil, tmp_path):
    metrics = train(
        table, output=tmp_path / "model", predict=oil, model="persistence", split="82/18/0"
    ).metrics
    assert metrics["part"] == "validation"
    assert metrics["outputs"][f"{oil}+1h"]["coverage"] is None
    first, second, *_ = cautions(metrics)
    assert "no test part" in first
    assert "does not beat persistence" in second


def test_operating_points_are_scored_against_a_column_that_is_no_channel(tmp_path):
    outputs = [
        (Output("chip_estimate", role="estimate", column="chip"), 2 * channel("power")),
        (Output("status", "status"), number(0)),
    ]
    program = build([Channel("power")], outputs)
    model = Model(program, GoldenTrace.record(program, np.ones((1, 2))), {"family": "imported"})
    model.save(tmp_path / "model", unscored("imported", {}).documents)
    assessment = evaluate(tmp_path / "model", pd.DataFrame({"power": [1, 2, 3], "chip": [3, 5, 7]}))
    assert assessment.metrics["outputs"]["chip_estimate"]["mae"] == 1
    assert "<img" in assessment.documents["report.html"]


def test_bad_input_is_refused(trained, table, oil, tmp_path):
    with pytest.raises(BadInput, match="油温"):
        evaluate(trained.path, table.drop(columns=oil))
    with pytest.raises(BadInput, match="own report must stay"):
        evaluate(trained.path, table, output=trained.path)
    damaged = shutil.copytree(trained.path, tmp_path / "model")
    (damaged / "metrics.json").write_text("{")
    with pytest.raises(BadInput, match=r"metrics\.json is damaged"):
        evaluate(damaged, table)
