"""A profile of a messy file: its findings, and figures that are the file's own."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from browser_kit import chromium, opened

import gpufraud

ROWS = 40_000  # more than a profile samples
LONG_NAME = "a_very_long_name_of_a_measured_quantity_of_the_customer"


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 100 * 86_400, ROWS))
    seconds[ROWS // 2 :] += 20 * 86_400
    time = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))
    time[0] = pd.Timestamp("1970-01-02")
    fraud = random.random(ROWS) < 0.04
    rare_gap = random.normal(size=ROWS)
    rare_gap[17] = np.nan
    # Mostly absent, and among frauds mostly 1: a fraud-heavy sample would take 1 for its median.
    skewed = np.where(random.random(ROWS) < np.where(fraud, 0.9, 0.2), fraud * 1.0, np.nan)
    skewed = np.where(random.random(ROWS) < 0.1, 1 - skewed, skewed)
    return pd.DataFrame(
        {
            "time": time,
            "amount": random.lognormal(3, 1, ROWS) * np.where(np.arange(ROWS) % 10, 1, -1),
            "is_fraud": np.where(np.arange(ROWS) % 2, fraud, np.nan),
            "chargeback_amount": fraud * 9.0,
            "terminal_id": random.integers(300, size=ROWS),
            "version": 3,
            "rare_gap": rare_gap,
            "skewed": skewed,
            LONG_NAME: random.normal(size=ROWS) + fraud,
        }
    )


@pytest.fixture(scope="module")
def profile(frame):
    return gpufraud.profile(frame, labels_as_of="final", keep=["skewed"])


def chart(profile, title):
    found = re.search(rf'aria-label="{title}" data-chart=\'(.*?)\'', profile.html)
    data = json.loads(found[1])["data"]
    return dict(zip(data["labels"], data["datasets"][0]["data"], strict=True))


@pytest.mark.parametrize(
    "words",
    [
        "Left out .*chargeback_amount",
        "4,000 amounts .* negative",
        "Constant .*: version",
        "no rows for 20 days after 2024-02",
        "on 1 of the rows.*1970-01-02",
        r"20,000 rows \(50%\) have no label",
    ],
)
def test_a_planted_oddity_is_a_finding(profile, words):
    assert any(re.search(words, finding) for finding in profile.findings), profile.findings


def test_a_profile_claims_only_what_it_tested(profile):
    assert not re.search("No suspected leak|predicts fraud", profile.html)


def test_figures_are_the_files_own(profile, frame):
    assert f"{frame.is_fraud.mean():.2%} of the labelled rows" in profile.html
    assert "2 of 6 columns have gaps" in profile.html
    assert min(chart(profile, "Transactions")) == "2024-01-01"
    studied = frame[: int(0.8 * ROWS)].dropna(subset="is_fraud")
    expected = studied.skewed.fillna(studied.skewed.median()).corr(studied.is_fraud)
    assert chart(profile, "With the label")["skewed"] == pytest.approx(expected, abs=0.01)


def test_the_page_fits_a_phone_and_prints_its_colours(profile, tmp_path):
    (file := tmp_path / "profile.html").write_text(profile.html)
    with chromium() as browser, opened(browser, file.as_uri()) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.reload()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        names = page.evaluate(
            """Chart.getChart(document.querySelector('[aria-label="With the label"]'))
                .scales.y.ticks.map((tick) => [tick.label].flat())"""
        )
        assert any(LONG_NAME.startswith(lines[0]) and len(lines) == 2 for lines in names)
        page.emulate_media(media="print")
        style = "getComputedStyle(document.querySelector('.heatmap td')).printColorAdjust"
        assert page.evaluate(style) == "exact"
