"""`gpufraud init`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import gpufraud
from gpufraud.cli.display import print_json, shown_progress
from gpufraud.cli.options import with_data_options


@with_data_options
def init(
    options: dict[str, Any],
    files: Annotated[
        list[Path] | None, Argument(help="The transactions, then any side files.")
    ] = None,
    out: Annotated[Path | None, Option(help="By default, the data's name with .yaml.")] = None,
    from_model: Annotated[
        str | None, Option("--from", help="Declare the entities and features that a version found.")
    ] = None,
    schema: Annotated[
        bool, Option("--schema", help="Print the JSON Schema of a config instead.")
    ] = False,
) -> None:
    """Write a commented config with the roles inferred from your files."""
    if schema:
        print_json(gpufraud.config_schema())
        return
    with shown_progress() as progress:
        path = gpufraud.init(
            *files or (), out=out, from_model=from_model, progress=progress, **options
        )
    print(f"Wrote {path}. Check it, then run: gpufraud tune {shlex.quote(str(path))}")
