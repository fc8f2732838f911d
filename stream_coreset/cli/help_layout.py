"""Group the commands and their options by task, in `--help` and in the command reference."""

from typing import Any

_QUERY_PANEL = "Query a stream or a summary file"
_COMMANDS_BY_PANEL = {
    "Start here": ("summarize", "assign", "serve", "demo"),
    _QUERY_PANEL: ("solve", "profile", "exemplars", "anomalies", "compare", "alerts"),
    "Connect a topic": ("inspect", "produce", "broker", "topics"),
    "Run the workers as separate processes": ("ingest", "query", "label"),
    "Monitor a stream": ("status", "watch", "model"),
    "Maintain a stream": ("change", "erase", "export", "import", "reset"),
    "Expert: evaluate your own centres": ("cost", "lift"),
}
_PANEL_BY_COMMAND = {name: panel for panel, names in _COMMANDS_BY_PANEL.items() for name in names}

# By parameter name, for options that declare no panel of their own.
_OPTIONS_BY_PANEL = {
    "Results": ("save", "as_json", "geojson", "exit_code"),
    "Rows to use": ("where", "since", "until", "group"),
    "Time": ("panes", "half_life", "time_zone", "all_time"),
    "Distance and cost": ("metric", "objective", "outliers", "standardize", "scale"),
    "Accuracy and speed": ("size", "seed", "time_limit", "max_groups"),
    "Logging": ("log_format", "log_level"),
    "Expert: algorithms": ("method", "epsilon", "algorithm"),
}
_PANEL_BY_OPTION = {name: panel for panel, names in _OPTIONS_BY_PANEL.items() for name in names}
_MAX_UNGROUPED_OPTIONS = 6

# Panels that are in neither list go between them.
_FIRST_PANELS = (None, "Results", "Features", "Messages", "Column roles", "Rows to use", "Time")
_LAST_PANELS = (
    "HTTP",
    "Logging",
    "Kafka",
    "Schema registry",
    "Kafka, if the input is on another cluster",
    "Expert: algorithms",
)


def get_command_panel(name: str) -> str:
    """Return the title that the command is listed under. A new query type needs no entry."""
    return _PANEL_BY_COMMAND.get(name, _QUERY_PANEL)


def sort_commands(names: list[str]) -> list[str]:
    panels, listed = list(_COMMANDS_BY_PANEL), list(_PANEL_BY_COMMAND)
    ordered = [name for name in listed if name in names] + [name for name in names if name not in listed]
    return sorted(ordered, key=lambda name: panels.index(get_command_panel(name)))


def arrange_help(command: Any) -> None:
    """Give a Typer command its panel and one-sentence summary, and sort its options into panels."""
    command.rich_help_panel = get_command_panel(command.name)
    command.short_help = command.help.partition(". ")[0].removesuffix(".") + "."
    command.epilog = "Options are also environment variables: --some-option is STREAM_CORESET_SOME_OPTION."
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    for option in options:
        option.show_envvar = False
        if option.is_flag:
            option.metavar = " "  # Typer's `<bool>` suggests that a flag takes a value
    ungrouped = [option for option in options if not option.rich_help_panel]
    if len(ungrouped) > _MAX_UNGROUPED_OPTIONS:
        for option in ungrouped:
            option.rich_help_panel = _PANEL_BY_OPTION.get(option.name)
    command.params.sort(key=lambda parameter: _rank_panel(parameter.rich_help_panel))


def _rank_panel(title: str | None) -> int:
    if title in _FIRST_PANELS:
        return _FIRST_PANELS.index(title) - len(_FIRST_PANELS)
    return _LAST_PANELS.index(title) + 1 if title in _LAST_PANELS else 0
