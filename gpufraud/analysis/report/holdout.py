"""The report's sections about the holdout: curves, the threshold, calibration and segments."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpufraud.analysis.html import charts
from gpufraud.analysis.html.charts import GREY, RED, axis, line, number, span
from gpufraud.analysis.html.page import Chart, Grid, Section, ThresholdControl
from gpufraud.durations import DAY
from gpufraud.evaluation.figures import flagged_figures, money_of, segment_figures
from gpufraud.evaluation.thresholds import DEFAULT_FALSE_POSITIVE_RATE
from gpufraud.evaluation.wording import describe_savings, money
from gpufraud.model.bundle import Bundle
from gpufraud.model.card import Segment
from gpufraud.model.policy import DecisionInput

STEPS = 200
_FIGURES = ("Rows", "Frauds", "AUC", "Average precision")


class Holdout:
    """Scores from the model that had not seen these rows."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, rows = bundle, bundle.holdout
        self._label, self._score, self._amount = rows["label"], rows["score"], rows["amount"]
        self._time = bundle.log.time[rows["row"]]
        self._payments = DecisionInput(self._score, self._amount)
        self._decision = bundle.policy.decision(self._payments)
        self._order = np.argsort(-self._score)

    def sections(self) -> list[Section]:
        by_time = Grid(
            "By period", ("Period", *_FIGURES, "Recall", "Precision"), [*self._by_time()], wide=True
        )
        by_segment = Grid("By segment", ("Segment", *_FIGURES), [*self._by_segment()])
        return [
            Section("Holdout: what reviews buy", [self._control()], self._rule()),
            Section(
                "Holdout: ranking, calibration and segments",
                [*self._curves(), self._calibration(), by_segment, by_time],
            ),
        ]

    def _rule(self) -> str:
        policy, rule = self._bundle.policy, self._bundle.card.config["decision"]
        if policy.review_by_expected_loss:
            cost = money(policy.review_above, self._bundle.schema.currency)
            review = f"where that prevents an expected loss of over {cost}"
        elif rule["reviews_per_day"]:
            review = f"about {rule['reviews_per_day']:,g} transactions a day"
        else:
            rate = rule["false_positive_rate"] or DEFAULT_FALSE_POSITIVE_RATE
            review = f"the highest scores, at a false-positive rate of {100 * rate:g}%"
        decline = f"declines {'where that costs least' if policy.declines else 'none'}"
        if policy.decline_above is not None:
            decline = (
                f"declines at a score above {policy.decline_above:.4g}, which stops "
                f"{100 * rule['decline_false_positive_rate']:g}% of legitimate transactions"
            )
        savings = self._bundle.card.holdout.savings
        saved = f" On the holdout it saves {describe_savings(savings)}." if savings else ""
        return f"This version reviews {review}, and {decline}.{saved}"

    def _control(self) -> ThresholdControl:
        policy = self._bundle.policy
        has_money = bool(self._bundle.schema.amount) and not np.isnan(self._amount).all()
        worth = money_of(self._amount) if has_money else 1
        by_loss = policy.review_by_expected_loss
        stake = policy.stake(self._payments)
        candidates = np.sort(stake)[::-1][_spread(len(stake))]
        thresholds = np.unique([*candidates, policy.review_above])[::-1]
        # Each row's first step; a declined row is flagged wherever the review threshold is.
        declined = self._decision == 2
        first = np.searchsorted(-thresholds, -stake, side="right") * ~declined
        flagged, caught, lost = (
            np.bincount(first, weights, len(thresholds) + 1).cumsum()
            for weights in (None, self._label, self._label * worth)
        )
        days = max(np.ptp(self._time) / DAY, 1 / 24)
        steps: dict[str, Any] = {
            "threshold": charts.rounded(thresholds),
            "flagged": flagged[:-1],
            "caught": caught[:-1],
            "money": lost[:-1] / (lost[-1] or 1),
            "own": int(np.argmax(thresholds == policy.review_above)),
            "rows": len(stake),
            "frauds": caught[-1],
            "declined": int(declined.sum()),
            "declined_frauds": int(self._label[declined].sum()),
            "days": days,
            "stake": "expected loss" if by_loss else "score",
            "has_money": has_money,
        }
        what = "Money" if has_money else "Frauds"
        series = [
            line("", (flagged[:-1] - steps["declined"]) / days, steps["money"]),
            charts.dots("", [], [], RED, size=6) | {"order": -1},
        ]
        x, y = axis("Reviews a day", type="logarithmic"), axis(f"{what} caught", True, min=0, max=1)
        chart = charts.plot(f"{what} caught against review load", series, x, y, height=290)
        return ThresholdControl(steps, chart)

    def _curves(self) -> list[Chart]:
        ranked = -self._score[self._order]
        # Tied rows are flagged together.
        flagged = np.searchsorted(ranked, ranked[_spread(len(ranked))], side="right")
        caught = np.cumsum(self._label[self._order], dtype=float)[flagged - 1]
        recall, bothered, rate = caught / caught[-1], flagged - caught, self._label.mean()
        roc = [
            line("Model", [0, *bothered / bothered[-1]], [0, *recall]),
            line("Chance", [0, 1], [0, 1], GREY),
        ]
        precision = [
            line("Model", recall, caught / flagged),
            line("Chance", [0, 1], [rate] * 2, GREY),
        ]
        false, found, right = (
            axis(name, True, min=0, max=1)
            for name in ("Legitimate rows flagged", "Frauds caught", "Precision")
        )
        return [
            charts.plot("ROC curve", roc, false, found),
            charts.plot("Precision and recall", precision, found, right),
        ]

    def _calibration(self) -> Chart:
        # Bands with equal numbers of expected frauds, so that each point is equally sure.
        expected = np.cumsum(self._score[self._order])
        bands = int(np.clip(self._label.sum() // 15, 3, 15))
        band = np.unique(
            (expected / expected[-1] * bands).astype(int).clip(0, bands - 1), return_inverse=True
        )[1]
        said, seen = (
            np.bincount(band, values[self._order]) / np.bincount(band)
            for values in (self._score, self._label)
        )
        return charts.plot(
            "Calibration",
            [line("Model", said, seen, size=3), line("Perfect", [0, 1], [0, 1], GREY)],
            axis("Mean score", True, min=0, max=1),
            axis("Share of frauds", True, min=0, max=1),
            "Scores were calibrated on these rows, so they are right on average by construction. "
            "The line shows whether low and high scores are right too.",
        )

    def _by_time(self) -> Iterator[list[str]]:
        """Months, or weeks or days where the holdout is too short for two."""
        clock, day = self._bundle.schema.clock, self._time // DAY
        days = np.arange(day[0], day[-1] + 1)
        months = (
            days.astype("datetime64[D]").astype("datetime64[M]") if clock.calendar else days // 30
        )
        period = months if len(days) >= 60 else (days - days[0]) // (7 if len(days) > 7 else 1)
        starts = np.searchsorted(day, days[np.unique(period, return_index=True)[1]])
        for start, end in zip(starts, [*starts[1:], len(day)], strict=True):
            if start < end:
                rows = slice(start, end)
                ends = span(clock.describe(int(t)) for t in self._time[[start, end - 1]])
                at = flagged_figures(
                    self._label[rows], self._decision[rows] > 0, self._amount[rows]
                )
                shares = [number(at[name], ".0%") for name in ("recall", "precision")]
                yield [*_cells(ends, self._figures(rows)), *shares]

    def _by_segment(self) -> Iterator[list[str]]:
        for name, figures in self._bundle.card.holdout.segments.items():
            if 0 < figures["rows"] < len(self._label):
                yield _cells(name, figures)
        amounts = self._amount[~np.isnan(self._amount)]
        if self._bundle.schema.amount and len(amounts):
            edges = np.unique(np.quantile(amounts, [0, 0.25, 0.5, 0.75, 1]))
            band = np.where(np.isnan(self._amount), -1, np.searchsorted(edges[1:-1], self._amount))
            for place in range(len(edges) - 1):
                name = f"amount {edges[place]:,.2f} to {edges[place + 1]:,.2f}"
                yield _cells(name, self._figures(band == place))

    def _figures(self, rows: Any) -> Segment:
        return segment_figures(self._label[rows], self._score[rows])


def _cells(name: str, figures: dict[str, Any]) -> list[str]:
    counts = [f"{figures[key]:,}" for key in ("rows", "frauds")]
    return [name, *counts, *(number(figures[key]) for key in ("roc_auc", "average_precision"))]


def _spread(rows: int) -> np.ndarray:
    """Places in a ranking, dense at its top."""
    return np.unique(np.geomspace(1, rows, STEPS).round().astype(int)) - 1
