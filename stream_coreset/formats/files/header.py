"""Locates the header and the first data row of a text table, below any titles and comments."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from stream_coreset.formats.files.reader import UnreadableFileError
from stream_coreset.schema.columns import format_names
from stream_coreset.schema.values import NULL_MARKERS

Row = list[str]

_MAX_PREAMBLE_ROWS = 50
_MAX_INSPECTED_COLUMNS = 200
# A number, date, time or vector, in any spelling.
_VALUE = re.compile(
    r"[-+−(\[]?\s*[$€£¥₹]?\s*[-+−]?[.,]?\d[-+\d.,:/'\u2019\sTZeE]*(\s?[%$€£)\]]|\s?[^\W\d_]{1,3})?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_NAME_WITH_DIGITS = re.compile(r"\d+[^\W\d_]+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–%‰$€£¥#°]?|[kcmµun]?[mgsWVAlL][23²³]?(/\w+[²³]?)?|°[CF]|deg\w*|h|min|sec|[kM]?Wh|[kMG]?Hz|[hk]?Pa"
    r"|USD|EUR|GBP|CHF|years?|days?|pcs|count|units?|ft|lbs?|mph|bar|ppm|rpm|K"
)


class TableLayout(NamedTuple):
    """`names` has one entry for each column, blank if it has no name. Indices count parsed rows."""

    names: list[str]
    header_index: int | None
    data_index: int


def locate_table(rows: Sequence[Row], has_header: bool | None) -> TableLayout:
    """Find the table in the first rows of a file, whose cells are stripped.

    Raises UnreadableFileError if the first row could be either names or data, unless `has_header` says.
    """
    indices = [index for index, row in enumerate(rows) if any(row) and not _is_comment(row)]
    if not indices:
        raise UnreadableFileError("it has no rows")
    body = [rows[index] for index in indices[len(indices) // 3 :]]
    width = max(Counter(map(len, body)).most_common(), key=lambda entry: entry[::-1])[0]
    table = _Table([_pad_row(row, width) for row in body if len(row) == width], width)

    top = [index for index in indices[:_MAX_PREAMBLE_ROWS] if table.is_wide_enough(rows[index])] or indices
    header_index = None
    if has_header is not False:
        header_index = table.find_header([(index, rows[index]) for index in top], has_header)
    if header_index is None:
        return TableLayout(_find_commented_names(rows[: top[0]], width), None, top[0])

    names, data_index = list(rows[header_index]), header_index + 1
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and table.has_row_names():
        names.insert(0, "")  # R omits the header cell of its row names
    names = _pad_row(names, max(width, len(names)))
    if header_index and len(rows[header_index - 1]) == width:
        names = _prefix_group_names(rows[header_index - 1], names, table.filled_columns)
    if data_index < len(rows) and table.is_header_continuation(rows[data_index], names):
        data_index += 1
    return TableLayout(names, header_index, data_index)


class _Table:
    """What the lower rows of the sample show about each column."""

    def __init__(self, body: list[Row], width: int) -> None:
        self._body, self._width = body, width
        inspected = range(min(width, _MAX_INSPECTED_COLUMNS))
        self._cells = [[row[column] for row in body if not _is_null(row[column])] for column in inspected]
        self.filled_columns = [column for column in inspected if self._cells[column]]
        self._value_columns = [
            column
            for column in self.filled_columns
            if 2 * sum(map(_is_value, self._cells[column])) >= len(self._cells[column])
        ]

    def is_wide_enough(self, row: Row) -> bool:
        """Return whether `row` is more than a title, which has one cell or too few for the table."""
        if len(self.filled_columns) < 2:
            return True
        cell_count = sum(map(bool, row))
        if len(row) == self._width - 1:
            return cell_count > 1 or (self._width == 2 and self.has_row_names())
        is_header_of_index = self._width == 2 and len(row) == 2 and not row[0]
        return len(row) >= self._width and (cell_count > 1 or is_header_of_index or self._has_values(row))

    def has_row_names(self) -> bool:
        first_cells = [row[0] for row in self._body]
        is_index = all(re.fullmatch(r"\d+|\D.*", cell) for cell in first_cells)
        return is_index and len(set(first_cells)) == len(first_cells) and any(row[-1] for row in self._body)

    def find_header(self, top: list[tuple[int, Row]], has_header: bool | None) -> int | None:
        """Return the index of the row of column names among the rows of full width."""
        if not self._value_columns:
            index, row = max(top[:3], key=lambda entry: self._count_filled(entry[1]))
            return index if has_header or not self._has_recurring_text(row) else None
        candidates: list[tuple[int, Row]] = []
        for index, row in top:
            row = self._align_row(row)
            is_complete = self._count_filled(row) == len(self.filled_columns)
            if not self._has_values(row):
                if not self._has_names(row):
                    continue
                if candidates and (self._is_units_row(row) or self._is_probable_data(row, candidates[-1][1])):
                    break
                candidates.append((index, row))
            elif self._count_filled(row) > max((self._count_filled(r) for _, r in candidates), default=0):
                # No better header precedes this row, whose numbers may be names such as years.
                if self._has_numeric_names(row, is_first=not candidates and has_header is None):
                    return index
                if is_complete or not self._is_metadata(index, top):
                    break
            else:
                break
        if not candidates:
            return top[0][0] if has_header else None
        return max(reversed(candidates), key=lambda entry: self._count_value_names(entry[1]))[0]

    def is_header_continuation(self, row: Row, names: Row) -> bool:
        """Return whether the row below the header holds units, or the name of a pandas index."""
        row = _pad_row(row, self._width)
        is_index_name = not names[0] and bool(row[0]) and not any(row[1:]) and not _is_value(row[0])
        return is_index_name or (
            self._has_names(row) and not self._has_values(row) and self._is_units_row(row)
        )

    def _align_row(self, row: Row) -> Row:
        return (
            ["", *row] if len(row) == self._width - 1 and self.has_row_names() else _pad_row(row, self._width)
        )

    def _count_filled(self, row: Row) -> int:
        return sum(bool(row[column]) for column in self.filled_columns if column < len(row))

    def _count_value_names(self, row: Row) -> int:
        return sum(bool(row[column]) for column in self._value_columns if column)

    def _has_values(self, row: Row) -> bool:
        cells = (row[column] for column in self._value_columns if column < len(row))
        return any(_is_value(cell) for cell in cells)

    def _has_names(self, row: Row) -> bool:
        return any(not _is_null(row[column]) for column in self._value_columns)

    def _has_recurring_text(self, row: Row) -> bool:
        """Return whether most text cells of `row` also occur in the rows below it."""
        columns = [c for c in self.filled_columns if c not in self._value_columns and c < len(row)]
        own_count = any(row is other or row == other for other in self._body)
        return 2 * sum(self._cells[column].count(row[column]) > own_count for column in columns) > len(
            columns
        )

    def _is_units_row(self, row: Row) -> bool:
        cells = [row[column] for column in self._value_columns]
        return not self._has_recurring_text(row) and all(map(_UNIT.fullmatch, cells))

    def _is_probable_data(self, row: Row, previous: Row) -> bool:
        """Return whether a row without numbers, below a complete header, is a data row with invalid cells."""
        is_below_header = self._count_filled(previous) == len(self.filled_columns)
        cells = [row[column] for column in self._value_columns]
        is_distinct = len(set(previous)) == len(previous)
        return is_below_header and is_distinct and (len(cells) < 2 or self._has_recurring_text(row))

    def _is_metadata(self, index: int, top: list[tuple[int, Row]]) -> bool:
        """Return whether an incomplete row such as `Rows,300,,` precedes a complete header."""
        for later_index, row in top:
            if later_index > index and self._count_filled(row) == len(self.filled_columns):
                return not self._has_values(row) and self._has_names(self._align_row(row))
        return False

    def _has_numeric_names(self, row: Row, is_first: bool) -> bool:
        """Return whether the numbers in `row` are column names. Raises if that is ambiguous."""
        cells = {column: row[column] for column in self._value_columns if not _is_null(row[column])}
        numbers = {column: cell for column, cell in cells.items() if _is_value(cell)}
        has_text = len(numbers) < len(cells)
        below = [cell for column in numbers for cell in self._cells[column] if cell != row[column]]
        if (
            all(map(_is_year, numbers.values()))
            and below
            and not any(map(_is_year, below[: len(below) // 2 + 1]))
        ):
            return True
        if all(map(_NAME_WITH_DIGITS.fullmatch, numbers.values())):
            return not any(map(_NAME_WITH_DIGITS.fullmatch, below))
        if all(map(_is_date, numbers.values())) and below and not any(map(_is_date, below)):
            return True
        integers = [int(cell) for cell in numbers.values() if re.fullmatch(r"[0-9]{1,9}", cell)]
        steps = {second - first for first, second in pairwise(integers)}
        is_sequence = len(integers) == len(numbers) and len(steps) == 1 and min(steps) > 0
        is_default = is_sequence and integers[0] == 0 and steps == {1}  # pandas' default names
        has_fractions = len(below) > 9 and sum(not cell.lstrip("-").isdigit() for cell in below) > 0.9 * len(
            below
        )
        if is_sequence and (has_text or (is_default and not row[0]) or (has_fractions and is_default)):
            return True
        if has_text and len(numbers) < len(cells) - len(numbers):
            return True
        if is_first and (has_text or is_default or (is_sequence and has_fractions and len(integers) > 3)):
            raise UnreadableFileError(
                f"its first row ({format_names(row)}) could be names or data; pass --header or --no-header"
            )
        return False


def _prefix_group_names(groups: Row, names: Row, filled_columns: list[int]) -> Row:
    """Complete blank names, and qualify repeated ones, from the upper row of a two-row header."""
    counts = Counter(names)
    is_title = sum(map(bool, groups)) < 2
    if is_title or all(names[column] and counts[names[column]] == 1 for column in filled_columns):
        return names
    merged_groups = _pad_row(groups, len(names))
    for column in range(1, len(names)):  # a merged cell has its text only in its first column
        merged_groups[column] = merged_groups[column] or merged_groups[column - 1]
    return [
        name if name and counts[name] == 1 else f"{group} {name}".strip()
        for group, name in zip(merged_groups, names, strict=True)
    ]


def _find_commented_names(preamble: Sequence[Row], width: int) -> Row:
    """Return the names in a header that `numpy.savetxt` wrote as a comment, or else blanks."""
    if preamble and _is_comment(preamble[-1]):
        first, *others = preamble[-1]
        names = [name for name in (first.lstrip("# "), *others) if name]
        if len(set(names)) == len(names) == width > 1 and not any(
            re.search(r"[:=\s]", name) for name in names
        ):
            return names
    return [""] * width


def _pad_row(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))


def _is_comment(row: Row) -> bool:
    is_lone_sign = row[0] == "#" and len(row) > 1  # the name of a column of row numbers
    return not is_lone_sign and (row[0].startswith(("# ", "##")) or (row[0][:1] == "#" and len(row) == 1))


def _is_null(cell: str) -> bool:
    return cell.lower() in NULL_MARKERS or (cell.startswith("#") and cell.endswith(("!", "?")))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell[:40] if len(cell) > 60 else cell))


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _is_date(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{1,4}([-/]\d{1,4}){1,2}|\d\d?:\d\d", cell))
