from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    model: Annotated[Path, typer.Argument(help="A folder that `train` or `import` wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle to write, such as oil.etb.")],
    target: Annotated[
        str, typer.Option(help="A name from `targets`, or a target file of your own.")
    ] = "host",
    backend: Annotated[str, typer.Option(help="native, onnx or tensorrt.")] = "native",
    sign: Annotated[
        Path | None,
        typer.Option(metavar="KEY", help="An OpenSSH private key. Devices install signed bundles only."),
    ] = None,
    release: Annotated[
        int | None,
        typer.Option(help="A number that rises with each release.", show_default="the time of training"),
    ] = None,
    asset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The asset that it is for. Another's device refuses it."),
    ] = None,
    float16: Annotated[
        bool,
        typer.Option("--float16", help="Round the nets' weights to take half the flash."),
    ] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Run the nets in integers, in a quarter of the flash.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="KELVINS",
            help="Fail if that rounding moves a temperature by more.",
            show_default="0.5 for int8, 0.05 for float16",
        ),
    ] = None,
    sdk: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write C source, a header and a library for firmware."),
    ] = None,
    prefix: Annotated[
        str | None,
        typer.Option(help="Starts the SDK's file names and C names.", show_default="the bundle's name"),
    ] = None,
    parameters: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the numbers as a block, which a sister's firmware can load."
        ),
    ] = None,
) -> Answer:
    """Compile a model for a target, check the machine code against the reference, and write a bundle."""
    from edgethermo_export.exporting import export

    exported = export(
        model,
        output,
        target=target,
        backend=backend,
        sign=sign,
        release=release,
        asset=asset,
        float16=float16,
        int8=int8,
        tolerance=tolerance,
        sdk=sdk,
        prefix=prefix,
        parameters=parameters,
    )
    return Answer(str(exported), exported.to_json(), [f"Warning: {each}" for each in exported.warnings])
