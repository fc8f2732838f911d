"""The delimiter of a text table, and the removal of text that is not part of its cells."""

import re
from collections import Counter
from typing import NamedTuple

from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import UnreadableFileError
from stream_coreset.formats.files.text import normalize_line_ends

DELIMITER_HINT = "give every row the same number of columns, or pass --delimiter"
_DELIMITERS = ",;\t| "
_SAMPLED_LINES = 40
_SAMPLED_CHARACTERS = 20_000
_QUOTED_CELL = rb'(?<![^,;\t| \n])(?:"[^"]*")+'
_OPAQUE_SPAN = re.compile(r'(?<![^,;\t| \n])(?:"[^"]*")+|\[[^\[\]\n]*\]')
_EXCEL_DECLARATION = re.compile(r'"?sep=(.)"?\s*\n')
# One space separates the columns, or else a wider gap does, so that cells may contain spaces.
_GAPS = (rb"[ \t]+", rb"[ \t]{2,}|\t")


class Dialect(NamedTuple):
    """`gap` matches the whitespace between aligned columns, which `normalize_block` replaces with a tab."""

    delimiter: str
    gap: bytes | None = None
    has_padded_quotes: bool = False

    def normalize_block(self, block: bytes) -> bytes:
        """Rewrite aligned or padded text as standard CSV."""
        if self.gap is not None:
            block = b"\n".join(line.strip() for line in normalize_line_ends(block).split(b"\n"))
            if b'"' not in block:
                return re.sub(self.gap, b"\t", block)
            return re.sub(b"(%b)|%b" % (_QUOTED_CELL, self.gap), lambda match: match[1] or b"\t", block)
        if self.has_padded_quotes:
            padding = rb'(%b)|(?<=%b) +(?=")' % (_QUOTED_CELL, re.escape(self.delimiter).encode())
            return re.sub(padding, rb"\1", block)
        return block

    def remove_comments(self, block: bytes) -> bytes:
        """Remove lines such as `# note`. A row that starts with `#N/A` or `#ff0000` is data."""
        if b"#" not in block or not (block.startswith(b"#") or b"\n#" in block):
            return block
        comment = rb"^#(?:[ \t#].*|[^%b\n]*)\n" % re.escape(self.delimiter).encode()
        return re.sub(b"(%b)|%b" % (_QUOTED_CELL, comment), rb"\1", block, flags=re.MULTILINE)


def detect_dialect(head: str, options: ReadOptions) -> Dialect:
    """Detect the dialect from the first non-blank lines of a file."""
    declaration = _EXCEL_DECLARATION.match(head)
    lines = [line for line in _OPAQUE_SPAN.sub("q", head).split("\n") if not line.startswith("#")]
    lines = [line.strip(" ") for line in lines[:_SAMPLED_LINES] if line]
    delimiter = options.delimiter or (declaration[1] if declaration else _detect_delimiter(lines, options))
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise UnreadableFileError(f"--delimiter must be one ASCII character, not {delimiter!r}")
    if delimiter == " ":
        return Dialect("\t", max(_GAPS, key=lambda gap: _count_consistent_lines(lines, gap)))
    return Dialect(delimiter, has_padded_quotes=f'{delimiter} "' in head)


def _detect_delimiter(lines: list[str], options: ReadOptions) -> str:
    candidates = [
        delimiter
        for delimiter in _DELIMITERS
        if 2 * sum(delimiter in line for line in lines) >= max(1, len(lines))
    ]
    # In a column of numbers such as 1,5 under a header without commas, the comma is no delimiter.
    is_one_column = len(lines) > 1 and not set(lines[0]) & set(",;\t|") and _are_comma_numbers(lines[1:])
    if is_one_column or (options.decimal_comma and candidates == [","] and _are_comma_numbers(lines[1:])):
        return ";"
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    from clevercsv import Detector

    sample = ""
    for line in lines:
        if len(sample) < _SAMPLED_CHARACTERS:
            sample += re.sub("[ \0]+", " ", line) + "\n"  # the detector fails on NUL
    dialect = Detector().detect(sample, delimiters=candidates, method="consistency")
    return dialect.delimiter if dialect is not None and dialect.delimiter else candidates[0]


def _are_comma_numbers(lines: list[str]) -> bool:
    is_number = all(re.fullmatch(r"[-+]?[\d.]+(,\d+)?", line) for line in lines)
    leading_parts = [line.partition(",")[0] for line in lines]
    has_row_names = leading_parts == [str(number + 1) for number in range(len(lines))] and len(lines) > 3
    return is_number and not has_row_names and any("," in line for line in lines)


def _count_consistent_lines(lines: list[str], gap: bytes) -> int:
    """Count the lines that have the most common non-zero number of gaps."""
    counts = Counter(len(re.findall(gap, line.encode())) for line in lines)
    return max((line_count for gap_count, line_count in counts.items() if gap_count), default=0)
