"""Counts what one pass over the input skipped, filtered and filled."""

from collections import Counter
from dataclasses import dataclass, field

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.decoded_file import FileBlock
from stream_coreset.schema.columns import format_names
from stream_coreset.schema.row_batch import PreparedRows

# Skipping more than this would bias the result, so it needs the user's explicit choice of columns.
_MAX_SKIPPED_FRACTION = 0.1
_MAX_LISTED_ITEMS = 10


@dataclass
class ReadReport:
    """`rejected` counts skipped rows by reason code, and `missing` counts filled rows by column."""

    kept_count: int = 0
    empty_count: int = 0
    filtered_count: int = 0
    filled_count: int = 0
    summary_count: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    _first_rejections: dict[str, str] = field(default_factory=dict)
    _summary_rows: list[str] = field(default_factory=list)
    _file_notes: dict[str, str] = field(default_factory=dict)

    @property
    def skipped_count(self) -> int:
        return self.rejected.total()

    def add_block(self, block: FileBlock, prepared: PreparedRows, location: str) -> None:
        """Count one block. `location` is "" or a prefix that names its file."""
        self.kept_count += len(prepared.batch)
        self.empty_count += block.empty_count
        self.filtered_count += prepared.filtered_count
        self.filled_count += prepared.filled_count
        self.missing.update(prepared.missing_counts)
        self.summary_count += len(block.summary_rows)
        self._summary_rows += [f"{location}{row + 1:,}" for row in block.summary_rows[:_MAX_LISTED_ITEMS]]
        del self._summary_rows[_MAX_LISTED_ITEMS:]
        for reason, detail, rows, column in sorted(prepared.rejections, key=lambda entry: int(entry.rows[0])):
            self.rejected[reason] += len(rows)
            if reason not in self._first_rejections:
                cell = block.frame[column][int(rows[0])] if column in block.frame.columns else None
                value = "" if cell is None else f": {str(cell)[:60]!r}"
                self._first_rejections[reason] = (
                    f"{location}data row {block.rows[rows[0]] + 1:,} {detail}{value}"
                )

    def add_file_note(self, note: str, location: str) -> None:
        """Record a reader's note once, with the first file that it applies to."""
        if len(self._file_notes) < _MAX_LISTED_ITEMS:
            self._file_notes.setdefault(note, location)

    def check_totals(self, name: str, allows_missing_values: bool) -> None:
        """Raise InvalidInput, starting with `name`, if no row or too few rows were usable."""
        row_count = self.skipped_count + self.kept_count
        causes = self.rejected.copy()
        if allows_missing_values and self.kept_count:
            del causes["field"]
        if causes.total() > _MAX_SKIPPED_FRACTION * row_count:
            reason = causes.most_common(1)[0][0]
            advice = ". Pass --fill COLUMN=VALUE, or name the --columns to use, and such rows are skipped"
            raise InvalidInput(
                f"{name}: {self.skipped_count:,} of {row_count:,} rows are unusable; "
                f"{self._first_rejections[reason]}{advice if reason == 'field' else ''}"
            )
        if not self.kept_count:
            cause = "no row matches --where, --since and --until" if self.filtered_count else "it has no rows"
            raise InvalidInput(f"{name}: {cause}")

    def format_notes(self) -> list[str]:
        """Return one line for each kind of row that was not read as it stands."""
        filled_columns = format_names([name for name, _ in self.missing.most_common()])
        summary_rows = ", ".join(self._summary_rows)
        counted = [
            (self.empty_count, "skipped", "empty row(s)"),
            (self.summary_count, "left out", f"row(s) of totals or footnotes (data row {summary_rows})"),
            (self.filtered_count, "left out", "row(s) that do not match --where, --since or --until"),
            (self.filled_count, "filled in", f"row(s) with missing values, in {filled_columns}"),
            *(
                (self.rejected[key], "skipped", f"row(s); {first}")
                for key, first in self._first_rejections.items()
            ),
        ]
        notes = [f"{location}{note}" for note, location in self._file_notes.items()]
        return notes + [f"{verb} {count:,} {text}" for count, verb, text in counted if count]
