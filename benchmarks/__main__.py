"""Run one benchmark: `python -m benchmarks NAME [OPTIONS]`.

Each module of this package is a benchmark, and the parameters of its `main` are its options. Only the
selected module is imported, so it needs only its own peers to be installed.
"""

import ast
import importlib
import sys
from pathlib import Path

import typer


def read_descriptions() -> dict[str, str]:
    """Return the first docstring line of each benchmark by its name, without importing it."""
    return {
        path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    }


def main(name: str = "--help", *arguments: str) -> None:
    descriptions = read_descriptions()
    if name in descriptions:
        app = typer.Typer(add_completion=False)
        module = importlib.import_module(f"benchmarks.{name}")
        app.command(help=module.__doc__)(module.main)
        app(arguments, prog_name=f"python -m benchmarks {name}")
        return
    lines = (f"  {benchmark:19}{description}" for benchmark, description in descriptions.items())
    usage = "\n".join(["Usage: python -m benchmarks NAME [OPTIONS]", "", *lines])
    if name != "--help":
        sys.exit(f"unknown benchmark {name!r}\n{usage}")
    print(usage)


if __name__ == "__main__":
    main(*sys.argv[1:])
