import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import treelite
from sklearn.ensemble import RandomForestRegressor

from edgethermo_export import signals as s
from edgethermo_export.assembly import build, tracing
from edgethermo_export.atomic import atomic_file
from edgethermo_export.program import Graph, structure
from edgethermo_export.program.checker import check
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output

OIL = s.channel("oil")
CHANNELS = [Channel("oil", "°C")]
ROWS = np.float32([[0, 1], [0, 2], [0, math.nan], [0, 8]])
TREES = treelite.sklearn.import_model(
    RandomForestRegressor(2, random_state=0).fit([[1], [2], [8]], [1, 2, 3])
)


def held():
    last = s.Feedback(math.nan, durable="last")
    return last.feed(s.fill(OIL, last))


@pytest.fixture
def model():
    program = build(CHANNELS, [(Output("trees"), s.forest(TREES, s.lag(held(), 1))[0])])
    return Model(program, GoldenTrace.record(program, ROWS), {"family": "test", "trained_at": 1})


def test_a_window_starts_empty_and_feedback_arrives_a_tick_late():
    outputs = Reference(tracing(CHANNELS, s.window(held(), 2))).replay(ROWS)
    np.testing.assert_array_equal(outputs, [[math.nan, 1], [1, 2], [2, 2], [2, 8]])


def test_memory_is_the_longest_chain_of_windows():
    assert tracing(CHANNELS, s.lag(s.total(s.window(OIL, 24)), 6)).interface.memory == 30


def test_the_same_formula_written_twice_is_computed_once():
    program = tracing(CHANNELS, s.lag(OIL * 2, 3) + s.lag(OIL * 2, 3))
    operators = [
        op.op_type for node in program.nodes if isinstance(node, Graph) for op in node.model.graph.node
    ]
    assert (len(program.nodes), operators.count("Mul")) == (3, 1)


def test_a_forest_may_not_read_a_value_that_back_ends_round_differently():
    loop = s.Feedback(0)
    loop.feed(s.exp(OIL))
    with pytest.raises(BadInput, match="depend on Exp"):
        tracing(CHANNELS, s.forest(TREES, s.lag(loop + 1, 2)))


def test_nodes_out_of_order_are_illegal(model):
    with pytest.raises(BadInput, match="before any node makes it"):
        check(replace(model.program, nodes=model.program.nodes[::-1]))


def test_a_saved_model_gives_its_golden_trace_again(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert loaded.program.interface == model.program.interface
    np.testing.assert_array_equal(
        Reference(loaded.program).replay(loaded.golden.inputs), model.golden.outputs
    )


def test_an_altered_or_newer_model_is_refused(model, tmp_path):
    model.save(tmp_path)
    next(tmp_path.glob("program/*.treelite")).write_bytes(b"cut")
    with pytest.raises(BadInput, match="damaged"):
        Model.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(BadInput, match="newer edgethermo"):
        Model.load(tmp_path)


def test_saving_keeps_the_users_files_and_never_replaces_another_folder(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    model.save(tmp_path / "model")
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"
    with pytest.raises(BadInput, match="not an earlier output"):
        model.save(tmp_path)


def test_a_failed_write_leaves_the_earlier_file_and_no_litter(tmp_path):
    def fail_halfway():
        with atomic_file(tmp_path / "out.csv") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_reference_leaves_no_telemetry_behind(model, tmp_path):
    model.save(tmp_path / "model")
    script = (
        "from pathlib import Path; from edgethermo_export.program.model import Model, Reference\n"
        "Reference(Model.load(Path('model')).program)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={"HOME": tmp_path / "home"}, check=True)
    assert not (tmp_path / "home").exists()


def test_structure_ignores_the_values_of_parameters_and_nothing_else(tmp_path):
    def program(gain, start=1.0, limit=5.0, constant=2.0, name="x", count=2):
        level = s.Feedback(s.parameter(start))
        terms = s.parameter(np.full(count, gain)) * s.channel(name) + s.parameter(1.0)
        result = level.feed(s.total(terms) + level / constant) + s.setting("limit", limit, f"is {limit}")
        return build([Channel(name)], [(Output("y"), result)], settling=int(limit))

    first = program(1.0)
    assert structure(first) == structure(program(np.nan, start=np.inf, limit=9))
    others = [program(1.0, constant=3), program(1.0, name="z"), program(1.0, count=3)]
    assert len({structure(each) for each in [first, *others]}) == 4
    Model(first, GoldenTrace.record(first, np.ones((1, 2))), {}).save(tmp_path / "model")
    assert structure(Model.load(tmp_path / "model").program) == structure(first)
    assert Model.load(tmp_path / "model").golden.outputs.tolist() == [[9.5]]
