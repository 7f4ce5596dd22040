"""An inspection as the terminal shows it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from edgethermo.data.durations import format_duration
from edgethermo.data.names import few

Document = Mapping[str, Any]
_SHOWN = 5


def display(document: Document) -> RenderableType:
    return Group(*(_data if document["kind"] == "data" else _program)(document))


def plain(text: object, style: str = "") -> Text:
    """Text from a file stays text: neither markup nor a terminal's escape codes."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text)), style)


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> Table:
    """The first `words` columns are text, and the rest figures."""
    columns = [
        Column(heading, overflow="fold") if at < words else Column(heading, justify="right", no_wrap=True)
        for at, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(plain("" if c is None else f"{c:.5g}" if isinstance(c, float) else c) for c in row))
    return table


def _facts(facts: Mapping[str, object]) -> Table:
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in facts.items():
        if value:
            table.add_row(plain(name[0].upper() + name[1:]), plain(value))
    return table


def _data(data: Document) -> Iterator[RenderableType]:
    for source in data["sources"][:_SHOWN]:
        yield plain(source["name"], "bold")
        yield _facts({name: fact for name, fact in source.items() if name != "name"})
        yield ""
    if len(data["sources"]) > _SHOWN:
        yield f"{len(data['sources']) - _SHOWN} more sources are read too.\n"
    if period := data["period_s"]:
        repeated = data["repeated_stamps"]
        yield _facts(
            {
                "time": f"{data['start']} to {data['end']}",
                "zone": data["zone"] or "none stated: local wall clock",
                "period": f"{format_duration(period)}, {data['ticks']:,} ticks",
                "runs": _runs(data["runs"]),
                "gaps": _stretches(data["gaps"], period) or "none",
                "repeats": repeated and f"{repeated:,} stamps repeat; their readings are averaged",
            }
        )
        yield ""
    elif data["runs"]:
        yield from (_facts({"runs": _runs(data["runs"])}), "")
    channels = data["channels"]
    yield grid(
        ["Channel", "Unit", "Readings", "Min", "Mean", "Max", "Missing"],
        [
            (
                name,
                c["unit"],
                f"{c['count']:,}",
                c["min"],
                c["mean"],
                c["max"],
                _share(c["missing_ticks"], data),
            )
            for name, c in channels.items()
        ],
        words=2,
    )
    for finding in ("frozen", "implausible"):
        by_stretches: dict[str, list[str]] = {}
        for name, channel in channels.items():
            if channel[finding]["count"]:
                by_stretches.setdefault(_stretches(channel[finding], period), []).append(name)
        yield from _section(
            finding.capitalize(), [f"{few(names)}: {text}" for text, names in by_stretches.items()]
        )
    yield from _section(
        "Stored on change (a value stands until the next)",
        [f"{name}: for up to {_length(c['stands_s'])}" for name, c in channels.items() if c["change_only"]],
    )
    constant = [name for name, c in channels.items() if c["count"] and c["min"] == c["max"]]
    yield from _section("Constant", [few(constant)] if constant else [])
    yield from _section(
        "Possible copies (keep a copy of the predicted column out of --input)",
        [f"{few(group['channels'])}: {group['reason']}" for group in data["copies"]],
    )
    yield from _section("Left out or assumed", data["warnings"])


def _section(title: str, lines: Sequence[str]) -> Iterator[RenderableType]:
    if lines:
        yield Text(f"\n{title}", "bold")
        items = Table.grid(Column(width=2), Column(overflow="fold"))
        for line in lines[:12]:
            items.add_row("-", plain(line))
        if len(lines) > 12:
            items.add_row("-", f"{len(lines) - 12} more; --json lists them all.")
        yield items


def _runs(runs: Sequence[Document]) -> str:
    if not runs:
        return ""
    ticks = sorted({min(run["ticks"] for run in runs), max(run["ticks"] for run in runs)})
    names = few([run["name"] for run in runs])
    return f"{len(runs):,}, of {' to '.join(map('{:,}'.format, ticks))} ticks: {names}"


def _share(ticks: int | None, data: Document) -> str:
    return f"{max(ticks / data['ticks'], 0.001):.1%}" if ticks else ""


def _stretches(stretches: Document, period_s: float) -> str:
    if not stretches["count"]:
        return ""
    longest = stretches["longest"][0]
    one = f"{_length(longest['ticks'] * period_s)} from {longest['start']}"
    if stretches["count"] == 1:
        return one
    total = _length(stretches["ticks"] * period_s)
    return f"{stretches['count']:,} stretches, {total} in all; the longest {one}"


def _length(seconds: float) -> str:
    size, unit = next(
        ((s, u) for s, u in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * s), (1, "s")
    )
    return f"{round(seconds / size, 1):g} {unit}"


def _traits(channel: Document) -> str:
    stands = channel["standing"] and f"a value stands for up to {_length(channel['standing']['stands_s'])}"
    return ", ".join(filter(None, ["optional" * channel["optional"], stands]))


def _program(document: Document) -> Iterator[RenderableType]:
    provenance, timing = document["provenance"], document["timing"]
    trained = provenance.get("trained_at")
    is_date = isinstance(trained, int) and 0 < trained < 1 << 35
    facts = {
        "kind": document["kind"],
        "family": provenance.get("family"),
        "trained": is_date and f"{datetime.fromtimestamp(trained, UTC):%Y-%m-%d %H:%M} UTC",
        "period": format_duration(timing["period_s"]) if timing else "none: independent operating points",
        "zone": timing and (timing["zone"] or "local wall clock"),
        "warm-up": document["memory"] and f"{document['memory']:,} ticks",
    }
    if document["kind"] == "bundle":
        target, build = document["target"], document["build"]
        facts |= {
            "target": f"{target['name']} ({', '.join([target['architecture'], *target['features']])})",
            "back end": document["backend"],
            "release": str(document["release"]),
            "flash": "flash_bytes" in build and f"{build['flash_bytes']} bytes",
            "RAM": "ram_bytes" in build and f"{build['ram_bytes']} bytes",
            "hashes": f"all {len(document['files'])} members match",
            "export's check": document["check"].get("result"),
            "signature": "present; a device checks it on install" if document["signed"] else "none",
        }
    yield _facts(facts)
    tables = [
        (
            ["Channel", "Unit", ""],
            [(c["name"], c["unit"], _traits(c)) for c in document["channels"]],
        ),
        (["Output", "Unit", "Kind"], [(o["name"], o["unit"], o["kind"]) for o in document["outputs"]]),
        (
            ["Setting", "Default", "Meaning"],
            [(s["name"], s["default"], s["description"]) for s in document["settings"]],
        ),
    ]
    for headings, rows in tables:
        if rows:
            yield ""
            yield grid(headings, rows, words=3)
    if (metrics := document.get("metrics")) and metrics.get("outputs"):
        from edgethermo.report.summary import summarise

        yield ""
        yield summarise(metrics)
