"""`ingest`, `monitor` and `decisions`: the verbs on a model's live state."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufraud.data.io.files import check_output, write_table
from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.monitoring.decision_log import decision_log
from gpufraud.serving.monitoring.report import report
from gpufraud.serving.state import ingest as ingesting
from gpufraud.serving.state.ingest import Ingested
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.stores import existing_store, open_store, required_store
from gpufraud.serving.versions import resolve


def ingest(model: str, *files: Any, labels: Any = None, state: str | None = None) -> Ingested:
    """Add transactions (a file or frame, then its side files) and chargebacks to live history.

    >>> gpufraud.ingest("payments", later).added == len(later)
    True
    >>> gpufraud.ingest("payments", later).added
    0
    """
    if not files and labels is None:
        raise InputError("give a transaction file, or a chargeback file with --labels")
    served = resolve(model)
    store = existing_store(served.name, state) or open_store(served.name, state)
    if store.exists() and (indexed := served.with_rules(store).indexed) is not served.bundle:
        with suppress(InputError):  # a file need not have the columns that only rules need
            return ingesting.ingest(replace(served, bundle=indexed), store, files, labels)
    return ingesting.ingest(served, store, files, labels)


def monitor(model: str, state: str | None = None) -> dict[str, Any]:
    """The version's health. `problems` is empty if all is well.

    >>> added = gpufraud.ingest("payments", later)
    >>> gpufraud.monitor("payments")["live_rows"] == len(later)
    True
    """
    served = resolve(model)
    return report(served, required_store(served.name, state))


def decisions(model: str, out: str | Path | None = None, state: str | None = None) -> Any:
    """The first answers of every version of the model, in the order given.

    Returns a frame, or writes to `out` and returns the Arrow table that was written.

    >>> added = gpufraud.ingest("payments", later)  # a state, but no answer yet
    >>> list(gpufraud.decisions("payments").columns)[:2]
    ['id', 'answered_at']
    """
    if out:
        check_output(Path(out))
    name = Registry().resolve(model).name
    log = decision_log(
        name, read_records(required_store(name, state), kinds=("answers", "shadows", "documents"))
    )
    if not out:
        return log.to_pandas()
    write_table(log, Path(out))
    return log
