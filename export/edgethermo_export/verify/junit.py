"""The outcome of a check, and the JUnit file that tells a pipeline about it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from edgethermo_export.atomic import atomic_file


class Check(NamedTuple):
    name: str
    result: Literal["passed", "failed", "not run"]
    detail: str
    optional: bool = False
    """Whether the whole can pass when this is not run, because only the device can run it."""

    @property
    def acceptable(self) -> bool:
        return self.result == "passed" or (self.result == "not run" and self.optional)

    def __str__(self) -> str:
        return f"{self.name}: {self.result}: {self.detail}."


def write_junit(path: Path, suite: str, checks: Sequence[Check]) -> None:
    """A check that had to run and could not is an error, so that no pipeline shows it green."""
    cases = []
    for check in checks:
        case = ElementTree.Element("testcase", classname=_xml_text(suite), name=check.name)
        if check.result == "passed":
            ElementTree.SubElement(case, "system-out").text = _xml_text(check.detail)
        else:
            tag = "failure" if check.result == "failed" else "skipped" if check.optional else "error"
            ElementTree.SubElement(case, tag, message=_xml_text(f"{check.result}: {check.detail}"))
        cases.append(case)
    totals = {
        total: str(sum(case[0].tag == tag for case in cases))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    root = ElementTree.Element("testsuites")
    ElementTree.SubElement(root, "testsuite", totals, name=_xml_text(suite), tests=str(len(cases))).extend(
        cases
    )
    ElementTree.indent(root)
    with atomic_file(path) as draft:
        draft.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _xml_text(text: str) -> str:
    """XML has no way to write most control characters."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
