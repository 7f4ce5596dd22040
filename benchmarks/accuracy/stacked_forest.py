"""stacked-forest on the simulated relay and on real inverters, beside the paper's baselines.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.accuracy.stacked_forest

prints the section alone, and exits 1 if a goal is missed.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import point_baselines
from edgethermo.models.transfer.corrections import NAMES, Contest
from edgethermo.models.transfer.gan import GanOptions
from edgethermo.models.transfer.points import Numbers, Points
from edgethermo.models.transfer.stack import Stack, StackOptions
from edgethermo.progress import track
from edgethermo.simulation import relay
from edgethermo.training import train
from edgethermo_export.build.replay import replay

FAMILY = "stacked-forest"
VARIANTS = {
    "`stacked-forest`": ({}, ""),
    "The paper's choices: the GAN, no trend": (
        {"correction": "gan", "trend": "none", "leaf_rows": 1, "trees": 100},
        "1.48",
    ),
}
BASELINES = {
    "ELM": (point_baselines.elm, "3.54"),
    "SVM": (point_baselines.svm, "2.99"),
    "GRNN": (point_baselines.grnn, "3.36"),
    "LSTM": (point_baselines.lstm, "3.29"),
}
UNITS, PARTNERS = 12, (1, 4, 7)
"""Each inverter is the simulation for those that come this many after it."""
MISSED = "**missed**"


def section() -> str:
    return f"{_relay()}\n{_inverters(Path(os.environ['EDGETHERMO_DATA'], 'data'))}"


def _verdict(met: bool) -> str:
    return "met" if met else MISSED


def _mape(predicted: Numbers, truth: Points) -> float:
    return float(100 * np.abs(predicted / truth.temperatures - 1).mean())


def _relay() -> str:
    frames = relay.simulation(), relay.chamber(), relay.field()
    inputs, components = list(relay.Point._fields), list(relay.COMPONENTS)
    table, chamber, field = (
        Points(f[inputs].to_numpy(), f[components].to_numpy(), ambient=0) for f in frames
    )
    rows: dict[str, tuple[Numbers, Numbers, str]] = {}
    for name, (options, paper) in VARIANTS.items():
        with tempfile.TemporaryDirectory() as folder:
            given = {"simulated": frames[0], "predict": components, "ambient": "ambient"}
            trained = train(frames[1], output=folder, config={FAMILY: options}, **given)
        shipped = replay(trained.model.program, np.column_stack([np.zeros(len(field)), field.inputs]))
        estimates = [output.role == "estimate" for output in trained.model.program.interface.outputs]
        left_out = np.column_stack([outcome.predicted for outcome in trained.assessment.outcomes])
        rows[name] = left_out, shipped[:, estimates], paper

    simulation = Stack(table, StackOptions(), 0)
    expected, unseen = (points.reading(simulation.predict(points.inputs)) for points in (chamber, field))
    contest = Contest(table, expected, chamber, GanOptions(), 0)
    for name, (fit, paper) in track(BASELINES.items(), "Baselines"):
        left_out = [fit(contest.corrected("gan", table, i))(chamber.inputs)[i] for i in contest.groups]
        on_field = fit(contest.corrected("gan", table))(field.inputs)
        rows[f"{name}, on the GAN's rows"] = np.array(left_out), on_field, paper
    for correction in sorted(NAMES, key="none".__eq__):
        name, paper = (
            ("Simulation alone", "9.67") if correction == "none" else (f"`{correction}` correction", "")
        )
        rows[name] = contest.left_out(correction), contest.corrected(correction, unseen).temperatures, paper

    lines = []
    for name, (left_out, on_field, paper) in rows.items():
        error = left_out - chamber.temperatures
        figures = (
            _mape(left_out, chamber),
            np.abs(error).mean(),
            np.sqrt(np.mean(error**2)),
            _mape(on_field, field),
        )
        lines.append(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} | {paper} |")
    mape = _mape(rows["`stacked-forest`"][0], chamber)
    body = "\n".join(lines)
    return f"""## `stacked-forest`: a relay's hot spots, simulated

Everything here is simulated, the "measurements" included: see docs/simulation.md. The method has
{len(table)} simulated rows and five chamber points. Each chamber point is scored by a fit that left it out,
as the mean over four components. "Field" is {len(field)} further points at other powers, altitudes and
conductivities. The paper's figures are from its own private relay and Icepak model, so this is no
reproduction of them.

| Method | MAPE, % | MAE, K | RMSE, K | Field MAPE, % | Paper's MAPE, % |
|---|--:|--:|--:|--:|--:|
{body}

The goal of under 2 % MAPE is {_verdict(mape < 2)}.
"""


def _steady(month: pd.DataFrame, unit: int) -> Points:
    """Rows above a tenth of the unit's peak power, which moved by less than that in the last half hour."""
    power, temperature = month[f"P_AC({unit}(47596))"], month[f"T_WR({unit}(47596))"]
    recent, tenth = power.rolling(7), power.max() / 10
    rows = pd.concat([month["T_U0((47596))"], power, temperature], axis=1)
    values = rows[(power > tenth) & (recent.max() - recent.min() < tenth)].dropna().to_numpy(float)
    return Points(values[:, :2], values[:, 2:], ambient=0)


def _curve(unit: Points) -> Points:
    """The unit's straight line of rise against power, as a table over the whole plant's conditions."""
    line = np.polynomial.Polynomial.fit(unit.inputs[:, 1], unit.rise[:, 0], 1)
    grid = np.stack(np.meshgrid(np.linspace(15, 42, 10), np.linspace(0, 2800, 29)), axis=-1).reshape(-1, 2)
    return Points(grid, grid[:, :1] + line(grid[:, 1:]), ambient=0)


def _inverters(data: Path) -> str:
    month = pd.read_parquet(data / "inverters" / "solar_data_2014_09.parquet")
    units = [_steady(month, number + 1) for number in range(UNITS)]
    errors, kept = [], dict.fromkeys(NAMES, 0)
    for source in track(range(UNITS), "Inverters"):
        table = _curve(units[source])
        simulation = Stack(table, StackOptions(), 0)
        for partner in PARTNERS:
            real, random = units[(source + partner) % UNITS], np.random.default_rng([source, partner])
            expected = real.reading(simulation.predict(real.inputs))
            fifths = np.array_split(np.argsort(real.inputs[:, 1], kind="stable"), 5)
            chosen = np.isin(np.arange(len(real)), [random.choice(fifth) for fifth in fifths])
            contest = Contest(table, expected[chosen], real[chosen], GanOptions(), 0)
            kept[contest.winner()] += 1
            stack = Stack(contest.corrected(contest.winner(), table), StackOptions(), 0)
            answers = {name: contest.corrected(name, expected[~chosen]).temperatures for name in NAMES}
            answers |= {FAMILY: stack.predict(real[~chosen].inputs)}
            errors.append({name: _mape(answer, real[~chosen]) for name, answer in answers.items()})
    scores = pd.DataFrame(errors)
    ours, alone, scale = scores[[FAMILY, "none", "scale"]].mean()
    halved, grown = (scores[FAMILY] <= scores["none"] / 2).sum(), (scores[FAMILY] > scores["none"]).sum()
    labels = {FAMILY: f"`{FAMILY}`", **{name: f"`{name}` correction" for name in NAMES if name != "none"}}
    body = "\n".join(
        f"| {label} | {scores[name].mean():.2f} | {scores[name].max():.2f} | {kept.get(name, '')} |"
        for name, label in (labels | {"none": "Simulation alone"}).items()
    )
    return f"""## `stacked-forest`: solar inverters, measured

Twelve inverters at the Universidad Politécnica de Madrid, September 2014, on steady rows: above a tenth of
the unit's peak power, which moved by less than that in half an hour. The "simulation" is one unit's straight
line of temperature rise against power, and each unit in turn is that for three others. The other unit gives
five measurements, one at random from each fifth of its rows by power, and is scored on all its other steady
rows. The method's defaults were settled on August's rows.

| Method | Mean MAPE, % | Worst MAPE, % | Times kept, of {len(scores)} |
|---|--:|--:|--:|
{body}

The goal of half the simulation's error is {_verdict(ours <= alone / 2)}. That of coming within 5 % of the
one-parameter `scale` correction is {_verdict(ours <= 1.05 * scale)}. Both are means. Where two units are
alike there is little to correct: the error is halved in {halved} of the {len(scores)} pairs,
and grows in {grown}. With unit 1 as the only simulation, the mean falls just short of halving.
"""


if __name__ == "__main__":
    print(text := section())
    sys.exit(MISSED in text)
