"""The plain sentences that `evaluate` and `backtest` lead with."""

from collections.abc import Collection, Mapping, Sequence

from gpufraud.data.io.raw import among
from gpufraud.evaluation.baselines.comparison import Against, EqualLoad
from gpufraud.evaluation.baselines.reading import Baseline
from gpufraud.evaluation.figures import FEWEST_OF_EACH_CLASS
from gpufraud.evaluation.intervals import Interval
from gpufraud.evaluation.performance import NEVER, Performance
from gpufraud.evaluation.wording import FIGURE_NAMES, describe_savings, interval, money, number


def findings(whole: Performance, currency: str | None) -> list[str]:
    sentences = []
    for name, baseline in whole.baselines.items():
        sentences += [lead(name, baseline), *_equal_load(name, baseline, currency)]
    if whole.savings:
        sentences.append(
            f"Against approving everything it saves {describe_savings(whole.savings)}."
        )
    return sentences


def lead(name: str, baseline: Against) -> str:
    """Whether the model's lead in ranking is real."""
    comparison = baseline.comparison
    figure = comparison.figures[comparison.decided_by]
    if min(baseline.frauds, baseline.rows - baseline.frauds) < FEWEST_OF_EACH_CLASS:
        return (
            f"With {baseline.frauds:,} frauds in {baseline.rows:,} rows, it is too early to say "
            f"whether the model or {name} is better."
        )
    opening = {
        "better": f"The model ranks frauds better than {name}, and the lead is real",
        "worse": f"The model ranks frauds worse than {name}, and not by chance",
    }.get(comparison.verdict, f"Neither the model nor {name} is clearly better; it may be chance")
    return (
        f"{opening}: {FIGURE_NAMES[comparison.decided_by]} {figure.candidate:.3f} against "
        f"{figure.baseline:.3f} (the difference, {interval(figure.interval, '+.3f')})."
    )


def retraining_advice(
    every: str, schedules: Mapping[str, Against], currency: str | None
) -> list[str]:
    """`schedules` are in the order of their intervals."""
    never = schedules[NEVER]
    load, figure = never.equal_load, never.comparison.figures["average_precision"]
    worth = "" if load.saved is None else f", and saves {_gain(load.saved, currency)} it"
    sentences = [
        f"Beside never retraining, retraining every {every} has an average precision of "
        f"{number(figure.candidate)} against {number(figure.baseline)} within periods. At equal "
        f"load it catches {load.model.frauds:,} frauds against {load.baseline.frauds:,}{worth}."
    ]
    enough = every
    for name, rarer in schedules.items():
        if rarer.comparison.verdict == "better":
            advice = f"Retrain every {enough}: {_schedule(name)} ranks frauds clearly worse."
            return [*sentences, advice]
        enough = name
    return [*sentences, "Over these periods, retraining does not clearly improve the ranking."]


def _schedule(name: str) -> str:
    return "never retraining" if name == NEVER else f"every {name}"


def input_notes(baselines: Sequence[Baseline], used: Collection[str]) -> list[str]:
    return [
        f"The model reads {each.column} too, so it needs that score. To see it stand alone, tune "
        "with the column under `ignore`."
        for each in baselines
        if each.column and among(used)(each.column)
    ]


def _equal_load(name: str, baseline: Against, currency: str | None) -> list[str]:
    load: EqualLoad = baseline.equal_load
    if not load.flagged:
        return [f"{name} gives every row the same score, so it picks none to review."]
    ours, theirs = load.model, load.baseline
    sentences = [
        f"With {load.flagged:,} rows flagged by each, the model catches {ours.frauds:,} frauds and "
        f"{name} {theirs.frauds:,}; {ours.alone:,} are the model's alone, and {theirs.alone:,} "
        f"only {name} catches."
    ]
    if load.saved is not None:
        chance = "" if _is_clear(load.saved_interval) else ", which may be chance"
        sentences.append(
            f"At that load the model saves {_gain(load.saved, currency)} {name} "
            f"({interval(load.saved_interval, '+,.0f')}){chance}."
        )
    return sentences


def _gain(saved: float, currency: str | None) -> str:
    return f"{money(abs(saved), currency)} {'over' if saved >= 0 else 'less than'}"


def _is_clear(ends: Interval) -> bool:
    low, high = ends
    return low is not None and high is not None and not low <= 0 <= high
