from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    kind: Annotated[str, typer.Argument(help="transformer, switchgear, relay, valve or motor.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A CSV file, or a folder for the relay.", show_default="simulated-KIND"
        ),
    ] = None,
    days: Annotated[
        float | None,
        typer.Option(help="The length of the history.", show_default="365; valve 182; motor 1.25"),
    ] = None,
    period: Annotated[
        str | None, typer.Option(help="The time between rows.", show_default="1h; valve 10min; motor 1s")
    ] = None,
    fault_from_day: Annotated[
        float | None, typer.Option(help="From this day on, the temperature rise is 25 % higher.")
    ] = None,
    stress: Annotated[
        str | None,
        typer.Option(help="For the valve's last 15 % of rows: high-load, low-temperature or disturbances."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same rows.")] = 0,
) -> Answer:
    """Write simulated data for an asset, and show the command that trains on it."""
    from edgethermo.simulation import simulate

    made = simulate(
        kind, output, days=days, period=period, seed=seed, fault_from_day=fault_from_day, stress=stress
    )
    files = [{"path": path, "rows": len(table)} for path, table in made.tables.items()]
    wrote = "".join(f"Wrote {file['rows']:,} simulated rows to {file['path']}.\n" for file in files)
    return Answer(f"{wrote}\nTry next:\n  {made.next_command}", {"files": files, "next": made.next_command})
