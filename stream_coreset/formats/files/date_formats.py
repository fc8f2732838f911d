"""Decodes dates as spreadsheets format them: 31/01/2024, Jan 31, 2024 3:00 PM, or a serial number."""

from collections.abc import Callable, Iterator

import polars as pl

from stream_coreset.formats.files.reader import UnreadableFileError

_ISO_START = r"^\s*\d{4}-\d\d-\d\d(?:$|[T ]\d\d:[^AaPp]*$|T)"
_DATE_TIME = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<separator>[-/. ]) ?"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<third>\d{4}|\d{1,2})\.?"
    r"(?:[ T,:]+(?P<hour>\d{1,2}):(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<period>[AP]M)? ?(?P<zone>.*))?$"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SERIAL_OF_UNIX_EPOCH = 25_569
_SERIAL_RANGE = (10_000, 80_000)  # the years 1927 to 2119


class DateDecoder:
    """Decodes the date columns of one file.

    `read_column` reads a whole column, to look for a day above 12 when the first rows have none.
    """

    def __init__(self, day_first: bool | None, read_column: Callable[[str], Iterator[pl.Series]]) -> None:
        self._day_first, self._read_column = day_first, read_column

    def decode_column(self, column: pl.Series, is_strict: bool = True) -> pl.Series:
        """Rewrite the formatted dates of a text column in ISO 8601, and leave other cells unchanged.

        With `is_strict`, raises UnreadableFileError if the order of day and month is ambiguous.
        """
        if column.str.contains(_ISO_START).all():
            return column
        parts = _split_cells(column)
        if self._day_first is None and is_strict and parts["is_ordered"].not_().any():
            self._day_first = self._detect_order(column, parts)
        day_first = self._day_first if self._day_first is not None else _find_order(parts) is not False
        return parts.select(_build_iso_text(day_first)).to_series().fill_null(column).alias(column.name)

    def _detect_order(self, column: pl.Series, parts: pl.DataFrame) -> bool | None:
        if (day_first := _find_order(parts)) is not None:
            return day_first
        ambiguous = column.filter(parts["is_ordered"].not_() & (parts["first"] != parts["second"]))
        if ambiguous.is_empty():
            return None
        for cells in self._read_column(column.name):
            if (day_first := _find_order(_split_cells(cells))) is not None:
                return day_first
        raise UnreadableFileError(
            f"column {column.name[:60]!r}: {ambiguous[0][:60]!r} could have the day or the month first; "
            "pass --day-first or --month-first"
        )


def has_formatted_dates(column: pl.Series) -> bool:
    """Return whether most cells of a text column are dates that are not in ISO 8601."""
    cells = column.drop_nulls().head(200).str.strip_chars()
    is_formatted = cells.str.contains(_DATE_TIME) & ~cells.str.contains(_ISO_START)
    return 2 * is_formatted.sum() > len(cells)


def convert_serial_dates(column: pl.Series) -> pl.Series:
    """Convert a column of Excel date serials to Datetime. Any other column is returned unchanged."""
    if column.dtype != pl.String and not column.dtype.is_numeric():
        return column
    if not column.drop_nulls().head(20).cast(pl.Float64, strict=False).is_between(*_SERIAL_RANGE).sum():
        return column
    days = column.cast(pl.Float64, strict=False)
    if not days.is_between(*_SERIAL_RANGE).all():
        return column
    # Serials are often written with too few digits for a fraction of a second.
    seconds = ((days - _SERIAL_OF_UNIX_EPOCH) * 86_400).round()
    times = (seconds * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
    if days.null_count() == column.null_count():
        return times
    return times.dt.to_string("iso:strict").fill_null(column)


def _split_cells(column: pl.Series) -> pl.DataFrame:
    """Split dates into integer parts. `is_ordered` is false where day and month could be swapped."""
    cells = column.str.replace_all(r"\s+", " ").str.strip_chars()
    parts = cells.str.extract_groups(_DATE_TIME).struct.unnest()
    month_numbers = {name: number for number, name in enumerate(_MONTHS, 1)}
    months = {
        name: pl.col(name).str.head(3).str.to_lowercase().replace_strict(month_numbers, default=None)
        for name in ("first", "second")
    }
    is_year_first = pl.col("first").str.contains(r"^\d{4}$")
    return parts.with_columns(
        *(pl.col(name).cast(pl.Int64, strict=False).fill_null(month) for name, month in months.items()),
        pl.col("third", "hour").cast(pl.Int64, strict=False),
        is_year_first=is_year_first,
        is_month_named_first=months["first"].is_not_null(),
        is_ordered=is_year_first | pl.any_horizontal(month.is_not_null() for month in months.values()),
    )


def _find_order(parts: pl.DataFrame) -> bool | None:
    """Return whether the day comes first, or None if the dates do not show it."""
    dates = parts.filter(~pl.col("is_ordered"))
    day_first_count, month_first_count = (dates["first"] > 12).sum(), (dates["second"] > 12).sum()
    if day_first_count != month_first_count:
        return day_first_count > month_first_count
    return True if (dates["separator"] == ".").any() else None  # no locale writes month.day.year


def _build_iso_text(day_first: bool) -> pl.Expr:
    first, second, third, hour = map(pl.col, ("first", "second", "third", "hour"))
    is_year_first = pl.col("is_year_first")
    is_month_first = pl.col("is_month_named_first") | (~pl.col("is_ordered") & pl.lit(not day_first))
    full_year = pl.when(third < 69).then(third + 2000).when(third < 100).then(third + 1900).otherwise(third)
    year = pl.when(is_year_first).then(first).otherwise(full_year)
    month = pl.when(is_month_first).then(first).otherwise(second)
    day = pl.when(is_year_first).then(third).when(is_month_first).then(second).otherwise(first)
    period = pl.col("period").str.to_uppercase()
    hour = pl.when(period.is_null()).then(hour).otherwise(hour % 12 + 12 * (period == "PM"))
    month, day, hour = (part.cast(pl.String).str.zfill(2) for part in (month, day, hour))
    clock = pl.format("T{}:{}{}", hour, pl.col("rest").str.replace(",", "."), pl.col("zone"))
    return pl.format("{}-{}-{}{}", year, month, day, clock.fill_null(""))
