"""Command-line options that several benchmarks take."""

from pathlib import Path
from typing import Annotated

import typer

_DATA = typer.Option(exists=True, help="A directory of data sets: .npz files with an array `points`.")

DataOption = Annotated[Path | None, _DATA]
RequiredDataOption = Annotated[Path, _DATA]
OnlyOption = Annotated[list[str] | None, typer.Option(help="Run only these cases, and do not update docs/.")]
BrokersOption = Annotated[str | None, typer.Option(help="A Kafka address; by default a temporary broker.")]
