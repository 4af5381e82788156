"""`gpufraud features` and `gpufraud simulate`: the commands that write data files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpufraud
from gpufraud.cli.display import shown_progress
from gpufraud.cli.options import Source, given, with_data_options


@with_data_options
def features(
    source: Source,
    options: dict[str, Any],
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    scheduler: Annotated[
        str | None, Option(help="Build them on this Dask cluster, from a folder of parts.")
    ] = None,
) -> None:
    """Write the id and every feature of each row."""
    options |= given(scheduler=scheduler)
    with shown_progress() as progress:
        table = gpufraud.build_features(source, out=out, progress=progress, **options)
    print(f"Wrote {table.num_columns - 1} features of {len(table):,} rows to {out}")


def simulate(
    out: Annotated[Path, Option(help="A .csv or .parquet file, or a folder.")],
    like: Annotated[
        str, Option(help="handbook, ieee-cis (Kaggle's four files) or processor (a raw export).")
    ] = "handbook",
    days: int | None = None,
    customers: int | None = None,
    terminals: int | None = None,
    seed: int = 0,
) -> None:
    """Write simulated transactions with planted fraud."""
    sizes = given(days=days, customers=customers, terminals=terminals, seed=seed)
    for path, rows in gpufraud.simulate(out, like, **sizes).items():
        print(f"Wrote {rows:,} rows to {path}")
