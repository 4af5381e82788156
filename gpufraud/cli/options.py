"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpufraud.errors import InputError

Source = Annotated[
    str,
    Argument(help="A data file, a YAML config, or a preset: demo, ieee-cis, handbook or ulb."),
]
SideTables = Annotated[
    list[Path] | None, Argument(help="Files with more columns, such as customers.csv.")
]
ModelRef = Annotated[str, Argument(help="NAME:3, NAME@alias, or NAME for its production version.")]
State = Annotated[
    str | None, Option(help="The live state's folder, or a redis:// URL; or GPUFRAUD_STATE.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda.")]
Labels = Annotated[
    Path | None, Option(help="A chargeback file: ids, with an optional report time and verdict.")
]
LabelsAsOf = Annotated[
    str | None,
    Option(metavar="TIME|final", help="When the labels were taken; younger rows are not measured."),
]


def _data_options(
    data: Annotated[Path | None, Option(help="The folder with a preset's files.")] = None,
    label: Annotated[str | None, Option(help="The column that marks frauds.")] = None,
    time: Annotated[str | None, Option(help="The time column, or DATE,TIME.")] = None,
    time_unit: Annotated[str | None, Option(help="For a numeric time: s, ms, h or d.")] = None,
    id: Annotated[str | None, Option(help="The transaction's id; '' for none.")] = None,
    amount: Annotated[str | None, Option(help="The amount column; '' for none.")] = None,
    entity: Annotated[
        list[str] | None,
        Option(help="COL[,COL...] that identify a card, device or merchant. Repeatable."),
    ] = None,
    label_delay: Annotated[str | None, Option(help="The wait for a chargeback; 30d.")] = None,
    labels: Labels = None,
    device: Device = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any config setting, in YAML. Repeatable."),
    ] = None,
) -> dict[str, Any]:
    from gpufraud.config import parse_yaml

    options = {}
    for setting in settings or ():
        key, is_pair, text = setting.partition("=")
        if not is_pair:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
        # YAML reserves these marks, which begin a time format, or are a decimal comma or a star.
        is_literal = text[:1] in ("", "%", ",", "*")
        options[key] = text if is_literal else parse_yaml(text, f"--set {key}")
    flags = {
        "data": data,
        "label": label,
        "time": time and time.split(","),
        "time_unit": time_unit,
        "id": id,
        "amount": amount,
        "entity": entity or None,
        "label_delay": label_delay,
        "labels": labels,
        "device": device,
    }
    return options | given(**flags)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that describe data, and side tables after its `source`. It
    receives them as the dict `options`."""
    shared = inspect.signature(_data_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    if own[0].name == "source":
        own.insert(1, own[0].replace(name="side_tables", annotation=SideTables, default=None))

    @functools.wraps(command)
    def wrapper(**flags: Any) -> None:
        options = _data_options(**{name: flags.pop(name) for name in shared})
        if tables := flags.pop("side_tables", None):
            from gpufraud.training.sources import with_side_tables

            options = with_side_tables(options, tables)
        command(options=options, **flags)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper
