"""The report and the profile, in a real browser without a network."""

import numpy as np
import pytest
from analysis_cases import CARD_PREFIX, MARKUP, ROLES, SHOP_VALUES, payments
from browser_kit import chromium, drawn_charts, opened
from playwright.sync_api import expect
from serving_kit import CARD, LABEL

import gpufraud
from gpufraud.registry import Registry


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def run():
    return gpufraud.tune(payments(), name="pages", trials=8, max_trees=40, **ROLES)


def shown(page, *names):
    texts = (page.inner_text(f"[data-shows={name}]") for name in names)
    return [float(text.replace(",", "").removesuffix("%")) for text in texts]


def test_the_report_draws_its_charts_and_keeps_text_as_text(browser, run):
    with opened(browser, run.report.as_uri()) as page:
        assert drawn_charts(page) == {
            *("Money caught against review load", "ROC curve", "Precision and recall"),
            *("Calibration", "Importance", "SHAP values", "Progress", "Which settings mattered"),
        }
        text = page.inner_text("body")
        assert MARKUP in text
        assert not page.locator("img").count()
        assert "the label in disguise" in text
        assert f"{run.holdout['roc_auc']:.3f}" in page.inner_text(".tiles")
        assert page.locator(".tree li").count() >= 3
        assert page.title() == f"Model report: {run.model}"
        defined = page.locator(
            "section", has=page.get_by_role("heading", name="Features", exact=True)
        )
        assert defined.locator("td:first-child").all_inner_texts() == run.card.feature_names
        top = page.locator("section", has_text="right and wrong").locator("tr").nth(1)
        line, _, amount, _, outcome, reasons = top.locator("td").all_inner_texts()
        row = payments().iloc[int(line.replace(",", "")) - 1]
        assert (amount, outcome, row[LABEL]) == (f"{row.TX_AMOUNT:,.2f}", "fraud", 1)
        assert reasons
        hidden = "boxes => boxes.some((box) => box.scrollHeight > box.clientHeight)"
        assert not page.locator("figure:not(.long) .scroll").evaluate_all(hidden)
        assert f"all {run.card.features} rows" in defined.inner_text()
        page.set_viewport_size({"width": 390, "height": 800})
        page.reload()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert CARD_PREFIX not in run.report.read_text()
    assert "report.html" in Registry().resolve(run.model).checksums
    assert run.summary()["report"] == str(run.report)


def test_the_threshold_control_counts_the_holdout(browser, run):
    holdout, at = Registry().resolve(run.model).load().holdout, run.holdout["at_threshold"]
    fraud, ranked = holdout["label"] == 1, np.argsort(-holdout["score"])
    own = [at["caught"], at["flagged"] - at["caught"]]
    with opened(browser, run.report.as_uri()) as page:
        assert shown(page, "caught", "bothered") == own
        page.locator("#threshold input").fill("130")
        caught, bothered, missed, passed = shown(page, "caught", "bothered", "missed", "passed")
        flagged = ranked[: int(caught + bothered)]
        assert len(flagged) > at["flagged"]
        assert [caught, missed] == [fraud[flagged].sum(), fraud.sum() - fraud[flagged].sum()]
        assert caught + bothered + missed + passed == len(fraud)
        lost = holdout["amount"] * fraud
        money = 100 * lost[flagged].sum() / lost.sum()
        assert shown(page, "money") == [pytest.approx(money, abs=0.06)]
        page.click("#threshold button")
        assert shown(page, "caught", "bothered") == own


def test_a_version_with_other_thresholds_has_its_own_report(browser, run):
    changed = gpufraud.set_thresholds(run.model, review_cost=5, decline_false_positive_rate=0.002)
    at, folder = changed["holdout"]["at_threshold"], Registry().resolve(changed["model"]).path
    assert at != run.holdout["at_threshold"]
    with opened(browser, (folder / "report.html").as_uri()) as page:
        assert shown(page, "caught", "bothered") == [at["caught"], at["flagged"] - at["caught"]]
        declined = changed["holdout"]["declined"]
        reviewed, caught = (at[key] - declined[key] for key in ("flagged", "caught"))
        assert 0 < reviewed < at["flagged"]
        assert shown(page, "precision") == [pytest.approx(100 * caught / reviewed, abs=0.06)]
        text = page.inner_text("body")
        assert "an expected loss of over 5" in text
        assert f"declines at a score above {changed['policy']['decline_above']:.4g}" in text
        assert f"{at['money_caught']:.0%}" in page.inner_text(".tiles")


def test_a_notebook_shows_the_report_in_a_frame(browser, run, tmp_path):
    (cell := tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{run._repr_html_()}")
    with opened(browser, cell.as_uri()) as page:
        expect(page.frame_locator("iframe").locator("[data-shows=caught]")).not_to_be_empty()
        assert "ROC curve" in drawn_charts(page.frames[1])


def test_the_profile_finds_and_draws_what_was_planted(browser, tmp_path):
    out, options = tmp_path / "profile.html", {"label_delay": "7d", "labels_as_of": "final"}
    leak, *_, drift, entities, young = gpufraud.profile(payments(), out=out, **options).findings
    assert leak.startswith("Suspected leak: extra_fee")
    assert "drifter" in drift
    assert "gap_a" not in drift
    assert entities.startswith("Likely entities")
    assert "TERMINAL_ID" in entities
    assert "mature" in young
    with opened(browser, out.as_uri()) as page:
        assert drawn_charts(page) >= {
            *("Class balance", "Amount by class", "Fraud over time", "Amount over time"),
            *("Fraud by hour", "Fraud by weekday", "shop", "Share missing", "With the label"),
            *(MARKUP, "t-SNE", "Isolation Forest's anomaly score"),
        }
        labels = page.evaluate(
            "Chart.getChart(document.querySelector('[aria-label=shop]')).data.labels"
        )
        assert {label.rpartition(" (")[0] for label in labels} == set(SHOP_VALUES)
        assert "gap_a, gap_b" in page.inner_text("body")
        assert not page.locator("img").count()
    assert CARD_PREFIX not in out.read_text()
    assert "Ada Example" not in out.read_text()


def test_the_profile_points_to_an_anomaly_without_labels(browser, tmp_path):
    frame, out = payments()[:600].drop(columns=LABEL).iloc[::-1], tmp_path / "profile.html"
    frame.loc[frame.index[41], ["TX_AMOUNT", "drifter", MARKUP, "gap_a", "gap_b"]] = 5000
    findings = gpufraud.profile(frame, out=out).findings
    assert any(CARD in finding for finding in findings if "entities" in finding)
    assert any("no labels" in finding for finding in findings)
    with opened(browser, out.as_uri()) as page:
        assert {"t-SNE", "Transactions by hour"} <= drawn_charts(page)
        assert (
            page.locator("figure", has_text="most unusual").locator("td").first.inner_text() == "42"
        )
