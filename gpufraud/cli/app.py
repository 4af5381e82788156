"""The `gpufraud` command and its subcommands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from gpufraud import __version__
from gpufraud.cli import (
    analysis,
    bundle,
    data,
    doctor,
    evaluation,
    importing,
    init_config,
    live,
    lookup,
    models,
    monitor,
    rules,
    score,
    tune,
)
from gpufraud.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(tune.tune)
app.command()(score.score)
app.command()(evaluation.evaluate)
app.command()(evaluation.backtest)
app.command()(live.serve)
app.command()(live.ingest)
app.command()(monitor.monitor)
app.command()(live.decisions)
app.command()(lookup.explain)
app.command()(lookup.history)
app.command()(bundle.bundle)
app.add_typer(models.app, name="models")
app.add_typer(rules.rules, name="rules")
app.add_typer(rules.lists, name="lists")
app.command()(analysis.profile)
app.command()(analysis.compare)
app.command()(init_config.init)
app.command()(data.features)
app.command()(data.simulate)
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """From a labelled transaction file to a served fraud model. Try: gpufraud tune demo"""


@contextmanager
def _without_sklearn() -> Iterator[None]:
    """XGBoost imports scikit-learn if it can: a second's work, for classes that we do not use."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules["sklearn"] is None:
            del sys.modules["sklearn"]


def run() -> None:
    words = sys.argv[1:]
    if words[:1] in (["tune"], ["backtest"], ["init"], ["features"]) and "--help" not in words:
        with importing(), _without_sklearn():  # only now, since an anomaly score needs it
            import xgboost  # noqa: F401
    # These import XGBoost late, and for a large file not at all.
    only_scores = words[:1] in (["score"], ["evaluate"]) or words[:2] == ["rules", "test"]
    try:
        with _without_sklearn() if only_scores else nullcontext():
            app(prog_name="gpufraud")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
