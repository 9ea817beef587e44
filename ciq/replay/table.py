"""CSV files: which column is what, and what its cells mean."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from ciq.core.errors import CiqError
from ciq.core.objective import UNITS
from ciq.core.space import DEFAULT
from ciq.core.trial import COLUMNS
from ciq.replay.recording import (
    QUANTITIES,
    Recording,
    Renaming,
    Row,
    fold,
    scale,
    split_unit,
    status_of,
)
from ciq.replay.sheet import Sheet, find_table

_POINT = re.compile(r"[-+]?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_WHOLE = re.compile(r"[-+]?\d{1,300}")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,. ']\d{3})+([.,]\d+)?")
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NUM!|NAME\?|N/A|#+)")
_REMARKS = ("remark", "remarks", "comment", "comments", "note", "notes")
_ABSENT = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "infinity"}
_FAILURE = re.compile(r"fail|error|timeout|crash|invalid", re.IGNORECASE)
_WORDS = {"true": True, "false": False, DEFAULT: DEFAULT}
_STATISTICS = ("low", "high", "ratio", "min", "max", "mean", "median", "std", "stdev", "sd")
_ENOUGH_TO_JUDGE = 8


def read(text: str, cut: bool, rename: Renaming, wanted: Collection[str]) -> Recording:
    """`wanted` are the objectives that the user names."""
    own = {fold(name): name for name in wanted}

    def quantity(heading: str) -> tuple[str, str] | None:
        """The name and the unit, if this is the heading of something measured."""
        stem, unit = split_unit(heading)
        if fold(heading) in own:
            return own[fold(heading)], ""
        if fold(stem) in own or fold(stem) in QUANTITIES:
            is_shape = unit and heading == f"{stem}[{unit}]" and not _is_unit(stem, unit)
            return (heading, "") if is_shape else (own.get(fold(stem), fold(stem)), unit)
        stem, _, last = fold(stem).rpartition("_")
        if last in _STATISTICS and (stem in own or stem in QUANTITIES):
            return heading, ""
        return None

    sheet = find_table(text, cut, lambda heading: bool(quantity(rename(heading) or "")))
    rename.met.clear()
    measured: dict[int, tuple[str, str]] = {}
    bookkeeping: dict[int, str] = {}
    parameters: dict[int, str] = {}
    notes = sheet.notes
    for at, heading in enumerate(sheet.header):
        name = rename(heading) if heading else None
        if name is None or name.startswith("Unnamed: "):  # The index of a pandas table.
            continue
        if found := quantity(name):
            measured[at] = found
        elif fold(name) in (*COLUMNS, "acf", "confirmed"):
            bookkeeping[at] = fold(name)
        elif fold(name) in _REMARKS:
            notes.append(f"column {name!r} is taken for remarks, and is left out")
        else:
            parameters[at] = name
    names = [*(name for name, _ in measured.values()), *bookkeeping.values(), *parameters.values()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise CiqError(f"two of its columns are both {twice[0]!r}")

    measured |= _take_units(sheet, measured)
    while _ends_in_a_remark(sheet, parameters):
        sheet.rows.pop()
        notes.append(f"line {sheet.lines.pop()} is a remark or a total, and is left out")
    comma = _has_decimal_commas(sheet, measured, parameters)
    columns = {at: _settings([row[at] for row in sheet.rows], comma) for at in parameters}
    for at, name in parameters.items():
        if broken := next(filter(_SHEET_ERROR.fullmatch, (r[at] for r in sheet.rows)), None):
            line = sheet.lines[columns[at].index(broken)]
            raise CiqError(f"line {line}: {name} is {broken!r}, which is a spreadsheet's error")
    for at in _not_parameters(columns):
        notes.append(f"column {parameters[at]!r} is not taken for a parameter: it never repeats")
        if all(type(value) is float or value is None for value in columns[at]):
            measured[at] = parameters[at], ""
        del columns[at], parameters[at]

    factors = {at: scale(name, unit) for at, (name, unit) in measured.items()}
    places = {name: at for at, name in bookkeeping.items()}
    rows = []
    for index, (line, cells) in enumerate(zip(sheet.lines, sheet.rows, strict=True)):
        settings = tuple(column[index] for column in columns.values())
        row = Row(settings, *status_of(cells[places["status"]] if "status" in places else ""), {})
        if row.status != "ok" and "reason" in places:
            row.reason = cells[places["reason"]] or row.reason
        for at, (name, _) in measured.items():
            _take(row, name, cells[at], comma, factors[at], line)
        rows.append(row)
    return Recording(list(parameters.values()), rows, notes)


def _take_units(sheet: Sheet, measured: dict[int, tuple[str, str]]) -> dict[int, tuple[str, str]]:
    """Remove a row of units or dashes from under the headings. Returns the columns that it sets."""
    if not sheet.rows:
        return {}
    cells = [cell.strip("()[]-: ") for cell in sheet.rows[0]]
    stated = {at: (name, cells[at]) for at, (name, _) in measured.items() if cells[at]}
    known = any(name in UNITS and _is_unit(name, unit) for name, unit in stated.values())
    if (any(cells) and not known) or any(_NUMBER.fullmatch(c.replace(",", ".")) for c in cells):
        return {}
    for at, (name, unit) in stated.items():
        if measured[at][1] and scale(*measured[at]) != scale(name, unit):
            raise CiqError(f"{name} is in {measured[at][1]}, but line {sheet.lines[0]} says {unit}")
    del sheet.rows[0], sheet.lines[0]
    return stated


def _ends_in_a_remark(sheet: Sheet, parameters: Collection[int]) -> bool:
    """Whether the last row starts with words of its own, and sets no other parameter."""
    if len(sheet.rows) < 2:
        return False
    label, *rest = sheet.rows[-1]
    others = [sheet.rows[-1][at] for at in parameters if at] or rest
    if not label or _NUMBER.fullmatch(label.replace(",", ".")) or any(others):
        return False
    return all(row[0] != label for row in sheet.rows[:-1])


def _is_unit(name: str, unit: str) -> bool:
    try:
        return scale(fold(name), unit) > 0
    except CiqError:
        return False


def _take(row: Row, name: str, cell: str, comma: bool, factor: float, line: int) -> None:
    text = cell.replace(",", ".") if comma else cell
    if _NUMBER.fullmatch(text):
        if math.isfinite(value := float(text) * factor):
            row.values[name] = value
        if value < 0 and name in UNITS and row.status == "ok":
            raise CiqError(f"line {line}: {name} is {cell}; mark a failure in a status column")
    elif row.status == "ok" and cell.casefold() not in _ABSENT:
        if not _FAILURE.search(cell):
            fix = "; save it without thousands separators" * bool(_GROUPED.fullmatch(cell))
            raise CiqError(f"line {line}: {name} is {cell[:60]!r}, which is not a number{fix}")
        row.status, row.reason = status_of(cell)


def _has_decimal_commas(sheet: Sheet, measured: Collection[int], others: Collection[int]) -> bool:
    def having(pattern: re.Pattern[str], columns: Collection[int]) -> list[tuple[int, str]]:
        rows = zip(sheet.lines, sheet.rows, strict=True)
        return [(line, r[at]) for line, r in rows for at in columns if pattern.fullmatch(r[at])]

    commas, points = having(_COMMA, measured), having(_POINT, measured)
    if commas and points:
        raise CiqError(
            f"line {commas[0][0]} has {commas[0][1]} and line {points[0][0]} has {points[0][1]}; "
            "use one decimal mark, and no thousands separators"
        )
    if commas and sheet.delimiter != ";" and all(_THOUSANDS.fullmatch(c) for _, c in commas):
        raise CiqError(
            f"line {commas[0][0]}: the comma in {commas[0][1]} may be a decimal mark or a "
            "thousands separator; save it with decimal points, or with semicolons between cells"
        )
    return bool(commas or (not points and sheet.delimiter == ";" and having(_COMMA, others)))


def _settings(cells: Sequence[str], comma: bool) -> list[Any]:
    """A parameter's values: numbers, booleans and JSON lists where they look so, or else text."""

    def parse(cell: str) -> Any:
        text = cell.replace(",", ".") if comma and _COMMA.fullmatch(cell) else cell
        if _WHOLE.fullmatch(text):
            return int(text)
        if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        if cell.startswith("[") and cell.count("[") < 32:
            try:
                return json.loads(cell)
            except ValueError:
                return cell
        return _WORDS.get(cell.casefold(), cell) if cell else None

    parsed = {cell: parse(cell) for cell in dict.fromkeys(cells)}
    numeric = {cell: value for cell, value in parsed.items() if type(value) in (int, float)}
    floats = [value for value in numeric.values() if type(value) is float]
    # A spreadsheet writes 2.0 as 2, and pandas 2 as 2.0.
    kind = int if all(value.is_integer() for value in floats) else float
    parsed |= {cell: kind(value) for cell, value in numeric.items()}
    return [parsed[cell] for cell in cells]


def _not_parameters(columns: dict[int, list[Any]]) -> list[int]:
    """Row numbers, time stamps and other readings, if the rest tells the rows apart as well."""
    keys = {at: list(map(repr, column)) for at, column in columns.items()}

    def is_suspect(at: int) -> bool:
        values = [value for value in columns[at] if value is not None]
        if len(values) < _ENOUGH_TO_JUDGE or len(set(keys[at])) < 0.9 * len(values):
            return False
        if all(type(value) is int for value in values):
            return values[0] in (0, 1) and values == list(range(values[0], values[0] + len(values)))
        return True

    suspects = list(filter(is_suspect, columns))
    rest = [key for at, key in keys.items() if at not in suspects]
    if not suspects or not rest:
        return []
    return suspects if len(set(zip(*rest, strict=True))) > len(rest[0]) / 2 else []
