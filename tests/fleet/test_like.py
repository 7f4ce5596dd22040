"""Sisters that share one asset's search."""

import json
import zlib

import pytest

from edgethermo import BadInput, build_fleet, review
from edgethermo.fleet.file import read_fleet
from edgethermo.fleet.jobs.job import AssetFiles
from edgethermo.simulation import transformer

FLEET = """
[defaults]
history = "{asset}.csv"
like = "north"
[assets.south]
[assets.north]
predict = "top_oil"
load = "load"
ambient = "ambient"
virtual = true
model = "thermal"
data = { time_column = "when", time_format = "%Hh on %d~%m~%Y" }
"""


def log(folder, name, days):
    rows = transformer.history(40, len(name) + ord(name[0]), dropouts=False)[: 24 * days]
    rows.assign(when=rows.pop("time").dt.strftime("%Hh on %d~%m~%Y")).to_csv(
        folder / f"{name}.csv", index=False
    )


def recipe(folder, name):
    return json.loads((folder / "fleet-bundles" / name / "model/recipe.json").read_text())


def test_sisters_take_the_first_assets_structure_and_follow_only_a_change_of_that(tmp_path):
    def fingerprint():
        plan = read_fleet(fleet)
        return AssetFiles(plan.assets[0], tmp_path, like=plan.like(plan.assets[0])).fingerprint()

    (fleet := tmp_path / "fleet.toml").write_text(FLEET)
    log(tmp_path, "south", 20)
    assert build_fleet(fleet, workers=1).failures[0].reason == "It is like north, which has no model yet."
    log(tmp_path, "north", 20)
    south, north = build_fleet(fleet, workers=1).outcomes
    assert (south.status, south.scores[0].output) == ("built", "top_oil_estimate")
    assert north.scores[0].mae != south.scores[0].mae < 1
    first = recipe(tmp_path, "north")
    assert recipe(tmp_path, "south")["structure"] == first["structure"]

    before, path = fingerprint(), tmp_path / "fleet-bundles/north/model/recipe.json"
    chosen = {"choices": {}, "checksum": zlib.crc32(b"{}")}
    changes = chosen, {"structure": "other"}, {"config": first["config"] | {"seed": 1}}
    for change, is_same in zip(changes, (True, False, False), strict=True):
        path.write_text(json.dumps(first | change))
        assert (fingerprint() == before) == is_same, change

    for name in ("north", "south"):
        log(tmp_path, name, 40)
    assert [outcome.status for outcome in build_fleet(fleet, workers=1, rebuild=["*"]).outcomes] == [
        "built"
    ] * 2
    later = recipe(tmp_path, "north")
    assert later["config"] == first["config"] | {"sensors": {}}, "a retraining's own options do not pass on"
    assert recipe(tmp_path, "south")["structure"] == later["structure"]
    assert review(fleet).assets["south"]["over_sisters"] == {"top_oil": pytest.approx(0, abs=1)}


@pytest.mark.parametrize(
    ("likes", "message"),
    [
        ({"a": "b", "b": "c", "c": "b"}, r"like: (b is like c is like b|c is like b is like c)"),
        ({"north": "north", "south": "nort"}, r"assets.south.like: .*Did you mean 'north'"),
    ],
)
def test_a_like_that_leads_nowhere_is_refused_before_any_training(likes, message, tmp_path):
    fleet = tmp_path / "fleet.toml"
    fleet.write_text("".join(f'assets.{name}.like = "{like}"\n' for name, like in likes.items()))
    with pytest.raises(BadInput, match=message):
        build_fleet(fleet)
    assert not (tmp_path / "fleet-bundles").exists()
