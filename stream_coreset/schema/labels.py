"""The canonical text of a group name or category, whatever type a format gave it."""

import math
import re
from datetime import date
from numbers import Integral, Real

import numpy as np

_INTEGRAL_DECIMAL = r"-?(?:0|[1-9][0-9]*)\.0+"
_BOOLEAN = r"True|TRUE|False|FALSE"
# Matches every string that `normalize_label` changes, so that a column can skip the others.
NON_CANONICAL_PATTERN = rf"^(?:{_INTEGRAL_DECIMAL}|{_BOOLEAN})?$|^[\s\x1c-\x1f]|[\s\x1c-\x1f]$"


def normalize_label(value: object) -> str | None:
    """Return a scalar's canonical text, or None if it is null, NaN or blank.

    CSV cannot tell a number from its text, so both give the same label.

    >>> [normalize_label(value) for value in (7, 7.0, "7.0", "007", " Oslo", True, "")]
    ['7', '7', '7', '007', 'Oslo', 'true', None]
    """
    if isinstance(value, str):
        text = value.strip()
        if re.fullmatch(_INTEGRAL_DECIMAL, text):
            return str(text.partition(".")[0]).replace("-0", "0")
        return text.lower() if re.fullmatch(_BOOLEAN, text) else text or None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, Real):
        if math.isnan(number := float(value)):
            return None
        return str(int(number)) if number.is_integer() and abs(number) < 1e16 else str(value)
    if isinstance(value, date):
        return value.isoformat()
    is_null = value is None or type(value).__name__ == "NAType"
    return None if is_null else normalize_label(str(value))


def is_valid_text(text: str) -> bool:
    """Return whether `text` can be encoded as UTF-8, which an unpaired surrogate prevents."""
    return text.encode(errors="replace").decode() == text
