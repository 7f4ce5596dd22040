"""Reads what the build and the checks need to know from ELF files."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from elftools.common.construct_utils import ULEB128
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Symbol, SymbolTableSection
from intelhex import IntelHex

# Clang's frame sizes leave out the return address and the padding that aligns a frame to a cache line.
_FRAME_MARGIN = 8 + 64
# A microcontroller's frames hold their return address, and nothing in them is aligned beyond the stack's own
# 8 or 16 bytes. `verify` measures the stack there, and fails if it passes the bound.
_SMALL_FRAME_MARGIN = 8
# On x86-64 the deepest function may use this much below the stack pointer.
_RED_ZONE = 128


class Sizes(NamedTuple):
    stored: int
    """Bytes of code and constants."""
    writable: int
    """Bytes of variables, and of the stack where the file reserves one."""


def sizes(elf: bytes) -> Sizes:
    loaded = [s for s in ELFFile(io.BytesIO(elf)).iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    padded = [(section, section["sh_size"] + section["sh_addralign"]) for section in loaded]
    return Sizes(
        sum(size for section, size in padded if section["sh_type"] != "SHT_NOBITS"),
        sum(size for section, size in padded if section["sh_flags"] & SH_FLAGS.SHF_WRITE),
    )


def section_span(elf: bytes, name: str) -> range:
    """The addresses of a section."""
    section = next(s for s in ELFFile(io.BytesIO(elf)).iter_sections() if s.name == name)
    return range(section["sh_addr"], section["sh_addr"] + section["sh_size"])


def flash_image(elf: bytes) -> bytes:
    """What a programmer writes to flash, from the start of a self-test image on."""
    return bytes(next(s for s in ELFFile(io.BytesIO(elf)).iter_sections() if s.name == ".text").data())


def intel_hex(elf: bytes) -> bytes:
    """The same image as Intel HEX, with its address."""
    image, text = IntelHex(), io.StringIO()
    image.frombytes(flash_image(elf), offset=section_span(elf, ".text").start)
    image.start_addr = {"EIP": ELFFile(io.BytesIO(elf))["e_entry"]}
    image.write_hex_file(text)
    return text.getvalue().encode()


class LoadedLibrary(NamedTuple):
    """A shared library as a loader would lay it out. Addresses count from its start."""

    image: bytes
    pointers: dict[int, int]
    """The places that must hold the start's address, plus this much."""
    functions: dict[str, int]


def load_library(elf: bytes) -> LoadedLibrary:
    """For a library that imports nothing, so that every relocation is relative to its start."""
    file, image = ELFFile(io.BytesIO(elf)), b""
    for segment in file.iter_segments("PT_LOAD"):
        image = image.ljust(segment["p_vaddr"], b"\0") + segment.data().ljust(segment["p_memsz"], b"\0")
    pointers = {}
    for table in _relocation_tables(file):
        for relocation in table.iter_relocations():
            at = relocation["r_offset"]
            in_place = int.from_bytes(image[at : at + file.elfclass // 8], "little")
            pointers[at] = relocation["r_addend"] if relocation.is_RELA() else in_place
    functions = {s.name: s["st_value"] for s in _symbols(file) if s["st_info"]["type"] == "STT_FUNC"}
    return LoadedLibrary(image, pointers, functions)


def stack_bound(objects: Sequence[bytes], functions: Sequence[str], bare_metal: bool = False) -> int:
    """The most stack that these functions can use: the frames along their deepest chain of calls.

    Each function of the object files has a section of its own, so relocations give the call graph. It holds
    for code without recursion and without calls through pointers, which is all that the generator writes.
    """
    Place = tuple[int, int]
    frames: dict[Place, int] = {}
    calls: defaultdict[Place, list[Place | str]] = defaultdict(list)
    exported: dict[str, Place] = {}
    for number, code in enumerate(objects):
        file = ELFFile(io.BytesIO(code))
        symbols = _symbols(file)
        for symbol in symbols:
            if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol["st_shndx"] != "SHN_UNDEF":
                exported[symbol.name] = number, symbol["st_shndx"]
        frames |= {(number, section): size for section, size in _frames(file).items()}
        for table in _relocation_tables(file):
            for index in {relocation["r_info_sym"] for relocation in table.iter_relocations()} - {0}:
                home = symbols[index]["st_shndx"]
                if home != table["sh_info"]:
                    calls[number, table["sh_info"]].append(
                        symbols[index].name if home == "SHN_UNDEF" else (number, home)
                    )
        for symbol in symbols:
            if symbol["st_info"]["type"] == "STT_FUNC" and (number, symbol["st_shndx"]) not in frames:
                raise ValueError(f"The stack that {symbol.name} uses is not known when it is compiled.")

    margin, red_zone = (_SMALL_FRAME_MARGIN, 0) if bare_metal else (_FRAME_MARGIN, _RED_ZONE)

    @cache
    def depth(callee: Place | str) -> int:
        place = exported[callee] if isinstance(callee, str) else callee
        if place not in frames:
            return 0
        return frames[place] + margin + max(map(depth, calls[place]), default=0)

    return max(map(depth, functions)) + red_zone


def total_frames(code: bytes) -> int:
    """The stack that an object file's functions take if each calls the next."""
    return sum(_frames(ELFFile(io.BytesIO(code))).values())


def _frames(file: ELFFile) -> dict[int, int]:
    """Each function's frame, by the number of its section."""
    return {
        section["sh_link"]: ULEB128("size").parse(section.data()[file.elfclass // 8 :])
        for section in file.iter_sections()
        if section.name == ".stack_sizes"
    }


def _symbols(file: ELFFile) -> list[Symbol]:
    tables = (section for section in file.iter_sections() if isinstance(section, SymbolTableSection))
    return list(next(tables).iter_symbols())


def _relocation_tables(file: ELFFile) -> Iterator[RelocationSection]:
    return (section for section in file.iter_sections() if isinstance(section, RelocationSection))
