"""`profile` and `compare`: looking at data and at models, without registering anything."""

import secrets
import time
from pathlib import Path
from typing import Any

from gpufraud.analysis.html.output import check_page_name, write_page
from gpufraud.analysis.leaderboard.ranking import Leaderboard, compare_models
from gpufraud.analysis.profile.page import Profile, make_profile
from gpufraud.engine import memory_advice
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.selection.pipeline import select_features
from gpufraud.training.sources import configure, read_training_data, with_side_tables


def profile(
    source: Any,
    *side_tables: Any,
    data: str | Path | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Profile:
    """Findings and charts, as one HTML page. Arguments are `tune`'s, but no label is needed.

    >>> profile = gpufraud.profile(payments, label_delay="7d", out="profile.html")
    >>> any("CUSTOMER_ID" in finding for finding in profile.findings)
    True
    """
    check_page_name(out)
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    config, frame = configure(source, data, with_side_tables(options, side_tables))
    with memory_advice():
        loaded = read_training_data(config, frame, hash_key, progress, needs_label=False)
        result = make_profile(loaded, hash_key, progress)
    write_page(result.html, out)
    return result


def compare(
    source: Any,
    *side_tables: Any,
    data: str | Path | None = None,
    out: str | Path | None = None,
    undersample: bool = False,
    trim_outliers: bool = False,
    progress: Progress | None = None,
    started: float | None = None,
    **options: Any,
) -> Leaderboard:
    """A leaderboard of untuned models on `tune`'s features and holdout. Arguments are `tune`'s.

    `undersample` balances the training rows, and `trim_outliers` drops their outliers.

    >>> board = gpufraud.compare(later, label_delay="7d", budget="1s", out="board.html")
    >>> "XGBoost" in [entry.model for entry in board.models]
    True
    """
    check_page_name(out)
    started = time.monotonic() if started is None else started
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    config, frame = configure(source, data, with_side_tables(options, side_tables))
    budget = Budget.of(config.search, started)
    with memory_advice():
        loaded = read_training_data(config, frame, hash_key, progress)
        feature_table = select_features(loaded, hash_key, budget, progress)
        loaded.table.engine.release()
        board = compare_models(feature_table, budget, progress, undersample, trim_outliers)
    write_page(board.html, out)
    return board
