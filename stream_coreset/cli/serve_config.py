"""Reads the TOML file of `serve --config`, whose keys are the command's options."""

import difflib
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import typer

from stream_coreset.errors import InvalidInput

OptionValues = dict[str, Any]


def read_config(path: Path) -> tuple[OptionValues, dict[str, OptionValues]]:
    """Return the top-level options, and each stream's own options by its name."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}") from None
    tables = document.pop("streams", None)
    if not (tables and isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
        raise InvalidInput(f"{path} needs a table [streams.NAME] for each stream")
    return _normalize_keys(document), {name: _normalize_keys(table) for name, table in tables.items()}


def _normalize_keys(table: Mapping[str, Any]) -> OptionValues:
    return {key.replace("-", "_"): value for key, value in table.items()}


def call_with_options(function: Callable[..., Any], values: Mapping[str, Any], location: str | None) -> Any:
    """Parse `values` as the command-line options of `function`, and return its result.

    With a `location`, an error is an `InvalidInput` that starts with it.
    """
    app = typer.Typer(add_completion=False)
    app.command()(function)
    command = typer.main.get_command(app)
    parameters = {parameter.name or "": parameter for parameter in command.params}
    try:
        defaults = {key: _format_value(key, value, parameters) for key, value in values.items()}
        return command.invoke(command.make_context("serve", [], default_map=defaults))
    except (typer.BadParameter, InvalidInput) as error:
        if location is None:
            raise
        cause = error.format_message() if isinstance(error, typer.BadParameter) else error
        raise InvalidInput(f"{location}: {cause}") from None


def _format_value(key: str, value: Any, parameters: Mapping[str, Any]) -> str | list[str]:
    """Return `value` as it would be typed, so that the option's own parser checks it."""
    if key not in parameters:
        suggestions = difflib.get_close_matches(key, parameters, 1)
        hint = f"; did you mean {suggestions[0]}?" if suggestions else ""
        if isinstance(value, dict):
            hint = '; quote a stream name that has dots, as [streams."a.b"]'
        raise InvalidInput(f"{key!r} is not an option of a stream{hint}")
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    texts = [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
    return texts if parameters[key].multiple else ",".join(texts)
