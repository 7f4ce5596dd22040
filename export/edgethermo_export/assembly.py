"""Turns formulas over signals into a program, with the arithmetic gathered into as few graphs as can be."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgethermo_export import program as ir
from edgethermo_export.program.checker import check
from edgethermo_export.program.parameters import marked
from edgethermo_export.signals import Feedback, Signal, concat
from edgethermo_runtime.errors import unknown
from edgethermo_runtime.interface import Channel, Interface, Output, Setting, Timing


def build(
    channels: Sequence[Channel],
    outputs: Sequence[tuple[Output, Signal]],
    timing: Timing | None = None,
    settling: int = 0,
) -> ir.Program:
    """The checked program that computes these scalar outputs.

    Its memory is its longest chain of windows, plus the ticks of `settling` that its feedback needs.
    """
    return _build(
        channels, [output for output, _ in outputs], concat([s for _, s in outputs]), timing, settling
    )


def tracing(channels: Sequence[Channel], signal: Signal) -> ir.Program:
    """The program whose outputs are one signal's elements, for looking at a formula's front part."""
    return _build(channels, [Output(str(i)) for i in range(signal.size)], concat([signal]), None, 0)


def operands_of(formulas: Iterable[Signal], stop: Iterable[Signal] = ()) -> set[Signal]:
    """Every signal that these are made of, through feedback too, but nothing behind those in `stop`."""
    reached, pending, ends = set[Signal](), list(formulas), set(stop)
    while pending:
        if (signal := pending.pop()) not in reached:
            reached.add(signal)
            source = signal.source if isinstance(signal, Feedback) else None
            pending += () if signal in ends else signal.operands if source is None else [source]
    return reached


def _build(
    channels: Sequence[Channel],
    outputs: Sequence[Output],
    result: Signal,
    timing: Timing | None,
    settling: int,
) -> ir.Program:
    signals = list(_operands_first(result))
    settings = tuple(sorted({s.details["setting"] for s in signals if s.kind == "setting"}))
    reach: dict[Signal, int] = {}
    for signal in signals:
        reach[signal] = (
            max((reach[o] for o in signal.operands), default=0) + signal.details.get("length", 1) - 1
        )
    memory = max(reach.values()) + 1 + settling
    nodes = _Assembler([channel.name for channel in channels], settings).assemble(signals, result)
    program = ir.Program(Interface(tuple(channels), tuple(outputs), settings, timing, memory), nodes)
    check(program)
    return program


def _operands_first(result: Signal) -> Iterator[Signal]:
    """Everything `result` needs, through feedback too. Formulas can be deeper than Python's stack."""
    seen: set[Signal] = set()
    pending = [result]
    while pending:
        signal = pending[-1]
        if waiting := [operand for operand in signal.operands if operand not in seen]:
            pending += reversed(waiting)
        elif pending.pop() not in seen:
            seen.add(signal)
            yield signal
            if isinstance(signal, Feedback):
                if signal.source is None:
                    raise ValueError("A Feedback was never fed.")
                pending.insert(0, signal.source)


class _Assembler:
    """Names each distinct signal once, and stages it after the windows, nets and forests that it needs."""

    def __init__(self, channels: list[str], settings: tuple[Setting, ...]) -> None:
        self.channels, self.settings = channels, settings
        self.names: dict[Signal, str] = {}
        self.known: dict[Hashable, str] = {}
        self.stage = {ir.INPUTS: 0, ir.SETTINGS: 0}
        self.types = {
            ir.INPUTS: Signal("", [], (1 + len(channels),)),
            ir.SETTINGS: Signal("", [], (len(settings),)),
        }
        self.constants: dict[str, onnx.TensorProto] = {}
        self.arithmetic: defaultdict[int, list[onnx.NodeProto]] = defaultdict(list)
        self.after: defaultdict[int, list[ir.Node]] = defaultdict(list)

    def assemble(self, signals: list[Signal], result: Signal) -> tuple[ir.Node, ...]:
        for signal in signals:
            self.names[signal] = self._name(signal)
        self._emit("Identity", [self.names[result]], ir.OUTPUTS, result)
        delays = [
            ir.Delay(input=self._carried(s.source), output=self.names[s], **s.details)
            for s in signals
            if isinstance(s, Feedback) and s.source is not None
        ]
        shared = {ir.OUTPUTS, *(delay.input for delay in delays)}
        for nodes in self.after.values():
            shared.update(node.inputs[0] if isinstance(node, ir.Graph) else node.input for node in nodes)
        for stage, operators in self.arithmetic.items():
            shared.update(name for op in operators for name in op.input if self.stage[name] < stage)
        ordered: list[ir.Node] = [*delays]
        for stage in range(max(self.stage.values()) + 1):
            if self.arithmetic[stage]:
                ordered.append(self._graph(self.arithmetic[stage], shared))
            ordered += self.after[stage]
        return tuple(ordered)

    def _name(self, signal: Signal) -> str:
        operands = [self.names[operand] for operand in signal.operands]
        key = (signal.kind, *operands, *map(_identity, signal.details.values()))
        if signal.kind in ("delay", "parameter"):
            key += (id(signal),)
        if key not in self.known:
            self.known[key] = name = f"{signal.kind.lower()}_{len(self.known)}"
            self.types[name], self.stage[name] = signal, 0
            self._define(name, signal, operands)
        return self.known[key]

    def _define(self, name: str, signal: Signal, operands: list[str]) -> None:
        details = signal.details
        match signal.kind:
            case "delay":
                pass
            case "constant":
                self.constants[name] = numpy_helper.from_array(details["value"], name)
            case "parameter":
                self.constants[name] = marked(numpy_helper.from_array(details["value"], name))
            case "clock":
                self._pick(ir.INPUTS, 0, name, signal)
            case "channel":
                if details["name"] not in self.channels:
                    raise unknown("channel", details["name"], self.channels)
                self._pick(ir.INPUTS, 1 + self.channels.index(details["name"]), name, signal)
            case "setting":
                self._pick(ir.SETTINGS, self.settings.index(details["setting"]), name, signal)
            case "window" | "forest" | "net":
                source = self._carried(signal.operands[0])
                self.stage[name] = self.stage[source] + 1
                self.after[self.stage[source]].append(
                    ir.Window(details["length"], source, name)
                    if signal.kind == "window"
                    else ir.Forest(details["model"], source, name)
                    if signal.kind == "forest"
                    else ir.Graph(details["model"], (source,), (name,), is_net=True)
                )
            case operator:
                self._emit(operator, operands, name, signal, **details)

    def _carried(self, signal: Signal) -> str:
        """A name that other nodes can read. Constants exist only inside graphs."""
        name = self.names[signal]
        if name not in self.constants:
            return name
        if f"{name}_value" not in self.stage:
            self._emit("Identity", [name], f"{name}_value", signal)
        return f"{name}_value"

    def _pick(self, vector: str, index: int, name: str, signal: Signal) -> None:
        position = self._name(Signal("constant", [], (), value=np.array(index, np.int64)))
        self._emit("Gather", [vector, position], name, signal)

    def _emit(
        self, operator: str, operands: list[str], name: str, signal: Signal, **attributes: object
    ) -> None:
        self.types[name] = signal
        self.stage[name] = stage = max(self.stage[operand] for operand in operands)
        node = helper.make_node(operator, operands, [name])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.arithmetic[stage].append(node)

    def _graph(self, operators: list[onnx.NodeProto], shared: set[str]) -> ir.Graph:
        made = dict.fromkeys(op.output[0] for op in operators)
        read = dict.fromkeys(name for op in operators for name in op.input if name not in made)
        inputs = tuple(name for name in read if name not in self.constants)
        outputs = tuple(name for name in made if name in shared)
        graph = helper.make_graph(
            operators,
            "arithmetic",
            [self._declare(name) for name in inputs],
            [self._declare(name) for name in outputs],
            [self.constants[name] for name in read if name in self.constants],
        )
        opsets = [helper.make_opsetid("", ir.OPSET)]
        return ir.Graph(
            helper.make_model(graph, opset_imports=opsets, ir_version=ir.IR_VERSION), inputs, outputs
        )

    def _declare(self, name: str) -> onnx.ValueInfoProto:
        signal = self.types[name]
        element = onnx.TensorProto.BOOL if signal.boolean else onnx.TensorProto.FLOAT
        return helper.make_tensor_value_info(name, element, signal.shape)


def _identity(detail: object) -> Hashable:
    if isinstance(detail, np.ndarray):
        return detail.dtype.str, detail.shape, detail.tobytes()
    return detail if isinstance(detail, str | int | tuple | None) else id(detail)
