"""How a served version is doing, worked out from the live state alone."""

import time
from typing import Any

import numpy as np

from gpufraud.data.times import Clock
from gpufraud.durations import DAY, HOUR, SECOND
from gpufraud.evaluation.figures import flagged_figures
from gpufraud.evaluation.metrics import without_nan
from gpufraud.features.history.log import FRAUD, NOT_FRAUD, outcome_events
from gpufraud.model import drift
from gpufraud.model.bundle import Bundle
from gpufraud.serving.answers import is_drawn
from gpufraud.serving.monitoring.consistency import compare_with_batch, samples_of, unpacked
from gpufraud.serving.state.live_log import LiveLog, live_log
from gpufraud.serving.state.reading import read_records
from gpufraud.serving.state.records import Records, transaction_keys
from gpufraud.serving.state.retention import EXPIRED
from gpufraud.serving.state.scoring_history import shortest_hole
from gpufraud.serving.state.stores import Store
from gpufraud.serving.versions import Served

_DRIFT_ROWS = range(100, 10_000)  # the fewest that say anything, and the latest that are used
_FRAUDS_OVERDUE = 20
_STRAY_ROWS = 5


def report(served: Served, store: Store) -> dict[str, Any]:
    bundle, records = served.bundle, read_records(store)
    live = live_log(bundle, served.number, records)
    outcomes, answers = _Outcomes(live, bundle), records.first_answers()
    own = answers[answers["version"] == served.number]
    expired = live.documents.get(EXPIRED, {}).get("before")
    found = {
        "model": served.ref,
        "answered": len(own),
        "live_rows": int((live.arrived > 0).sum()),
        "labels": len(records.of("labels")),
        "expired_before": Clock().describe(expired) if expired else None,
        "losses": _losses(records),
        "batch": compare_with_batch(served, records, live),
        "holes": _holes(live, bundle, outcomes.now),
        "unlogged_columns": live.unlogged,
        "label_feed": outcomes.feed(),
        "performance": outcomes.figures(own, own["decision"], own["amount"]),
        "drift": _drift(served, records, own["score"]),
        "shadows": _shadows(served.name, records.of("shadows"), answers, outcomes),
    }
    return without_nan(found | {"problems": _problems(found)})


class _Outcomes:
    """What is known of each row today, whenever it became known."""

    def __init__(self, live: LiveLog, bundle: Bundle) -> None:
        self._live, self._bundle, log = live, bundle, live.log
        stray = min(_STRAY_ROWS, int((live.arrived > 0).sum()) // 2)
        self.now = int(log.time[-1 - stray])  # a few wrong times do not move it
        events = outcome_events(log.time, log.declined, log.verdicts, bundle.featurizer.delay, np)
        reported, withdrawn = (
            np.bincount(events[k][0], minlength=len(log)) for k in (FRAUD, NOT_FRAUD)
        )
        self._is_fraud = reported > withdrawn
        self._is_mature = log.time <= self.now - bundle.featurizer.delay

    def figures(
        self, answers: np.ndarray, decision: np.ndarray, amount: np.ndarray
    ) -> dict[str, Any]:
        """`so_far` counts a young row without a report as legitimate; `mature` leaves it out."""
        rows = self._live.rows_of(answers)
        has_outcome = (rows >= 0) & ~self._live.log.declined[rows]

        def of(used: np.ndarray) -> dict[str, Any]:
            fraud = self._is_fraud[rows[used]]
            figures = flagged_figures(fraud, decision[used] > 0, amount[used])
            return {"rows": int(used.sum()), "frauds": int(fraud.sum()), **figures}

        return {"so_far": of(has_outcome), "mature": of(has_outcome & self._is_mature[rows])}

    def feed(self) -> dict[str, Any]:
        """Stalled, if the mature rows since the last reported one should hold many frauds."""
        log, card = self._live.log, self._bundle.card
        last = int(log.verdicts.row[log.verdicts.fraud].max(initial=0))
        waiting = (self._is_mature & ~log.declined & (self._live.arrived > 0))[last + 1 :].sum()
        overdue = float(waiting * card.frauds / card.rows)
        return {
            "last_reported": self._bundle.schema.clock.describe(int(log.time[last])),
            "frauds_overdue": round(overdue, 1),
            "stalled": overdue >= _FRAUDS_OVERDUE,
        }


def _holes(live: LiveLog, bundle: Bundle, now: int) -> list[dict[str, Any]]:
    """Silences after training that are far longer than any within it."""
    trained, describe = bundle.log.time, bundle.schema.clock.describe
    longest = shortest_hole(bundle)
    times = live.log.time[(live.log.time >= trained[-1]) & (live.log.time <= now)].tolist()
    return [
        {
            "from": describe(times[at]),
            "to": describe(times[at + 1]),
            "hours": (times[at + 1] - times[at]) // HOUR,
        }
        for at in np.flatnonzero(np.diff(times) > longest)
    ]


def _losses(records: Records) -> list[dict[str, Any]]:
    """The failovers of the last week that lost writes, as each worker that noticed saw them."""
    since = time.time() * SECOND - 7 * DAY
    return [
        {"found": Clock().describe(found_at), "writes": blocks, "restored": restored}
        for _, found_at, blocks, restored in records.of("losses").tolist()
        if found_at > since
    ]


def _drift(served: Served, records: Records, scores: np.ndarray) -> dict[str, Any] | None:
    bundle, samples = served.bundle, samples_of(served, records)
    if samples is None or len(samples) < _DRIFT_ROWS.start or not bundle.distributions:
        return None
    # A worker keeps all of its first answers, which would otherwise outweigh the days since.
    drawn = samples[is_drawn(samples["id"])]
    samples = drawn if len(drawn) >= 2 * _DRIFT_ROWS.start else samples
    names, samples = bundle.featurizer.names, samples[-_DRIFT_ROWS.stop :]
    expected = bundle.distributions["shares"]
    seen = drift.shares(unpacked(samples, "bins", np.uint8, len(names)))
    shifts = drift.stability_index(expected, seen)
    held_out = drift.distributions(bundle.holdout["score"][None])
    served_shares = drift.shares(drift.bins(scores[None, -_DRIFT_ROWS.stop :], held_out["edges"]))
    return {
        "rows": len(samples),
        "score": float(drift.stability_index(held_out["shares"], served_shares)[0]),
        "features": [
            {
                "feature": names[place],
                "psi": float(shifts[place]),
                "missing": float(seen[place, drift.MISSING_BIN]),
                "missing_in_training": float(expected[place, drift.MISSING_BIN]),
            }
            for place in np.argsort(-shifts)
        ],
    }


def _shadows(name: str, shadows: np.ndarray, answers: np.ndarray, outcomes: _Outcomes) -> list[Any]:
    compared = []
    for number in np.unique(shadows["version"]).tolist():
        own = shadows[shadows["version"] == number]
        keys = transaction_keys(own), transaction_keys(answers)
        _, in_own, in_answers = np.intersect1d(*keys, return_indices=True)
        decision, answered = own["decision"][in_own], answers[in_answers]
        compared.append(
            {
                "model": f"{name}:{number}",
                "rows": len(answered),
                "same_decision": int((decision == answered["decision"]).sum()),
                "shadow": outcomes.figures(answered, decision, answered["amount"]),
                "answers": outcomes.figures(answered, answered["decision"], answered["amount"]),
            }
        )
    return compared


def _problems(found: dict[str, Any]) -> list[str]:
    problems = [
        f"history has a hole of {hole['hours']:,} hours, from {hole['from']} to {hole['to']}; "
        "fill it with `gpufraud ingest`"
        for hole in found["holes"]
    ]
    problems += dict.fromkeys(
        "the store lost its last {writes:,} writes on {found}, and a worker restored {restored:,}; "
        "ingest that day's export to be sure of the rest".format(**loss)
        for loss in found["losses"]
    )
    if columns := found["unlogged_columns"]:
        problems.append(f"some live rows lack {', '.join(columns)}; add it with `gpufraud ingest`")
    if different := found["batch"]["different"]:
        names = ", ".join(list(found["batch"]["features"])[:3]) or "history features"
        problems.append(f"{different:,} answers used other values than batch computes, of {names}")
    if (feed := found["label_feed"])["stalled"]:
        problems.append(
            f"the label feed has stalled: no transaction after {feed['last_reported']} was "
            f"reported as fraud, where about {feed['frauds_overdue']:.0f} are due"
        )
    return problems
