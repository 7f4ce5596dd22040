"""The part of the hand-written kernels that one model uses on one target."""

import ast
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from edgethermo_export.backends.native.options import Options

KERNELS = files("edgethermo_export.backends.native") / "kernels"
HEADERS = ("compiler", "soft", "math", "vector", "packs", "nets", "integers", "tops", "trees", "block")
# Portable code asks the compiler for nothing else.
ALWAYS_ASKED = ("__FAST_MATH__", "__FINITE_MATH_ONLY__")
NO_FPU = "defined(__SOFTFP__) || defined(EDGETHERMO_SOFT_FLOAT)"

_NAME = re.compile(r"\b(?:et|ET)_\w+")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_CONDITIONAL = re.compile(r"#(ifdef|ifndef|if|elif|else|endif)\b(.*)", re.DOTALL)
_DEFINED = re.compile(
    r"#define (\w+)|^(?:ET_[A-Z]+ |typedef (?!struct|union|enum)).*?(et_\w+)(?:\(|;| __)"
    r"|} (et_\w+);$|^static const \w+ (et_\w+)"
)
_EMPTY = re.compile(r"^#if.*\n(?:\n|#el.*\n)*#endif\n|^#el.*\n+(?=#endif)", re.MULTILINE)
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.LtE: operator.le,
}


class _Definition(NamedTuple):
    text: str
    defines: set[str]
    """Empty for a directive, which is always kept."""
    uses: set[str]


def kernels_for(code: str, options: Options) -> str:
    """The definitions that this code needs, in order."""
    text = "".join(_needed(code, options))
    if options.portable and not options.soft_float:
        # Only the compiler knows whether there is an FPU.
        soft, hard = _needed(code, replace(options, soft_float=True)), _needed(code, options)
        text = ""
        for kind, a, b, c, d in SequenceMatcher(None, soft, hard, autojunk=False).get_opcodes():
            without, with_fpu = "".join(soft[a:b]), "".join(hard[c:d])
            text += with_fpu if kind == "equal" else f"#if {NO_FPU}\n{without}#else\n{with_fpu}#endif\n"
    while _EMPTY.search(text):
        text = _EMPTY.sub("", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _needed(code: str, options: Options) -> list[str]:
    definitions = _definitions(options.portable, **options.macros)
    wanted, known = set(_NAME.findall(code)), -1
    while known != len(wanted):
        known = len(wanted)
        kept = [each for each in definitions if not each.defines or each.defines & wanted]
        wanted.update(*(each.uses for each in kept))
    return [each.text for each in kept]


@cache
def _definitions(portable: bool, **macros: int) -> list[_Definition]:
    # Each header starts with a comment about itself.
    text = "".join(
        (KERNELS / f"edgethermo_{name}.h").read_text("utf-8").partition("*/\n")[2] for name in HEADERS
    )
    text = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + text
    absent = set(re.findall(r"\b__\w+", text)).difference(ALWAYS_ASKED) if portable else set()
    definitions, pending = [], ""
    for line in _settled(re.findall(r"(?:.*\\\n)*.*\n", text), dict.fromkeys(absent, 0)):
        pending += line
        code = _COMMENT.sub("", pending).strip()
        whole = "/*" not in code and code.count("{") == code.count("}")
        if not pending.strip() or (whole and (code.startswith("#") or code.endswith((";", "}")))):
            defines = {"".join(groups) for groups in _DEFINED.findall(code)}
            if re.match("(typedef )?enum", code):
                defines.update(_NAME.findall(code))
            definitions.append(_Definition(pending, defines, set(_NAME.findall(code))))
            pending = ""
    return definitions


def _settled(lines: list[str], known: dict[str, int]) -> Iterator[str]:
    """The lines without the branches that the known macros rule out. It learns more from what it keeps."""
    # For each open conditional: whether this branch is kept, one was certain, and any directive was kept.
    stack: list[tuple[bool, bool, bool]] = []
    for line in lines:
        if not (directive := _CONDITIONAL.match(line)):
            if all(kept for kept, _, _ in stack):
                yield line
                number = re.match(r"#define (\w+)(?:\(\w+\))? (\d+)$", line)
                if number and not any(shown for _, _, shown in stack):
                    known[number[1]] = int(number[2])
            continue
        kind, condition = directive.groups()
        _, decided, shown = (False, False, False) if kind.startswith("if") else stack.pop()
        visible = all(kept for kept, _, _ in stack)
        if kind == "endif":
            yield from [line] * (visible and shown)
            continue
        holds = (
            False if decided else kind == "else" or _holds(f"{'!' * (kind == 'ifndef')}{condition}", known)
        )
        if visible and holds is None:
            yield line if shown else line.replace("#elif", "#if")
        elif visible and holds and shown:
            yield "#else\n"
        stack.append((holds is not False, decided or bool(holds), shown or holds is None))


def _holds(condition: str, known: Mapping[str, int]) -> bool | None:
    """None if only the compiler can tell. A macro that is known to be 0 counts as not defined."""

    def value(node: Any) -> int | None:
        match node:
            case ast.Constant():
                return int(str(node.value))
            case ast.Name():
                return known.get(node.id)
            case ast.Call():
                return value(node.func)
            case ast.UnaryOp() if (operand := value(node.operand)) is not None:
                return not operand
            case ast.Compare() if (left := value(node.left)) is not None:
                return bool(_COMPARISONS[type(node.ops[0])](left, value(node.comparators[0])))
            case ast.BoolOp():
                parts = [None if part is None else bool(part) for part in map(value, node.values)]
                deciding = isinstance(node.op, ast.Or)
                return deciding if deciding in parts else None if None in parts else not deciding
        return None

    for c, python in {"\\\n": "", "defined": "", "&&": "and", "||": "or", "!": "not "}.items():
        condition = condition.replace(c, python)
    result = value(ast.parse(condition.strip(), mode="eval").body)
    return None if result is None else bool(result)
