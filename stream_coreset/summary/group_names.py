"""Validation of the group names that callers give."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Indices
from stream_coreset.schema.labels import is_valid_text, normalize_label
from stream_coreset.settings import MAX_GROUP_LENGTH


def parse_groups(
    groups: Any, row_count: int, group_codes: Mapping[Any, int]
) -> tuple[list[str | None], Indices | None]:
    """Return the names (one, or one for each row), and each row's group code if all groups exist.

    The name of a null or blank value is None: its row is in no group.
    """
    if groups is None:
        raise InvalidInput("groups must name each row's group, or be one name for all rows")
    values = groups if isinstance(groups, list) else np.asarray(groups, object).reshape(-1).tolist()
    if len(values) != row_count and (values is groups or np.ndim(groups) != 0):
        raise InvalidInput(
            f"groups must have one value for each of the {row_count:,} points, not {len(values):,}"
        )
    try:
        codes = np.fromiter(map(group_codes.__getitem__, values), np.int64, len(values))
        return values, np.broadcast_to(codes, row_count)
    except (KeyError, TypeError):
        pass
    try:
        names = {
            value: value if value in group_codes else normalize_label(value) and parse_group_name(value)
            for value in dict.fromkeys(values)
        }
    except TypeError:
        raise InvalidInput("groups must be strings or integers, one for each point") from None
    return list(map(names.__getitem__, values)), None


def parse_group_name(value: object) -> str:
    """Return `value` as a group's name, as in files and messages: " Oslo" is "Oslo", 7.0 is "7"."""
    name = normalize_label(value)
    if name is None or len(name) > MAX_GROUP_LENGTH or not is_valid_text(name):
        raise InvalidInput(
            f"a group must be a number or a non-empty valid string of at most {MAX_GROUP_LENGTH} characters, "
            f"not {value!r:.60}"
        )
    return name
