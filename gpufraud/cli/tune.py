"""`gpufraud tune`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import gpufraud
from gpufraud.cli import STARTED
from gpufraud.cli.display import print_json, shown_progress
from gpufraud.cli.options import AsJson, Source, given, with_data_options
from gpufraud.cli.summary import describe_card


@with_data_options
def tune(
    source: Source,
    options: dict[str, Any],
    name: Annotated[str | None, Option(help="The model's name in the registry.")] = None,
    budget: Annotated[str | None, Option(help="Wall time for the whole command; 300s.")] = None,
    trials: Annotated[int | None, Option(help="A number of trials, in place of a budget.")] = None,
    from_model: Annotated[
        str | None, Option("--from", help="Reuse this version's roles, entities and policy.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="Work on this Dask cluster.")] = None,
    as_json: AsJson = False,
) -> None:
    """Clean the data, build features, tune XGBoost and register the best model."""
    options |= given(name=name, budget=budget, trials=trials, scheduler=scheduler)
    try:
        with shown_progress() as progress:
            run = gpufraud.tune(
                source, from_model=from_model, progress=progress, started=STARTED, **options
            )
    except KeyboardInterrupt:
        print("Stopped. Finished trials are kept: run the same command to go on.", file=sys.stderr)
        raise Exit(130) from None
    if warning := run.card.chance_warning:
        print(f"\n{warning}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(run.summary())
        return
    program = _as_the_user_would_type_it()
    print(f"\nRegistered {run.model} as {run.alias}, in {run.seconds:.0f} s.\n")
    print(*describe_card(run.card), sep="\n")
    if run.report:
        print(f"\nReport     {run.report}")
    print(f"\nScore a file   {program} score {run.model} FILE --out scores.csv")
    if run.alias == "production":  # by its name, so that the service follows promotions
        print(f"Serve it       {program} serve {run.model.partition(':')[0]}")
    else:
        print(f"Serve it       {program} serve {run.model}")
        print(f"Promote it     {program} models promote {run.model}")


def _as_the_user_would_type_it() -> str:
    """The program's path, where its environment is not the active one."""
    own, on_path = Path(sys.argv[0]), shutil.which("gpufraud")
    if own.stem != "gpufraud" or (on_path and Path(on_path).resolve() == own.resolve()):
        return "gpufraud"
    return shlex.quote(str(own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own))
