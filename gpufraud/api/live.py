"""`ingest`, `monitor` and `decisions`: the verbs on a model's live state."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufraud.data.io.files import check_output, write_table
from gpufraud.errors import InputError
from gpufraud.registry import Registry
from gpufraud.serving.monitoring.decision_log import decision_log
from gpufraud.serving.monitoring.report import report
from gpufraud.serving.monitoring.results import Health
from gpufraud.serving.replay import Replay
from gpufraud.serving.rules.compiled import tracked
from gpufraud.serving.state import ingest as ingesting
from gpufraud.serving.state.ingest import Ingested
from gpufraud.serving.state.stores import Store, existing_store, open_store, required_store
from gpufraud.serving.versions import Served, resolve


def ingest(
    model: str, *files: Any, labels: Any = None, state: str | None = None, score: bool = False
) -> Ingested:
    """Add transactions (a file or frame, then its side files) and chargebacks to live history.

    With `score`, rows without an answer get the one that the service would have given.

    >>> gpufraud.ingest("payments", later).added == len(later)
    True
    >>> gpufraud.ingest("payments", later).added
    0
    """
    if not files and labels is None:
        raise InputError("give a transaction file, or a chargeback file with --labels")
    served = resolve(model)
    store = existing_store(served.name, state) or open_store(served.name, state)
    replay = Replay(served, files) if score else None
    ingested = _ingest(served, store, files, labels)
    return replace(ingested, scored=replay.run(store)) if replay else ingested


def _ingest(served: Served, store: Store, files: Sequence[Any], labels: Any) -> Ingested:
    if store.exists() and (rules := served.with_rules(store).indexed_rules):
        with suppress(InputError):  # a file need not have the columns that only rules need
            return ingesting.ingest(replace(served, bundle=tracked(rules)), store, files, labels)
        if files:
            served = replace(served, bundle=tracked(ingesting.rules_fed_by(files, rules)))
    return ingesting.ingest(served, store, files, labels)


def monitor(
    model: str, state: str | None = None, *, since: str | None = None, by: str | Sequence[str] = ()
) -> Health:
    """A version's live figures beside its holdout's. `problems` is empty if all is well.

    The figures cover the latest 90 days of traffic, or `since`, such as "7d"; the alarms stay the
    same. `by` names columns that are kept in clear, or `day`, `week` or `month`.

    >>> replayed = gpufraud.ingest("payments", later, score=True)
    >>> health = gpufraud.monitor("payments", by="day")
    >>> health.answered == sum(day.rows for day in health.by["day"].values()) == len(later)
    True
    >>> health.batch.different
    0
    """
    served = resolve(model)
    store = required_store(served.name, state)
    return report(served, store, since, [by] if isinstance(by, str) else by)


def decisions(
    model: str, out: str | Path | None = None, state: str | None = None, *, since: str | None = None
) -> Any:
    """The first answers of every version of the model, in the order given.

    Returns a frame, or writes to `out` and returns the Arrow table that was written. `since`, such
    as "1d", limits it to the answers of that last period, by the server's clock.

    >>> added = gpufraud.ingest("payments", later)  # a state, but no answer yet
    >>> list(gpufraud.decisions("payments").columns)[:2]
    ['id', 'answered_at']
    """
    if out:
        check_output(Path(out))
    name = Registry().resolve(model).name
    log = decision_log(required_store(name, state), since)
    if not out:
        return log.to_pandas()
    write_table(log, Path(out))
    return log
