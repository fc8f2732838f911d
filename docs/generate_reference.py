"""Write the command and Python reference pages from the help texts and docstrings."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import stream_coreset
from stream_coreset import client
from stream_coreset.cli.app import list_command_names, load_command

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_NOTICE = "<!-- Generated from help texts and docstrings by `python docs/generate_reference.py`. -->"
MAX_SIGNATURE_WIDTH = 110


class ParameterRow(NamedTuple):
    syntax: str
    default: str
    description: str


def escape_markdown(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")


def format_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return escape_markdown(parameter.show_default)
    if getattr(parameter, "is_flag", False):
        return "on" if parameter.default else ""
    return "" if parameter.default in (None, "", (), []) else f"`{parameter.default}`"


def get_placeholder(annotation: Any) -> str:
    return {Path: "FILE", int: "N", float: "NUMBER"}.get(annotation, "VALUE")


def describe_parameter(parameter: Any) -> ParameterRow:
    """Return the table row of a Typer option or argument."""
    description = escape_markdown(parameter.help or "")
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
        return ParameterRow(f"`{name}`", format_default(parameter), description)
    annotation = parameter.type_descriptor.annotation
    if get_origin(annotation) is Literal:
        description += " One of " + ", ".join(f"`{choice}`" for choice in get_args(annotation)) + "."
    if parameter.multiple and "Repeatable" not in description:
        description += " Repeatable."
    flag = parameter.opts[0]
    syntax = flag if parameter.is_flag else f"{flag} {parameter.metavar or get_placeholder(annotation)}"
    syntax = ", ".join(f"`{form}`".replace("|", r"\|") for form in [syntax, *parameter.secondary_opts])
    return ParameterRow(syntax, format_default(parameter), description)


def format_parameter_table(rows: list[ParameterRow]) -> str:
    lines = [f"| {row.syntax} | {row.default} | {row.description} |" for row in rows]
    return "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *lines])


def group_parameters(command: Any) -> dict[str | None, list[ParameterRow]]:
    """Return a command's visible parameters by their `--help` panel, which is None for the main one."""
    rows_by_panel = defaultdict(list)
    for parameter in command.params:
        if not parameter.hidden:
            rows_by_panel[parameter.rich_help_panel].append(describe_parameter(parameter))
    return rows_by_panel


def generate_command_page() -> str:
    """Return the command reference. A panel that several commands share is printed only for the first."""
    commands = {name: load_command(name) for name in list_command_names()}
    links_by_panel = defaultdict(list)
    for name, command in commands.items():
        links_by_panel[command.rich_help_panel].append(f"[`{name}`](#{name})")
    index = [f"| {panel} | {', '.join(links)} |" for panel, links in links_by_panel.items()]
    blocks = [
        "# Command reference",
        GENERATED_NOTICE,
        "Every command and option of `stream-coreset`. The guides to [files](../how-to/files.md) and\n"
        "[topics](../how-to/topics.md) have examples, and [Concepts](../explanation/concepts.md) "
        "defines the terms.",
        "\n".join(["| Task | Commands |", "|---|---|", *index]),
    ]
    first_command_by_panel: dict[tuple[ParameterRow, ...], str] = {}
    for name, command in commands.items():
        blocks += [f"## {name}", *map(escape_markdown, command.help.split("\n\n"))]
        rows_by_panel = group_parameters(command)
        if main_rows := rows_by_panel.pop(None, None):
            blocks.append(format_parameter_table(main_rows))
        for panel, rows in rows_by_panel.items():
            first_command = first_command_by_panel.setdefault(tuple(rows), name)
            if first_command == name:
                blocks += [f"**{panel}**", format_parameter_table(rows)]
            else:
                blocks.append(f"**{panel}:** as for [`{first_command}`](#{first_command}).")
    return "\n\n".join(blocks) + "\n"


def format_signature(name: str, function: Any) -> str:
    """Return a call signature without annotations, whose text differs between Python and numpy versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return textwrap.fill(
        f"{prefix}{name}{inspect.Signature(parameters)}", MAX_SIGNATURE_WIDTH, subsequent_indent="    "
    )


def format_entry(heading: str, member: Any) -> str:
    return f"{heading}\n{textwrap.indent(inspect.getdoc(member) or '', '    ')}".rstrip()


def format_members(cls: type) -> Iterator[str]:
    """Yield an entry for each public method and property that this package defines on `cls`."""
    own_bases = [base for base in cls.__mro__ if base.__module__.startswith("stream_coreset")]
    for name in sorted({name for base in own_bases for name in vars(base) if not name.startswith("_")}):
        member = getattr(cls, name)
        if not member.__doc__ and isinstance(member, property):
            continue  # it is internal, or the class's docstring lists it
        if isinstance(member, property | cached_property):
            yield format_entry(f".{name}", member)
        elif inspect.isroutine(member) and member.__module__.startswith("stream_coreset"):
            yield format_entry(format_signature(f".{name}", member), member)


def format_object(name: str, value: Any) -> str:
    if not inspect.isclass(value):
        entries = [format_entry(format_signature(name, value), value)]
    elif issubclass(value, Exception):
        entries = [format_entry(f"class {name}({', '.join(b.__name__ for b in value.__bases__)})", value)]
    elif value is client.AsyncClient:
        entries = [format_entry(format_signature(name, value), value), "Its methods are those of Client."]
    else:
        has_signature = not issubclass(value, list) or "__init__" in vars(value)
        heading = format_signature(name, value) if has_signature else f"class {name}(list)"
        entries = [format_entry(heading, value), *format_members(value)]
    return f"### {name}\n\n```text\n" + "\n\n".join(entries) + "\n```"


def generate_python_page() -> str:
    names_by_module = {
        stream_coreset: sorted([*stream_coreset.__all__, "CoresetKMeans"]),
        client: client.__all__,
    }
    blocks = [
        "# Python reference",
        GENERATED_NOTICE,
        "The public API. [The Python guide](../how-to/python.md) and [the client](api.md) have examples.\n"
        "The two Spark functions are in [Spark](../how-to/integrations.md#spark).",
    ]
    for module, names in names_by_module.items():
        blocks += [f"## {module.__name__}", ", ".join(f"[`{name}`](#{name.lower()})" for name in names)]
        blocks += [format_object(name, getattr(module, name)) for name in names]
    return "\n\n".join(blocks) + "\n"


GENERATOR_BY_PAGE = {
    "reference/commands.md": generate_command_page,
    "reference/python.md": generate_python_page,
}

if __name__ == "__main__":
    for page, generate_page in GENERATOR_BY_PAGE.items():
        (DOCS_DIRECTORY / page).write_text(generate_page(), "utf-8")
