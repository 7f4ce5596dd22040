"""An ONNX node, as the rule that compiles it sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import onnx
from numpy.typing import NDArray

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.unsupported import Unsupported


@dataclass(frozen=True)
class Operator:
    node: onnx.NodeProto
    step: Function
    constants: dict[str, NDArray[Any]]
    variables: dict[str, Cells]

    def has(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def is_constant(self, position: int) -> bool:
        return self.node.input[position] in self.constants

    def input(self, position: int) -> Cells:
        name = self.node.input[position]
        return self.variables[name] if name in self.variables else cell.constant(self.constants[name])

    def inputs(self) -> list[Cells]:
        return [self.input(position) for position in range(len(self.node.input))]

    def constant(self, position: int) -> NDArray[Any]:
        if not self.is_constant(position):
            self.refuse(f"with an input {position} that changes from step to step")
        return self.constants[self.node.input[position]]

    def optional(self, position: int, default: Any) -> Any:
        return self.constant(position) if self.has(position) else default

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def refuse(self, form: str = "") -> NoReturn:
        raise Unsupported(f"the operator {self.node.op_type} {form}".strip())


Rule = Callable[[Operator], Cells | Sequence[Cells]]
