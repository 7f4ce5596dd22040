"""An ONNX node, as the rule that compiles it sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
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
    """What is known before the step runs."""
    variables: dict[str, Cells]
    """What is not a constant. A parameter is in both."""

    def has(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def is_constant(self, position: int) -> bool:
        return self.node.input[position] not in self.variables

    def input(self, position: int) -> Cells:
        name = self.node.input[position]
        return self.variables[name] if name in self.variables else cell.constant(self.constants[name])

    def inputs(self) -> list[Cells]:
        return [self.input(position) for position in range(len(self.node.input))]

    def constant(self, position: int) -> NDArray[Any]:
        """An input that shapes the code."""
        if self.node.input[position] not in self.constants:
            self.refuse(f"with an input {position} that changes from step to step")
        return self.constants[self.node.input[position]]

    def weights(self, position: int, *shape: int) -> Cells:
        """An input that is fixed, or zeros of this shape if it is left out."""
        if not self.has(position):
            return cell.constant(np.zeros(shape))
        self.constant(position)
        return self.input(position)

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
