"""When `monitor` raises the alarm, on made-up decisions with one change each."""

from dataclasses import replace

import numpy as np
import pytest

from gpufraud.data.columns import Coded
from gpufraud.data.times import NO_TIME, Clock
from gpufraud.durations import DAY, HOUR
from gpufraud.evaluation.outcomes import Outcomes
from gpufraud.features.history.log import EventLog, Verdicts
from gpufraud.serving.monitoring.alarms.answered import Answered
from gpufraud.serving.monitoring.alarms.evidence import Baseline
from gpufraud.serving.monitoring.alarms.flagged import check_flagged
from gpufraud.serving.monitoring.alarms.performance import check_performance
from gpufraud.serving.monitoring.alarms.report_delays import share_reported
from gpufraud.serving.monitoring.alarms.silence import check_silence

NOW, ROWS, LONGEST_DELAY = 60 * DAY, 60_000, 40 * DAY


def traffic(seed=1, rate=0.01, recall=0.85, pending=True):
    """Sixty days. A fraud is reported at any time within forty."""
    rng = np.random.default_rng(seed)
    time, fraud = np.sort(rng.integers(NOW, size=ROWS)), rng.random(ROWS) < rate
    flagged = rng.random(ROWS) < np.where(fraud, recall, 0.01)
    reported = np.minimum((NOW - time) / LONGEST_DELAY, 1) if pending else np.ones(ROWS)
    label = (fraud & (rng.random(ROWS) < reported)).astype(float)
    bins = rng.integers(50, size=ROWS)
    keys = {"device": rng.integers(1, 20_000, ROWS), "bin": bins + 1}
    clear = {"bin": Coded(bins, np.arange(51)), "country": Coded(bins % 3, np.arange(3))}
    return Answered(Outcomes(label, time, np.ones(ROWS), keys), flagged * 1, reported, clear)


BASELINE = Baseline(traffic(0, pending=False), Clock(), 30 * DAY, ["bin", "country"])


def with_missed(live, rows):
    live.outcomes.label[rows], live.decision[rows] = 1, 0
    return live


def kinds(live, by_model=None):
    by_model = live.decision if by_model is None else by_model
    alarms = check_performance(BASELINE, live, NOW)[0] + check_flagged(
        BASELINE, live, by_model, NOW
    )
    return [alarm.kind for alarm in alarms]


def test_traffic_like_the_holdouts_is_quiet():
    for seed in range(1, 21):
        assert check_performance(BASELINE, traffic(seed), NOW) == ([], [])
        assert kinds(traffic(seed)) == []
    assert kinds(traffic().take(slice(0))) == []


def test_a_fall_in_recall_is_an_alarm_and_a_wave_that_is_caught_is_none():
    [alarm], segments = check_performance(BASELINE, traffic(recall=0.5), NOW)
    assert (alarm.value, alarm.usual) == pytest.approx((0.5, 0.85), abs=0.08) and not segments
    assert "performance" not in kinds(traffic(rate=0.03))


def test_stopping_the_flagged_payments_is_no_alarm_though_recall_is_nil():
    live = traffic()
    live.outcomes.label[live.flagged], live.reported[live.flagged] = np.nan, 0
    assert kinds(live) == []


def test_a_young_attack_is_named_once_thanks_to_the_reports_still_to_come():
    rows = np.arange(ROWS - 6500, ROWS - 500, 500)
    live = with_missed(traffic(), rows)
    live.clear["bin"].codes[rows], live.clear["country"].codes[rows] = 50, 0
    live.outcomes.keys["bin"][rows] = 51
    [alarm], [segment] = check_performance(BASELINE, live, NOW)
    assert (segment.column, segment.value, segment.missed) == ("bin", "50", 12)
    assert "12 have bin 50" in alarm.text
    assert kinds(replace(live, reported=np.ones(ROWS))) == []


def test_an_attack_is_an_alarm_even_after_a_small_holdout():
    small = Baseline(
        traffic(0, recall=0.5, pending=False).last(2 * DAY, NOW), Clock(), DAY, ["bin"]
    )
    rows = np.arange(ROWS - 6000, ROWS, 60)
    live = with_missed(traffic(recall=0.5, pending=False), rows)
    live.clear["bin"].codes[rows] = 50
    assert check_performance(small, live, NOW)[0]


@pytest.mark.parametrize(("length", "expected"), [(15, []), (300, ["performance"])])
def test_one_devices_run_is_bad_luck_unless_it_is_very_long(length, expected):
    rows = np.linspace(ROWS - 6500, ROWS - 500, length).astype(int)
    live = with_missed(traffic(), rows)
    assert kinds(live) == ["performance"]
    live.outcomes.keys["device"][rows] = 7
    assert kinds(live) == expected


def test_the_share_flagged_may_neither_jump_nor_collapse():
    live = traffic()
    live.decision[-1000::10] = 1
    assert kinds(live) == ["flagged"]
    live.outcomes.label[-1000::10] = np.nan  # somebody else had declined them
    assert kinds(live) == []
    live.decision[-7000:] = 0
    assert "flagged" in kinds(live)


def test_a_rule_is_a_jump_only_while_it_is_new():
    by_model = traffic().decision
    for first, expected in (-1000, ["flagged"]), (-30_000, []):
        live = traffic()
        live.decision[first::10] = 2
        assert kinds(live, by_model) == expected


def test_report_delays_allow_for_young_payments_showing_only_short_ones():
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(NOW, size=2000))
    reported = time + rng.integers(1, LONGEST_DELAY, 2000)
    rows, ages = np.flatnonzero(reported <= NOW), np.array([0, 10, 20, 50]) * DAY

    def shares(report_times):
        verdicts = Verdicts(rows, report_times, np.ones(len(rows), bool))
        return share_reported(EventLog(time, time, time < 0, verdicts), NOW, NOW, NOW - ages)

    assert shares(reported[rows]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.04)
    assert shares(np.full(len(rows), NO_TIME)).tolist() == [1, 1, 1, 1]


def test_traffic_has_stopped_only_if_it_was_live():
    times = np.arange(1000, 1240) * HOUR

    def stopped(paid_at, answered_at, hours):
        return bool(check_silence(paid_at, answered_at, answered_at[-1] + hours * HOUR, 6 * HOUR))

    assert stopped(times, times, 7) and not stopped(times, times, 5)
    assert stopped(times - 900 * HOUR, times, 7)  # its times count from some other day
    assert not stopped(times - 900 * HOUR, times[-1] + np.arange(240), 1000)  # a replay
    nightly = times // DAY * DAY + DAY
    assert stopped(times, nightly, 50) and not stopped(times, nightly, 25)
