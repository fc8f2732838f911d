"""The options that choose features, shared by the commands that start a summary."""

from functools import partial
from typing import Annotated, NamedTuple

from stream_coreset.cli.options import create_panel_option, split_names, split_pairs
from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import COLUMN_TYPES, FeatureOptions


class FeatureArguments(NamedTuple):
    """`options` is None if no feature option was given."""

    options: FeatureOptions | None
    raw_units: bool


_create_feature_option = partial(create_panel_option, "Features")


def build_feature_options(
    features: Annotated[
        str | None,
        _create_feature_option(
            "The columns to cluster on, such as price,plan,hour(at).", show_default="inferred"
        ),
    ] = None,
    exclude_columns: Annotated[str | None, _create_feature_option("Columns to ignore, as a,b.")] = None,
    keep_columns: Annotated[
        str | None,
        _create_feature_option("Columns to store for filters and profiles, but not to cluster on."),
    ] = None,
    column_type: Annotated[
        list[str] | None,
        _create_feature_option(
            f"Override a type: {', '.join(COLUMN_TYPES)}. Repeatable.", metavar="COLUMN=TYPE"
        ),
    ] = None,
    feature_weight: Annotated[
        list[str] | None,
        _create_feature_option(
            "Multiply a feature's variance, so that it counts more or less. Repeatable.",
            metavar="NAME=WEIGHT",
        ),
    ] = None,
    raw_units: Annotated[
        bool,
        _create_feature_option("Use numeric columns as they are: no scaling, no categories.", "--raw-units"),
    ] = False,
) -> FeatureArguments:
    try:
        weights = {
            name: float(text) for name, text in split_pairs("--feature-weight", feature_weight).items()
        }
    except ValueError:
        raise InvalidInput("--feature-weight must be NAME=NUMBER") from None
    arguments = (
        "auto" if features == "auto" else split_names(features),
        split_names(exclude_columns),
        split_names(keep_columns),
        split_pairs("--column-type", column_type),
        weights,
    )
    return FeatureArguments(FeatureOptions.from_arguments(*arguments) if any(arguments) else None, raw_units)


def format_feature_flags(options: FeatureOptions) -> list[str]:
    """Return the command-line words that give `options`."""
    lists = {"--features": options.features, "--exclude-columns": options.exclude_columns}
    lists["--keep-columns"] = options.keep_columns
    flags = [(flag, ",".join(names)) for flag, names in lists.items() if names]
    flags += [("--column-type", f"{name}={value}") for name, value in options.column_types.items()]
    flags += [("--feature-weight", f"{name}={value!r}") for name, value in options.feature_weights.items()]
    return [word for flag in flags for word in flag]
