"""Reads a text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Generator
from contextlib import closing

from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.reader import UnreadableFileError

BLOCK_BYTES = 8 << 20
_MAX_LINE_BYTES = 64 << 20
_MAX_QUOTED_BYTES = 1 << 20
_BLANK_LINES = re.compile(rb"\n(?:[ ]*\n)+")
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_NON_LATIN_CODE_PAGES = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "big5")
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{4}")
# Without cp1257, which chardet prefers for Danish and Norwegian words too.
_LATIN_CODE_PAGES = ("cp1252", "cp1250", "cp1254")
_LATIN_SAMPLE_BYTES = 1 << 20
_MIN_CONFIDENCE_RATIO = 2
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")


class TextFile:
    """A text file. Without `encoding`, it is detected from the first text that is not ASCII."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self._file, self._encoding, self._is_detected = file, encoding, encoding is None
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise UnreadableFileError(f"--encoding {encoding!r} is not a known text encoding") from None

    @property
    def notes(self) -> list[str]:
        is_assumed = self._is_detected and not (self._encoding or "utf").lower().startswith("utf")
        return [f"decoded as {self._encoding}; pass --encoding if its text looks wrong"] * is_assumed

    def read_blocks(self, size: int = BLOCK_BYTES, is_quoted: bool = False) -> Generator[bytes]:
        """Yield about `size` bytes at a time. With `is_quoted`, no block ends between double quotes."""
        remainder = b""
        with closing(self.read_chunks(size)) as chunks:
            for chunk in chunks:
                block = remainder + chunk
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
                if is_quoted:
                    end = _find_unquoted_line_end(block, end)
                if end < size // 2:  # the first block must hold enough lines to detect the layout
                    end = 0
                remainder = block[end:]
                if len(remainder) > _MAX_LINE_BYTES:
                    raise UnreadableFileError(f"it has a line of more than {_MAX_LINE_BYTES >> 20} MiB")
                if end:
                    yield block[:end]
        if remainder:
            yield remainder.removesuffix(b"\n") + b"\n"

    def read_chunks(self, size: int = BLOCK_BYTES) -> Generator[bytes]:
        """Yield the content in UTF-8, without a byte order mark."""
        decoder = None
        with closing(self._file.read_chunks(size)) as chunks:
            for index, chunk in enumerate(chunks):
                is_wide = chunk.count(b"\0", 0, 16) > 3  # UTF-16 without a byte order mark
                if self._encoding is None and (is_wide or not chunk.isascii()):
                    self._encoding = _detect_encoding(chunk)
                if self._encoding is not None and codecs.lookup(self._encoding).name != "utf-8":
                    errors = "replace" if self._is_detected else "strict"
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)(errors)
                    try:
                        chunk = decoder.decode(chunk).encode()
                    except UnicodeError as error:
                        raise UnreadableFileError(f"it is not {self._encoding} text: {error}") from None
                yield chunk if index else chunk.removeprefix(codecs.BOM_UTF8)


def normalize_line_ends(block: bytes) -> bytes:
    """Replace CRLF and CR with LF."""
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def remove_blank_lines(block: bytes) -> bytes:
    """Normalize line ends, and remove lines that hold only spaces."""
    return _BLANK_LINES.sub(b"\n", b"\n" + normalize_line_ends(block))[1:]


def _detect_encoding(chunk: bytes) -> str:
    import chardet

    # chardet reads only the start of its input, so skip the lines before the first byte that is not ASCII.
    first_byte = re.search(rb"[^\x01-\x7f]", chunk)
    start = chunk.rfind(b"\n", 0, first_byte.start() if first_byte else 0) + 1
    # In a table that is mostly numbers, a few accented letters are too little to identify a code page.
    code_pages = _NON_LATIN_CODE_PAGES if _NON_LATIN_WORD.search(chunk, start) else ()
    candidates = (*_UNICODE_ENCODINGS, "cp1252", *code_pages)
    encoding = chardet.detect(chunk[start:], include_encodings=candidates)["encoding"]
    if encoding is None:
        raise UnreadableFileError(
            "it is neither text nor a supported binary format; if it is text, pass --encoding"
        )
    if codecs.lookup(encoding).name == "cp1252":
        _check_latin_code_page(chunk[start : start + _LATIN_SAMPLE_BYTES])
    return "utf-8" if encoding.lower() == "utf-8-sig" else encoding


def _check_latin_code_page(sample: bytes) -> None:
    """Raise if chardet clearly prefers a Latin code page that decodes `sample` unlike Windows-1252.

    Its preference is too often wrong to decode with.
    """
    import chardet

    words = list(dict.fromkeys(word for word in _WORD.findall(sample) if not word.isascii()))
    results = chardet.detect_all(b" ".join(words), ignore_threshold=True, include_encodings=_LATIN_CODE_PAGES)
    confidences = {
        codecs.lookup(result["encoding"] or "cp1252").name: result["confidence"] for result in results
    }
    best = next(iter(confidences))
    if confidences[best] <= _MIN_CONFIDENCE_RATIO * confidences.get("cp1252", 0):
        return
    for word in words:
        if (western := word.decode("cp1252", "replace")) != (other := word.decode(best, "replace")):
            raise UnreadableFileError(
                f"its encoding is ambiguous: pass --encoding {best} to read {other!r:.40}, "
                f"or --encoding cp1252 to read {western!r:.40}"
            )


def _find_unquoted_line_end(block: bytes, end: int) -> int:
    """Return the last line end that follows an even number of quotes, or `end` if a quote is unpaired."""
    if b'"' not in block:
        return end
    line_end, quote_count = end, block.count(b'"', 0, end)
    while quote_count % 2:
        previous_end = block.rfind(b"\n", 0, block.rfind(b'"', 0, line_end)) + 1
        if end - previous_end > _MAX_QUOTED_BYTES:
            return end
        line_end, quote_count = previous_end, quote_count - block.count(b'"', previous_end, line_end)
    return line_end
