"""Finding the table in a CSV file, as people and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ciq.core.errors import CiqError
from ciq.replay.recording import check_size

_DELIMITERS = ",;\t|"
_PREAMBLE = 50  # Rows that may come before the header.
_PROBE = 1 << 20
_NUMERIC = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width ASCII.
_PLAIN |= dict.fromkeys(map(ord, "\u00a0\u202f\u3000"), ord(" ")) | {0x2212: ord("-")}


@dataclass(frozen=True)
class Sheet:
    """Cells without their surrounding space. Each row is as wide as `header`."""

    delimiter: str
    header: list[str]
    lines: list[int]
    rows: list[list[str]]
    notes: list[str]


def find_table(text: str, cut: bool, is_measured: Callable[[str], bool]) -> Sheet:
    """`is_measured` knows the headings that mark the header. `cut` says that the end is missing."""
    delimiter, start, header = _find_header(text[:_PROBE], is_measured)
    unfinished = not text.endswith(("\n", "\r"))
    found = []
    for line, cells in _rows(text, delimiter):
        if line > start and cells != header:  # Joined files repeat their header.
            found.append((line, cells))
            check_size(len(found), len(header))
    width, notes = _width(header), []
    if found and unfinished and (cut or len(found[-1][1]) < width):
        notes.append(f"line {found.pop()[0]} is unfinished, and is left out")
    for line, cells in found:
        if _width(cells) > width:
            hint = "; numbers with decimal commas need quotes" if delimiter == "," else ""
            raise CiqError(f"line {line} has {_width(cells)} cells under {width} headings{hint}")
    rows = [(cells + [""] * width)[:width] for _, cells in found]
    return Sheet(delimiter, header[:width], [line for line, _ in found], rows, notes)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the number of its line."""
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        for row in reader:
            cells = [(cell if cell.isascii() else cell.translate(_PLAIN)).strip() for cell in row]
            if any(cells) and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise CiqError(f"line {reader.line_num} is not CSV: {error}") from None


def _width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _find_header(text: str, is_measured: Callable[[str], bool]) -> tuple[str, int, list[str]]:
    """The widest early row that names something measured, or failing that, has only words."""
    best, refusal = None, None
    for delimiter in _DELIMITERS:
        try:
            early = list(itertools.islice(_rows(text, delimiter), _PREAMBLE))
        except CiqError as error:
            refusal = error
            continue
        for line, cells in early:
            named = [cell for cell in cells if cell]
            marked = any(map(is_measured, named))
            words = not any(_NUMERIC.fullmatch(cell) for cell in named)
            merit = marked and words, marked, words, len(named), -line
            if len(named) > 1 and (marked or words) and (best is None or merit > best[0]):
                best = merit, delimiter, line, cells
    if best is None:
        raise refusal or CiqError(
            "it is neither JSON nor a table with a row of headings, "
            "separated by commas, semicolons or tabs"
        )
    return best[1:]
