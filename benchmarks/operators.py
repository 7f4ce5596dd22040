"""Runs the onnx package's own test cases through the importer's conversion and the native back end.

    python -m benchmarks.operators

Writes docs/operators.md, and exits 1 if any case gives a wrong answer.
"""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from edgethermo.progress import note, track
from edgethermo_export.backends import native
from edgethermo_export.build.replay import shared_library
from edgethermo_export.build.targets import load_target
from edgethermo_export.onnx_import.lowering import RULES, lower
from edgethermo_export.onnx_import.tracing import NotStatic
from edgethermo_export.program import IR_VERSION, OPSET, OUTPUTS, Delay, Floats, Graph, Program
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable, Interface, Output
from edgethermo_runtime.runners.native import NativeRunner

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
NOT_IN_OPSET = "a form that opset 17 lacks"
CASES_PER_COMPILE = 60
OPERATORS = native.SUPPORTED_OPERATORS | RULES.keys()

# Every input of these is data. Of any other operator only the first is, and the rest become constants.
ALL_DATA = {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Concat", "MatMul", "Where", "And", "Or"}
ALL_DATA |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Einsum", "Mean", "Mod", "Xor"}


class Trial(NamedTuple):
    """One case as a program's nodes. Delays hold its data, so that the compiler cannot fold it away."""

    case: TestCase
    nodes: tuple[Delay | Graph, ...]
    expected: Floats


def operator_of(case: TestCase) -> str:
    return str(case.model.graph.node[0].op_type)


def cases_for(operators: Iterable[str]) -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    single = [case for case in cases if len(case.model.graph.node) == 1 and "expanded" not in case.name]
    return [case for case in single if operator_of(case) in operators]


def applies(case: TestCase) -> bool:
    """Whether signals can carry its data and results: float32, boolean or small whole numbers, not empty."""
    inputs, outputs = case.data_sets[0]
    data = inputs if operator_of(case) in ALL_DATA else inputs[:1]
    if not all(isinstance(value, np.ndarray | np.generic) and value.size for value in (*data, *outputs)):
        return False
    return all(
        value.dtype in (np.float32, np.bool_)
        or (value.dtype.kind in "iu" and np.abs(value.astype(float)).max() < 2**24)
        for value in (*data, *outputs)
    )


def prepare(case: TestCase) -> Trial:
    """Raises BadInput for a case that the importer or the back end refuses."""
    model = onnx.load_from_string(case.model.SerializeToString())
    graph, (inputs, outputs) = model.graph, case.data_sets[0]
    count = len(inputs) if operator_of(case) in ALL_DATA else 1
    declared, results = list(graph.input), list(graph.output)
    del graph.input[:], graph.output[:]
    for value, constant in zip(declared[count:], inputs[count:], strict=True):
        graph.initializer.append(numpy_helper.from_array(np.asarray(constant), value.name))
    delays = []
    for value, data in zip(declared[:count], inputs[:count], strict=True):
        signal = f"{case.name}/{value.name}"
        delays.append(Delay(np.asarray(data, np.float32), signal, signal))
        graph.input.append(helper.make_tensor_value_info(signal, TensorProto.FLOAT, data.shape))
        graph.node.insert(
            0, helper.make_node("Cast", [signal], [value.name], to=value.type.tensor_type.elem_type)
        )
    graph.initializer.append(numpy_helper.from_array(np.array([-1]), "flat"))
    for value in results:
        graph.node.append(
            helper.make_node("Cast", [value.name], [f"{value.name}/float"], to=TensorProto.FLOAT)
        )
        graph.node.append(
            helper.make_node("Reshape", [f"{value.name}/float", "flat"], [f"{value.name}/flat"])
        )
    graph.node.append(
        helper.make_node("Concat", [f"{value.name}/flat" for value in results], ["all"], axis=0)
    )
    expected = np.concatenate([np.ravel(output) for output in outputs]).astype(np.float32)
    graph.output.append(helper.make_tensor_value_info("all", TensorProto.FLOAT, expected.shape))
    # The Cast around the case needs opset 6, and no operator that is tested below that changed before it.
    versions = {"": OPSET} | {entry.domain: entry.version for entry in model.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(d, v if d else max(v, 6)) for d, v in versions.items())
    model.ir_version = max(model.ir_version, IR_VERSION)
    converted = lower(model)
    net = Graph(converted, tuple(delay.output for delay in delays), (case.name,), is_net=len(delays) == 1)
    result = Delay(np.zeros_like(expected), case.name, f"{case.name}/kept", durable=Durable(case.name))
    trial = Trial(case, (*delays, net, result), expected)
    native.generate(program_of([trial]), native.Options())
    return trial


def program_of(trials: list[Trial]) -> Program:
    """The results are read from the state, so the one output that a program must have is idle."""
    idle = Delay(np.zeros(1, np.float32), OUTPUTS, OUTPUTS)
    return Program(
        Interface((), (Output("idle"),)), (idle, *(node for trial in trials for node in trial.nodes))
    )


def misses(trials: list[Trial]) -> Iterator[float | None]:
    """The largest error of each, or None if vector code and plain C are both within its own tolerance."""
    program, target = program_of(trials), load_target()
    results = []
    for lanes in (target.lanes, 1):
        library, state = shared_library(
            program, target, native.Options(lanes=lanes, registers=target.registers)
        )
        runner = NativeRunner([library], program.interface, state)
        runner.step(0)
        results.append({key.role: values for key, values in runner.durable().items()})
    for case, _, expected in trials:
        actual = np.array([each[case.name] for each in results])
        close = np.isclose(actual, expected, case.rtol, case.atol, equal_nan=True)
        yield None if close.all() else float(np.abs(actual - expected)[~close].max())


def run(cases: list[TestCase]) -> tuple[dict[str, Counter[str]], dict[str, set[str]]]:
    """For each operator, how many cases had each outcome, and what was refused or wrong."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    reasons: dict[str, set[str]] = defaultdict(set)
    trials = []
    for case in track(cases, "Converting"):
        operator = operator_of(case)
        if not applies(case):
            counts[operator]["other types"] += 1
            continue
        try:
            trials.append(prepare(case))
        except (BadInput, NotStatic) as refusal:
            counts[operator]["refused" if operator in str(refusal) else "wrong"] += 1
            reasons[operator].add(_reason(str(refusal), operator))
    for start in track(range(0, len(trials), CASES_PER_COMPILE), "Compiling"):
        batch = trials[start : start + CASES_PER_COMPILE]
        for trial, miss in zip(batch, misses(batch), strict=True):
            operator = operator_of(trial.case)
            counts[operator]["passed" if miss is None else "wrong"] += 1
            if miss is not None:
                note(f"Wrong by {miss:.2g}: {trial.case.name}")
                reasons[operator].add(f"wrong by {miss:.2g}")
    return counts, reasons


def _reason(refusal: str, operator: str) -> str:
    if "cannot be converted" in refusal:
        return NOT_IN_OPSET
    return refusal.partition(f"operator {operator}")[2].partition(". Export")[0].strip() or refusal


def page(counts: dict[str, Counter[str]], reasons: dict[str, set[str]]) -> str:
    total = sum(counts.values(), Counter())
    newer = [name for name in sorted(reasons) if NOT_IN_OPSET in reasons[name]]
    forms = [f"{name} {form}" for name in sorted(reasons) for form in sorted(reasons[name] - {NOT_IN_OPSET})]
    return f"""\
# ONNX operators

A model that uses these operators compiles to native code for every target.

**Compiled directly:** {", ".join(sorted(native.SUPPORTED_OPERATORS))}.

**Rewritten by [`import`](import.md):** {", ".join(sorted(OPERATORS - native.SUPPORTED_OPERATORS))}, \
TreeEnsembleRegressor, and those that ONNX defines as functions, such as Gelu.

Any other operator works on constants alone. `export` names it, and `--backend onnx` runs it.

## Conformance

`python -m benchmarks.operators` writes this page. It compiles the single-operator test cases of onnx \
{onnx.__version__},
with constant weights, as vector code and as plain C.

**{total["passed"]} cases pass, {total["refused"]} are refused by name, and {total["wrong"]} are wrong.**
Another {total["other types"]} have empty data, or types that a signal cannot carry.

Refused: {"; ".join(forms)}; and forms that opset {OPSET} lacks of {", ".join(newer)}.
"""


if __name__ == "__main__":
    counts, reasons = run(cases_for(OPERATORS))
    PAGE.write_text(page(counts, reasons), encoding="utf-8")
    total = sum(counts.values(), Counter())
    print(", ".join(f"{count} {outcome}" for outcome, count in total.items()))
    sys.exit(bool(total["wrong"]))
