"""Builds the static program, which runs a model on a Linux machine that has no Python."""

from bisect import bisect_left
from datetime import UTC, datetime, timezone, tzinfo

from edgethermo_export.backends.native import c_string
from edgethermo_export.build import toolchain
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.selftest import full_selftest
from edgethermo_export.build.targets import Target
from edgethermo_runtime.interface import Interface, Timing
from edgethermo_runtime.stepping import clock
from edgethermo_runtime.stepping.piping import CLOCK_CHANGE_S, MAX_MISSED_ROWS
from edgethermo_runtime.stepping.rows import RowFormat, text_cell, words_of
from edgethermo_runtime.stepping.samples import TIME_NAMES, headings

# A named zone's rules are compiled in for these years, and the program refuses times outside them.
ZONE_YEARS = 1970, 2099
_DAY_S = 86400


def static_program(code: bytes, header: str, golden: PackedTrace, target: Target) -> bytes:
    return toolchain.executable(
        [toolchain.compile_object(program_sources(header, golden), target), code], target
    )


def program_sources(header: str, golden: PackedTrace) -> dict[str, str]:
    files = toolchain.sources("program.c", "calendar.h", "csv.h", "decimal.h", "linux.h")
    return files | {
        "selftest.c": full_selftest(golden),
        "model.h": header,
        "tables.h": _tables(golden.interface),
    }


def _tables(interface: Interface) -> str:
    def braced(*fields: object) -> str:
        return "{" + ", ".join(map(str, fields)) + "}"

    channels = []
    for (name, _, optional, *_), (stem, endings, missed, foreign) in zip(
        interface.channels, headings(interface), strict=True
    ):
        names = name, stem, *("".join(f"{each}\n" for each in own) for own in (endings, foreign)), missed
        channels.append(braced(*map(c_string, names), int(optional)))
    defaults = [braced(c_string(setting.name), float(setting.default)) for setting in interface.settings]
    texts = [
        [c_string(text_cell(word)) for word in words_of(output).values()] for output in interface.outputs
    ]
    words = [braced(len(own), f"(const char *const[]){braced(*own)}" if own else 0) for own in texts]
    return f"""\
#include <stddef.h>
#define HELP {c_string(_help(interface))}
#define HEADER {c_string(RowFormat(interface).header())}
#define HAS_TIME {int(interface.timing is not None)}
#define MEMORY_TICKS {max(interface.memory, 1)}
#define MAX_MISSED_ROWS {MAX_MISSED_ROWS}
#define CLOCK_CHANGE_S {CLOCK_CHANGE_S}
{_calendar(interface.timing or Timing(1))}
static const struct {{ int count; const char *const *cells; }} output_words[] = {braced(*words)};
static const char *const time_names[] = {braced(*map(c_string, TIME_NAMES))};
typedef struct {{ const char *name, *stem, *endings, *foreign, *missed; int optional; }} heading;
static const heading channels[] = {braced(*channels, "{0}")};
static const struct {{ const char *name; float value; }} defaults[] = {braced(*defaults, "{0}")};
"""


def _calendar(timing: Timing) -> str:
    grid = clock.Clock(timing)
    zone = grid.zone or UTC
    if isinstance(zone, timezone):
        years, first, last = (2, 9998), clock.FIRST_TIME, clock.LAST_TIME
        offsets = {0: _offset(zone, 0)}
    else:
        years = ZONE_YEARS
        first, last = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (years[0], years[1] + 1))
        offsets = _changes(zone, first, last)
    fraction = clock.Clock(timing._replace(zone=None)).stamp(0).partition(".")[2]
    entries = ", ".join(f"{{{time}, {offset}}}" for time, offset in offsets.items())
    return f"""\
#define PERIOD_S {float(timing.period_s)!r}
#define PHASE_S {float(timing.phase_s)!r}
#define SLACK_S {clock.SLACK_S!r}
#define HAS_ZONE {int(grid.zone is not None)}
#define FRACTION_DIGITS {len(fraction)}
#define YEARS "{years[0]} to {years[1]}"
#define FIRST_TIME {float(first)!r}
#define LAST_TIME {float(last)!r}
static const struct {{ double from; int seconds; }} offsets[] = {{{entries}}};"""


def _changes(zone: tzinfo, first: int, last: int) -> dict[int, int]:
    """Each time at which the zone's offset changes, with the new offset."""
    current = _offset(zone, first)
    changes = {first: current}
    for start in range(first, last, _DAY_S):
        if (coming := _offset(zone, start + _DAY_S)) != current:
            day = range(start, start + _DAY_S + 1)
            changes[start + bisect_left(day, True, key=lambda time: _offset(zone, time) == coming)] = coming
            current = coming
    return changes


def _offset(zone: tzinfo, time: int) -> int:
    offset = datetime.fromtimestamp(time, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _help(interface: Interface) -> str:
    timing = interface.timing
    columns = [f"time (every {timing.period_s:g} s, {timing.zone or 'local wall clock'})"] if timing else []
    columns += [
        c.name + (f" [{c.unit}]" if c.unit else "") + " (optional)" * c.optional for c in interface.channels
    ]
    settings = [f"{s.name} = {s.default:g}  {s.description}" for s in interface.settings]
    options = [
        "--set NAME=VALUE  Changes a setting. May be repeated.",
        "--raw             Reads and writes rows of float32, as the C API does, in place of CSV.",
        "--self-test       Replays the golden trace, and exits with 1 if it fails.",
    ]
    sections = {"Options": options, "Columns": columns, "Settings": settings}
    return "Reads samples as CSV on standard input, and writes the model's outputs as CSV.\n" + "".join(
        f"\n{title}:\n" + "".join(f"  {entry}\n" for entry in entries)
        for title, entries in sections.items()
        if entries
    )
