"""`backtest`: what a model would have done, had it been in use and retrained as time went by."""

import secrets
import time
from pathlib import Path
from typing import Any

from gpufraud.analysis.html.output import check_page_name, write_page
from gpufraud.analysis.performance.pages import backtest_page
from gpufraud.cluster.backend import backend_for
from gpufraud.data.hashing import Hasher
from gpufraud.data.inputs import Frames
from gpufraud.durations import parse_duration
from gpufraud.engine import memory_advice
from gpufraud.evaluation.baselines.reading import named, read_baselines
from gpufraud.evaluation.performance import Backtest
from gpufraud.progress import Progress
from gpufraud.registry import Registry
from gpufraud.training.backtest.results import run_backtest
from gpufraud.training.budget import Budget
from gpufraud.training.sources import configure, read_training_data, with_side_tables


def backtest(
    source: Any,
    *side_tables: Any,
    every: str = "30d",
    periods: int | None = None,
    baseline: Any = None,
    out: str | Path | None = None,
    data: str | Path | None = None,
    from_model: str | None = None,
    progress: Progress | None = None,
    started: float | None = None,
    **options: Any,
) -> Backtest:
    """Walk forward through the source, retraining `every` so often on what was known by then.

    By default the periods fill the last two thirds of the time. `baseline` and `out` are those of
    `evaluate`, and the other arguments are `tune`'s. Nothing is registered.

    >>> options = {"entity": "TERMINAL_ID", "label_delay": "7d", "trials": 1, "max_trees": 20}
    >>> result = gpufraud.backtest(payments, every="7d", periods=2, **options)
    >>> [period.trained_until < period.start for period in result.periods]
    [True, True]
    """
    started = time.monotonic() if started is None else started
    check_page_name(out)
    parse_duration(every)
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    earlier = Registry().resolve(from_model).load() if from_model else None
    config, frame = configure(source, data, with_side_tables(options, side_tables), earlier)
    budget = Budget.of(config.search, started)
    with memory_advice(), backend_for(config, progress) as backend:
        loaded = read_training_data(config, frame, hash_key, progress, backend=backend)
        main = frame.transactions if isinstance(frame, Frames) else frame
        sources = [config.files] * bool(config.files) if main is None else [main]
        baselines = read_baselines(named(baseline), sources, loaded.table, Hasher(hash_key))
        result = run_backtest(
            loaded, baselines, every, periods, hash_key, budget, progress, backend
        )
    if out:
        write_page(backtest_page(result), out)
    if budget.left() < -max(3, budget.seconds / 10):
        progress.note(
            f"The smallest possible backtest of this data needs about {budget.spent():.0f}s, more "
            "than the budget."
        )
    return result
