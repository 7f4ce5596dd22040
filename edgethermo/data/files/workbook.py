"""The cells of a workbook's sheet, as text, so that they are read like those of a CSV file."""

import zipfile
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from edgethermo.data import limits
from edgethermo.data.names import fold
from edgethermo.data.table import Cells
from edgethermo_runtime.errors import BadInput, unknown


def read_sheets(path: Path, sheet: str | None) -> dict[str, list[Cells]]:
    """The named sheet, or else every visible one: a text column per column, and a row per row."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.require_bytes_fit(str(path), size, limits.WORKBOOK_BYTES)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            found = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            if sheet is None:
                names = [entry.name for entry in found if entry.visible == SheetVisibleEnum.Visible]
            elif not (names := [entry.name for entry in found if fold(entry.name) == fold(sheet)]):
                raise unknown(f"sheet in {path} named", sheet, [entry.name for entry in found])
            sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            for cells in sheets.values():
                limits.require_table_fits(str(path), cells.total_height + 1, cells.total_width + 1)
            return {name: _columns(cells.to_python(skip_empty_area=False)) for name, cells in sheets.items()}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"{path} is not a workbook that can be read ({error}). Save it again.") from None


def _columns(rows: list[list[Cells]]) -> list[Cells]:
    return [pa.array(map(_text, cells), pa.string()) for cells in zip(*rows, strict=True)]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        if cell.is_integer():
            return f"{cell:.0f}"
        # With an exponent, the point cannot be taken for a thousands mark beside text such as 1,5.
        return repr(cell) if "e" in repr(cell) else f"{cell!r}e0"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
