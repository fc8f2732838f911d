"""Decodes numbers as spreadsheets format them: 1.234,5 or $3 or 5% or (12) or 7 kg."""

import polars as pl

from stream_coreset.formats.files.reader import UnreadableFileError
from stream_coreset.schema.values import NULL_MARKERS

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|zł"
_FORMATTED_NUMBER = (
    rf"^(?P<lead>[-+(]?)\s*(?P<prefix>{_CURRENCY})?\s*(?P<sign>[-+(]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>(?:[eE][-+]?[0-9]+)?)"
    r"\s*(?P<suffix>[%‰\p{Sc}°\p{L}][\p{L}/°.]{0,8}[23]?)?\s*(?P<trail>[-)]?)$"
)
# The valid digit strings for each decimal mark. Two-digit groups are the Indian convention.
_VALID_DIGITS = {
    ".": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*,[0-9]{3}|(?:[,' ][0-9]{3})+))(?:\.[0-9]+)?$",
    ",": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]+)?$",
}
_OTHER_MARK = {".": ",", ",": "."}
_SPREADSHEET_ERROR = r"^#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)$"
_CHOICE = "pass --decimal-comma or --decimal-point"


class NumberDecoder:
    """Decodes the text columns of one file. Each column has one decimal mark and at most one unit.

    A column's mark comes from its own unambiguous cells, or else from those of the other columns.
    """

    def __init__(self, decimal_comma: bool | None, delimiter: str | None) -> None:
        self._stated_mark = None if decimal_comma is None else ".,"[decimal_comma]
        self._delimiter = delimiter
        self._marks: dict[str, str] = {}
        self._units: dict[str, str] = {}
        self.formatted_columns: set[str] = set()

    def inspect_sample(self, sample: pl.DataFrame) -> list[str]:
        """Record the evidence in `sample`, and return the text columns that mostly hold numbers."""
        number_columns = []
        for column in sample.get_columns():
            if column.dtype != pl.String:
                continue
            name, numbers = column.name, column.cast(pl.Float64, strict=False)
            if numbers.null_count() == column.null_count() < len(column) and self._stated_mark != ",":
                number_columns.append(name)
                if (
                    self._delimiter not in (None, ",")
                    and column.str.contains(r"\.([0-9]{1,2}|[0-9]{4,})$|^-?0\.").any()
                ):
                    self._marks[name] = "."
                continue
            cells = column.drop_nulls().str.strip_chars()
            cells = cells.filter(~cells.str.to_lowercase().is_in(NULL_MARKERS))
            if 2 * cells.str.contains("[0-9\uff10-\uff19]").sum() < max(1, len(cells)):
                continue
            parts = _split_cells(cells)
            self._learn_unit(name, parts, len(cells))
            digits = parts.filter(self._has_valid_unit(name, parts))["digits"]
            is_number = digits.str.contains(_VALID_DIGITS["."]) | digits.str.contains(_VALID_DIGITS[","])
            is_address = digits.str.contains(r"^(\d+\.){3}\d+$").all()
            if 2 * is_number.sum() >= len(cells) and not is_address:
                number_columns.append(name)
                self._learn_mark(name, digits)
                plain_count = cells.cast(pl.Float64, strict=False).count()
                if is_number.sum() > plain_count or self._get_mark(name) == ",":
                    self.formatted_columns.add(name)
        return number_columns

    def is_plain(self, name: str) -> bool:
        """Return whether a cell of this column that parses as a float means that float."""
        mark = self._get_mark(name)
        return mark == "." or (mark is None and self._delimiter in (None, ","))

    def decode_column(self, column: pl.Series, first_row: int = 0, is_strict: bool = True) -> pl.Series:
        """Return Float64, or text in plain notation if some cells are not numbers.

        With `is_strict`, raises UnreadableFileError for a cell whose value depends on an unknown convention.
        """
        name = column.name
        if self.is_plain(name):
            numbers = column.cast(pl.Float64, strict=False)
        else:
            pattern = r"^-?[0-9]+(,[0-9]+)?$" if self._get_mark(name) == "," else r"^-?[0-9]+$"
            simple = column.set(~column.str.contains(pattern).fill_null(False), None)
            numbers = simple.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers
        rows = (numbers.is_null() & column.is_not_null()).arg_true()
        cells = column.gather(rows)
        parts = _split_cells(cells)
        self._learn_unit(name, parts, column.count())
        digits = parts["digits"].set(~self._has_valid_unit(name, parts), None)
        self._learn_mark(name, digits)
        mark = self._get_mark(name) or self._choose_mark(column, digits, is_strict)
        is_valid = digits.str.contains(_VALID_DIGITS[mark])
        if is_strict:
            for index in (~is_valid & digits.str.contains(_VALID_DIGITS[_OTHER_MARK[mark]])).arg_true()[:1]:
                raise UnreadableFileError(
                    f"data row {first_row + rows[index] + 1:,}, column {name[:60]!r}: {cells[index][:60]!r} "
                    f"does not use the column's decimal mark {mark!r}; correct the cell, or {_CHOICE}"
                )
        plain = digits.str.replace_all(f"[{_OTHER_MARK[mark]}' ]", "").str.replace(",", ".", literal=True)
        values = (plain + parts["exponent"]).cast(pl.Float64, strict=False) * parts["factor"]
        values = values.set(~is_valid.fill_null(False), None)
        numbers = numbers.scatter(rows, values)
        if not values.has_nulls():
            return numbers
        undecoded = column.str.replace(_SPREADSHEET_ERROR, "")
        return numbers.cast(pl.String).fill_null(undecoded)

    def _get_mark(self, name: str) -> str | None:
        file_marks = set(self._marks.values())
        return (
            self._stated_mark or self._marks.get(name) or (file_marks.pop() if len(file_marks) == 1 else None)
        )

    def _learn_mark(self, name: str, digits: pl.Series) -> None:
        if name not in self._marks:
            point_count, comma_count = (
                digits.str.contains(pattern).sum() for pattern in _VALID_DIGITS.values()
            )
            if point_count != comma_count:
                self._marks[name] = "." if point_count > comma_count else ","

    def _choose_mark(self, column: pl.Series, digits: pl.Series, is_strict: bool) -> str:
        """Choose the decimal mark of a column in which every separator precedes exactly three digits."""
        ambiguous = digits.filter(digits.str.contains("[.,]") & digits.str.contains(_VALID_DIGITS["."]))
        if self._delimiter in (None, ",") or ambiguous.is_empty():
            return "."
        separator = "," if "," in ambiguous[0] else "."
        has_integers = column.str.contains(r"^[^0-9.,]*[1-9][0-9]{0,2}[^0-9.,]*$").any()
        # A writer that pads 31.080 with a zero would also pad 197, so the separator groups thousands.
        if has_integers and ambiguous.str.ends_with("0").any():
            return self._marks.setdefault(column.name, _OTHER_MARK[separator])
        if not has_integers and (separator == "." or self._delimiter == ";"):
            return separator
        if is_strict:
            raise UnreadableFileError(
                f"column {column.name[:60]!r}: in {ambiguous[0]!r}, {separator!r} could mark decimals or "
                f"thousands; {_CHOICE}"
            )
        return "."

    def _learn_unit(self, name: str, parts: pl.DataFrame, cell_count: int) -> None:
        units = parts["unit"].drop_nulls()
        if name not in self._units and len(units):
            unit = units.mode().sort()[0]
            # A suffix on only some cells, as in 900 beside 5k, may be a multiplier.
            is_currency = pl.Series([unit]).str.contains(f"^(?:{_CURRENCY})$").item()
            min_share = 0 if is_currency else 0.5 if unit == "%" else 0.9
            if (units == unit).sum() >= max(min_share * cell_count, 0.9 * len(units)):
                self._units[name] = unit

    def _has_valid_unit(self, name: str, parts: pl.DataFrame) -> pl.Series:
        return parts["unit"].is_null() | (parts["unit"] == self._units.get(name, "")).fill_null(False)


def _split_cells(cells: pl.Series) -> pl.DataFrame:
    """Return each cell's `digits`, `exponent`, `unit` and sign `factor`. A non-number has null digits."""
    text = (
        cells.str.normalize("NFKC").str.replace_many(["−", "–", "\u2019"], ["-", "-", "'"]).str.strip_chars()
    )
    parts = text.str.extract_groups(_FORMATTED_NUMBER).struct.unnest()
    signs = pl.concat_str("lead", "sign", "trail")
    is_negative = signs.is_in(["-", "()"]) | pl.col("suffix").str.contains(r"^°[SW]$").fill_null(False)
    has_two_units = pl.col("prefix").is_not_null() & pl.col("suffix").is_not_null()  # as in $5M
    return parts.select(
        digits=pl.when(signs.is_in(["", "+", "-", "()"]) & ~has_two_units).then("digits"),
        exponent="exponent",
        unit=pl.coalesce("prefix", pl.col("suffix").str.replace(r"^°[NSEW]$", "°")),
        factor=pl.when(is_negative).then(-1.0).otherwise(1.0),
    )
