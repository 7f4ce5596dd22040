"""The smallest form: straight code as 16-bit instructions, and the function that runs them.

The machine has an accumulator `a` and a `flag`. An instruction has five bits of operation, and eleven that
name its operand `x`, as one of 32 pages and one of 64 floats in it. That takes a third of the flash that a
Cortex-M0+ needs for its own instructions.
"""

from collections.abc import Iterator
from itertools import count, groupby

import numpy as np

from edgethermo_export.backends.native.emit.printer import Printer
from edgethermo_export.backends.native.emit.text import indent
from edgethermo_export.backends.native.ir.code import Define, Instruction, Loop, Place, Store
from edgethermo_export.backends.native.ir.expressions import ONE, ZERO, Expression
from edgethermo_export.backends.native.ir.loops import Buffer
from edgethermo_export.backends.native.unsupported import Unsupported

PAGES, PAGE, OPERAND_BITS = 32, 64, 11
SLOTS = Buffer("slots", 0, temporary=False)

# For `a` on the left of an operation, and on its right.
SWAPPED = {
    **{name: (f"a = et_{name}(a, x)",) * 2 for name in ("add", "multiply", "max", "min")},
    **{
        name: (f"a = et_{name}(a, x)", f"a = et_{name}(x, a)")
        for name in ("subtract", "divide", "pow", "elu")
    },
    **{name: (f"flag = et_{name}(a, x)", f"flag = et_{name}(x, a)") for name in ("less", "less_equal")},
    "equal": ("flag = et_equal(a, x)",) * 2,
}
SYNONYMS = {"at_least": "max", "at_most": "min", "count": "add"}
STORE, STORE_FLAG, NEGATE_FLAG, END = "*at = a", "*at = flag ? 1.0f : 0.0f", "flag = !flag", "return"
SKIP, SKIP_IF, SKIP_UNLESS = "code += n", "code += flag ? n : 0u", "code += flag ? 0u : n"

RUN = """\
/* Runs the step's arithmetic, which is stored as instructions to save flash. */
ET_ONCE void run(const uint16_t *code, const float *const *pages)
{{
    float a = 0.0f;
    int flag = 0;
    for (;;) {{
        const unsigned word = *code++, operation = word >> 11, n = word & 2047u;
        if (operation < 4u) {{
            switch (operation == 3u ? 3u + n : operation) {{
{}
            }}
        }} else {{
            float *const at = (float *)(uintptr_t)(pages[n >> 6] + (n & 63u));
            const float x = *at;
            switch (operation) {{
{}
            }}
        }}
    }}
}}"""


class Assembler:
    """Prints code like the printer that it is given, to which it leaves the loops and the calls."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._alone = {action: number for number, action in enumerate([SKIP, SKIP_IF, SKIP_UNLESS, END])}
        self._with_operand = {"a = x": 4, STORE: 5}
        self._homes: dict[Expression, Place] = {}
        self._negated: set[Expression] = set()
        """The truth values whose homes hold their opposites."""
        self._taken: set[int] = set()
        self._slots, self._runs = 1, count()
        self._words: list[int] = []
        self._pages: dict[tuple[str, int], int] = {}
        self._a: Expression | None = None
        self._flag: tuple[Expression, bool] | None = None
        """A truth value, and whether the flag is its opposite."""

    def definition(self) -> str:
        def cases(actions: dict[str, int]) -> str:
            lines = (f"case {n}: {action};{' break;' * (action != END)}" for action, n in actions.items())
            return "\n".join(" " * 12 + line for line in [*lines, "default: break;"])

        return RUN.format(cases(self._alone), cases(self._with_operand))

    def lines(self, code: list[Instruction]) -> list[str]:
        last_uses, lines = _last_uses(code), []
        for straight, group in groupby(range(len(code)), lambda i: isinstance(code[i], Store | Define)):
            for number in group:
                instruction = code[number]
                if isinstance(instruction, Define):
                    self._define(instruction.value, code[number + 1])
                elif isinstance(instruction, Store):
                    self._store(instruction)
                else:
                    lines.append(self._printer.instruction(instruction))
                self._taken -= {
                    self._homes[v].first for v in last_uses.get(number, ()) if self._homes[v].buffer is SLOTS
                }
                if len(self._pages) > PAGES * 3 // 4:
                    lines += self._finish()
            lines += self._finish() if straight else []
        return [f"float slots[{self._slots}] = {{0}};", *lines]

    def _finish(self) -> list[str]:
        """The lines that run what has been assembled."""
        if not self._words:
            return []
        self._emit(END)
        words = np.array(self._words, np.uint16)
        table = self._printer.name(Buffer(f"code_{next(self._runs)}", len(words), False, values=words))
        pages = ", ".join(f"&{array}[{start}]" for array, start in self._pages)
        self._words, self._pages, self._a, self._flag = [], {}, None, None
        return ["{", indent(f"const float *const pages[] = {{{pages}}};\nrun({table}, pages);"), "}"]

    def _define(self, value: Expression, following: Instruction) -> None:
        """A value that goes into the state or the outputs at once needs no slot."""
        if value.truth:
            if self._test(value):
                self._negated.add(value)
        else:
            self._load(value)
        lasting = (
            isinstance(following, Store) and following.value is value and not following.place.buffer.temporary
        )
        self._homes[value] = home = (
            following.place if isinstance(following, Store) and lasting else self._slot()
        )
        self._emit(STORE_FLAG if value.truth else STORE, home)
        text = "{}[{}]".format(*self._printer.page(home, 1))
        if value.truth:
            text = f"(et_bits({text}) {'==' if value in self._negated else '!='} 0u)"
        self._printer.variables[value] = f"(int){text}" if value.operation == "count" else text

    def _store(self, store: Store) -> None:
        if self._homes.get(store.value) != store.place:
            self._load(store.value)
            self._emit(STORE, store.place)

    def _slot(self) -> Place:
        number = next(n for n in count() if n not in self._taken)
        self._taken.add(number)
        self._slots = max(self._slots, number + 1)
        return Place.at(SLOTS, number)

    def _operand(self, value: Expression) -> Place | Expression | None:
        """Where a value can be read as a number, unless it has yet to be computed."""
        if value in self._homes:
            return None if value in self._negated else self._homes[value]
        if (same := _same_number(value)) is not None:
            return self._operand(same)
        return value.detail if value.operation == "load" else None if value.operands or value.truth else value

    def _load(self, value: Expression) -> None:
        if value is self._a:
            return
        operands = value.operands
        if (operand := self._operand(value)) is not None:
            self._emit("a = x", operand)
        elif (same := _same_number(value)) is not None:
            self._load(same)
        elif value.truth:
            self._emit("a = flag ? 0.0f : 1.0f" if self._test(value) else "a = flag ? 1.0f : 0.0f")
        elif value.operation == "select":
            self._select(*operands)
        elif len(operands) == 2:
            self._binary(value)
        else:
            self._load(operands[0])
            self._emit("a = -a" if value.operation == "negate" else f"a = et_{value.operation}(a)")
        self._a = value

    def _binary(self, value: Expression) -> None:
        (left, right), actions = value.operands, SWAPPED[SYNONYMS.get(value.operation, value.operation)]
        on_left, on_right = self._operand(left), self._operand(right)
        if on_left is not None and (on_right is None or right is self._a):
            self._load(right)
            self._emit(actions[1], on_left)
        elif on_right is not None:
            self._load(left)
            self._emit(actions[0], on_right)
        else:
            self._load(left)
            self._emit(STORE, kept := self._slot())
            self._load(right)
            self._emit(actions[1], kept)
            self._taken.remove(kept.first)

    def _select(self, condition: Expression, then: Expression, otherwise: Expression) -> None:
        fills = condition.operation == "is_nan" and condition.operands[0] is otherwise
        if fills and (substitute := self._operand(then)) is not None:
            self._load(otherwise)
            self._emit("a = et_is_nan(a) ? x : a", substitute)
            return
        first, second = self._operand(then), self._operand(otherwise)
        # Computing a side that is not taken is shorter than a jump over it, if the test leaves `a` alone.
        cheap = condition in self._homes or (first is not None and second is not None)
        if cheap and first is not None and (second is None or then is not self._a):
            self._choose(condition, otherwise, first, when=True)
        elif cheap and second is not None:
            self._choose(condition, then, second, when=False)
        else:
            if self._test(condition):
                then, otherwise = otherwise, then
            before = self._a, self._flag
            to_otherwise = self._jump(SKIP_UNLESS)
            self._load(then)
            to_end, flag = self._jump(SKIP), self._flag
            self._land(to_otherwise)
            self._a, self._flag = before
            self._load(otherwise)
            self._land(to_end)
            self._flag = flag if flag == self._flag else None

    def _choose(
        self, condition: Expression, value: Expression, other: Place | Expression, when: bool
    ) -> None:
        """Loads the value, and replaces it by the other when the condition is so."""
        if self._operand(value) is None:
            self._load(value)
        negated = self._test(condition)
        self._load(value)
        self._emit("a = flag ? x : a" if when != negated else "a = flag ? a : x", other)

    def _test(self, value: Expression) -> bool:
        """Sets the flag, and says whether to the opposite of the value."""
        if self._flag and self._flag[0] is value:
            return self._flag[1]
        negated, operation = False, value.operation
        if value in self._homes:
            self._emit("flag = et_bits(x) != 0u", self._homes[value])
            negated = value in self._negated
        elif operation == "not":
            negated = not self._test(value.operands[0])
        elif operation in ("and", "or"):
            negated = self._test(value.operands[0])
            a, to_end = self._a, self._jump(SKIP_IF if negated == (operation == "and") else SKIP_UNLESS)
            if self._test(value.operands[1]) != negated:
                self._emit(NEGATE_FLAG)
            self._land(to_end)
            self._a = a if a is self._a else None
        elif operation == "is_nan" and (operand := self._operand(value.operands[0])) is not None:
            self._emit("flag = et_is_nan(x)", operand)
        elif operation == "is_nan":
            self._load(value.operands[0])
            self._emit("flag = et_is_nan(a)")
        elif operation == "one_of":
            self._load(value.operands[0])
            for number, choice in enumerate(value.detail):
                self._emit(f"flag {'|' * bool(number)}= et_equal(a, x)", choice)
        else:
            self._binary(value)
        self._flag = value, negated
        return negated

    def _jump(self, action: str) -> int:
        self._words.append(self._alone[action] << OPERAND_BITS)
        return len(self._words)

    def _land(self, start: int) -> None:
        self._words[start - 1] |= _within(len(self._words) - start, 1 << OPERAND_BITS)

    def _emit(self, action: str, operand: Place | Expression | None = None) -> None:
        if operand is None:
            self._words.append((3 << OPERAND_BITS) + self._alone.setdefault(action, len(self._alone)) - 3)
            return
        array, start, offset = self._printer.page(operand, PAGE)
        page = _within(self._pages.setdefault((array, start), len(self._pages)), PAGES)
        operation = self._with_operand.setdefault(action, 4 + len(self._with_operand))
        self._words.append(operation << OPERAND_BITS | page * PAGE + offset)


def _within(number: int, limit: int) -> int:
    if number >= limit:
        raise Unsupported("so long a formula in its smallest form")
    return number


def _same_number(value: Expression) -> Expression | None:
    """The machine holds a truth value as 0 or 1, and a count as a float."""
    converts = value.operation == "select" and value.operands[1] is ONE and value.operands[2] is ZERO
    return value.operands[0] if converts or value.operation == "number" else None


def _last_uses(code: list[Instruction]) -> dict[int, list[Expression]]:
    """For each instruction, the variables that no later one reads."""
    last: dict[Expression, int] = {}

    def variables(value: Expression) -> Iterator[Expression]:
        if value in last:
            yield value
        else:
            for operand in value.operands:
                yield from variables(operand)

    for number, instruction in enumerate(code):
        for each in instruction.body if isinstance(instruction, Loop) else [instruction]:
            if isinstance(each, Store | Define):
                last |= dict.fromkeys(list(variables(each.value)), number)
        if isinstance(instruction, Define):
            last[instruction.value] = number
    uses: dict[int, list[Expression]] = {}
    for value, number in last.items():
        uses.setdefault(number, []).append(value)
    return uses
