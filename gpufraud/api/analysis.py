"""`profile` and `compare`: looking at data and at models, without registering anything."""

import secrets
import time
from pathlib import Path
from typing import Any

from gpufraud.analysis.leaderboard.ranking import Leaderboard, compare_models
from gpufraud.analysis.profile.page import Profile, make_profile
from gpufraud.data.io.files import written_whole
from gpufraud.engine import memory_advice
from gpufraud.errors import InputError
from gpufraud.progress import Progress
from gpufraud.training.budget import Budget
from gpufraud.training.selection.pipeline import select_features
from gpufraud.training.sources import configure, read_training_data


def profile(
    source: Any,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Profile:
    """Findings and charts, as one HTML page. Arguments are `tune`'s, but no label is needed."""
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the page's name must end in .html")
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    config, frame = configure(source, data, options)
    with memory_advice():
        loaded = read_training_data(config, frame, hash_key, progress, needs_label=False)
        result = make_profile(loaded, hash_key, progress)
    if out:
        with written_whole(Path(out)) as partial:
            partial.write_text(result.html, "utf-8")
    return result


def compare(
    source: Any,
    *,
    data: str | Path | None = None,
    undersample: bool = False,
    trim_outliers: bool = False,
    progress: Progress | None = None,
    started: float | None = None,
    **options: Any,
) -> Leaderboard:
    """A leaderboard of untuned models on `tune`'s features and holdout. Arguments are `tune`'s.

    `undersample` balances the training rows, and `trim_outliers` drops their outliers.
    """
    started = time.monotonic() if started is None else started
    progress, hash_key = progress or Progress(), secrets.token_hex(16)
    config, frame = configure(source, data, options)
    budget = Budget.of(config.search, started)
    with memory_advice():
        loaded = read_training_data(config, frame, hash_key, progress)
        feature_table = select_features(loaded, hash_key, budget, progress)
        loaded.table.engine.release()
        return compare_models(feature_table, budget, progress, undersample, trim_outliers)
