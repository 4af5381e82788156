"""Rules and lists: the language, the commands, and that the service fires as the test does."""

import json
import random
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from serving_kit import (
    CARD,
    ID,
    LABEL,
    TIME,
    as_labels,
    as_requests,
    days,
    later,
    redis_server,
    register,
    worker,
)
from typer.testing import CliRunner

import gpufraud
from gpufraud import InputError, add_rule, add_to_list, try_rule
from gpufraud.cli.app import app
from gpufraud.data.schema import ColumnSpec
from gpufraud.model.parsing import TransactionParser
from gpufraud.model.policy import APPROVE, DECLINE
from gpufraud.registry import Registry
from gpufraud.rules.rule import Rule
from gpufraud.rules.rule_set import RuleSet, overruled
from gpufraud.serving.maintenance import Maintenance
from gpufraud.serving.monitoring.prometheus import Metrics
from gpufraud.serving.settings import Settings
from gpufraud.serving.state.reading import read_records


@pytest.fixture(autouse=True)
def _model(home):
    Registry().promote(register())


def with_fields(rows, seed=0):
    """With fields that the model has never seen, and holes in them."""
    rng = np.random.default_rng(seed)
    return rows.assign(
        ip=rng.choice([f"10.0.{n % 3}.{n}" for n in range(12)] + [None], len(rows)),
        country=rng.choice(["US", "us", "DE", None], len(rows)),
        age=rng.choice(["3", "40", "0.5", "junk", None], len(rows)),
    )


def add(name, expression, action="review", **options):
    return add_rule("pay", name, expression, action, fields=["ip", "country", "age"], **options)


def answers(live_scorer, rows, size=1, **flags):
    rows = as_requests(rows) if isinstance(rows, pd.DataFrame) else rows
    calls = (live_scorer.score(rows[at : at + size], **flags) for at in range(0, len(rows), size))
    return [(own["decision"], own["rule"]) for call in calls for own in call["results"]]


def hits_of(expression, rows, tmp_path):
    try_rule("pay", expression, rows, out=tmp_path / "hits.parquet")
    return set(pd.read_parquet(tmp_path / "hits.parquet")[ID])


PARTS = [
    "amount > 60",
    "score * amount > 0.1",
    "country != 'us'",
    "age < 10",
    "1 / (age - 3) > 0",
    "days(age, '%d') < 0",
    "missing(ip)",
    "listed(ip, 'bad')",
    f"listed({CARD}, 'bad')",
    "hour in [9, 10, 11, 12]",
    "count(by=ip, over='1h') > 1",
    "count(by=card, over='1d') > 3",
    "count(by=[country, ip_prefix(ip)], over='6h', where=amount < 50) > 1",
    "distinct(of=card, by=ip, over='5h') > 3".replace("card", CARD),
    "sum(of=amount, by=REGION, over='2d') > 150",
    "mean(of=age, by=ip) > 15",
    "max(of=amount, by=card, over='7d') < amount * 2",
    "is_new(of=country, by=card)",
    "sum(of=label, by=country, over='1d') > 0",
    "count(of=label, by=terminal) > 40",
]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_rule_fires_live_on_exactly_the_rows_of_its_test(seed, tmp_path):
    rng, rows = random.Random(seed), with_fields(later(240), seed).assign(**{LABEL: 0})
    frauds = rows.sample(12, random_state=seed)
    labels = frauds[[ID]].assign(label_time=frauds[TIME] + pd.to_timedelta(range(1, 13), "h"))
    add_to_list("pay", "bad", ["10.0.1.1", "10.0.2.5", *rows[CARD][:20]])
    forms = "{} and {}", "not ({} or {})", "{} or not {}"
    expressions = PARTS[seed % 2 :: 2]
    expressions += [rng.choice(forms).format(*rng.sample(PARTS, 2)) for _ in range(5)]
    expected = {}
    for expression in expressions:
        try_rule("pay", expression, rows, labels=labels, out=tmp_path / "hits.csv")
        expected[expression] = set(pd.read_csv(tmp_path / "hits.csv")[ID])
    assert [own for own in PARTS[seed % 2 :: 2] if len(expected[own]) in (0, len(rows))] == []

    workers = [worker() for _ in range(2)]
    for number, expression in enumerate(expressions):
        add(f"r{number}", expression, rng.choice(["review", "decline", "approve"]), force=True)
    for _, maintenance in workers:
        maintenance.run_once()
    reports = zip(labels[ID].tolist(), labels.label_time.astype(str), strict=True)
    workers[0][0].label([{"id": own, "fraud": True, "label_time": at} for own, at in reports])
    given, at = [], 0
    while at < len(rows):
        size = rng.choice([1, 1, 3, 20])
        given += answers(rng.choice(workers)[0], rows[at : at + size], size)
        at += size
    hits = read_records(workers[0][0].store).of("hits")
    hasher = workers[0][0].served.bundle.featurizer.hasher
    for number, expression in enumerate(expressions, 1):
        live = set(hits["id"][hits["rule"] == number].tolist())
        assert live == set(map(hasher.level, expected[expression])), expression
    scored = gpufraud.load("pay").score(rows, labels=labels).replace({np.nan: None})
    assert list(zip(scored.decision, scored.rule, strict=True)) == given
    alone = gpufraud.load("pay", live=False).score(rows, labels=labels)
    assert gpufraud.decisions("pay").score.tolist() == pytest.approx(alone.score.tolist())


def test_what_cannot_be_computed_does_not_fire_or_fail(tmp_path):
    rows = later(3).assign(country=["us", "DE", None], age=["3", "junk", None])
    first, second, third = rows[ID]
    for expression, expected in {
        "country != 'US'": {second},
        "not (country == 'US')": {second},
        "not (age > 5)": {first},
        "amount / (age - 3) > 0": set(),
        "age > 5 or missing(country)": {third},
    }.items():
        assert hits_of(expression, rows, tmp_path) == expected, expression
    add("foreign", "country != 'US' and count(by=country) > 0", "decline")
    [row], (live_scorer, _) = as_requests(later(1)), worker()
    for country in ["a list"], {"a": 1}, "x" * 5000, 1e300, None:
        assert answers(live_scorer, [row | {"country": country}], dry_run=True)[0][1] is None
    assert answers(live_scorer, [row | {"Country": "DE"}]) == [("decline", "foreign")]
    with pytest.warns(UserWarning, match="'country' is absent"):
        assert gpufraud.load("pay").score(later(5)[1:]).rule.isna().all()


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("amount >", "not an expression"),
        ("amount > '100'", "only a number"),
        ("amount > 1,000", "not 1,000"),
        ("(amount > 1) | (amount < 0)", "in place of &"),
        ("TX_AMONT > 3", "did you mean 'TX_AMOUNT'"),
        (f"{LABEL} == 1", "not known when a payment is decided"),
        ("amount * 2", "not true or false"),
        ("1 > 0", "uses no column"),
        (f"listed({CARD}, 'nope')", "no list 'nope'"),
        ("count(card) > 1", "needs by=COLUMN"),
        ("count(by=card, over='soon') > 1", "not a duration"),
        ("count(by=nobody) > 1", "no column 'nobody'"),
        ("median(of=amount, by=card) > 1", "median is no statistic"),
        ("sum(by=card) > 1", "needs `of`"),
        ("mean(of=score, by=card) > 0.5", "cannot use score"),
        ("open('file').read() == 1", "not allowed"),
    ],
)
def test_a_bad_rule_is_refused_with_the_cause(expression, cause):
    with pytest.raises(InputError, match=cause):
        add_rule("pay", "bad", expression, "review")
    assert not gpufraud.list_rules("pay").rules


def test_precedence_retries_and_the_decision_log():
    live_scorer, _ = worker()
    rows = later(4).assign(age=[1, 2, 3, 0])
    by_model = gpufraud.load("pay").score(rows).decision[3]
    add("watching", "age >= 0", "decline", shadow=True)
    add("look", "age >= 1")
    add("stop", "age >= 2", "decline")
    add("stop-too", "age >= 2", "decline")
    add("trusted", "age >= 3", "approve")
    expected = [("review", "look"), ("decline", "stop"), ("approve", "trusted")]
    expected += [(by_model, None)]
    assert answers(live_scorer, rows) == expected
    gpufraud.remove_rule("pay", "stop")
    live_scorer.follower.folder.update()
    assert answers(worker()[0], rows) == expected
    logged = gpufraud.decisions("pay").rule.replace({np.nan: None})
    assert logged.tolist() == [rule for _, rule in expected]


def test_only_an_approve_rule_softens_the_models_decline():
    for action, expected in {"review": (DECLINE, 0), "approve": (APPROVE, 7)}.items():
        rule = Rule(name="own", expression="", action=action, number=7)
        assert overruled(DECLINE, [(rule, True)]) == expected


def test_the_figures_of_a_test_and_of_evaluate():
    rows = days(50, 80)
    hit, fraud = rows.TX_AMOUNT > 120, rows[LABEL] == 1
    flagged = gpufraud.load("pay").score(rows).decision != "approve"
    found = try_rule("pay", "amount > 120", rows, labels_as_of="final")
    assert (found.hits, found.frauds) == (hit.sum(), (hit & fraud).sum())
    assert found.precision == pytest.approx(fraud[hit].mean())
    assert found.fraud_amount == pytest.approx(rows.TX_AMOUNT[hit & fraud].sum())
    assert found.customers_bothered == rows[CARD][hit & ~fraud].nunique()
    assert found.already_flagged == (hit & flagged).sum()
    rare = try_rule("pay", "amount > 170", rows)  # so few are scored on their keys' rows alone
    assert rare.already_flagged == (flagged & (rows.TX_AMOUNT > 170)).sum()
    assert sum(week.hits for week in found.weeks.values()) == found.hits
    add("large", "amount > 120")
    measured = gpufraud.evaluate("pay", rows, labels_as_of="final")
    assert measured.model.at_threshold.flagged == (hit | flagged).sum()


def test_a_broad_decline_needs_force():
    cards = later(3000)[CARD].unique()[:30].tolist()
    add_to_list("pay", "many", cards)
    for expression in (
        "amount > 20",
        "score > 0",
        f"{CARD} in {cards}",
        f"listed({CARD}, 'many')",
        "count(by=card, over='3d') > 2",
    ):
        with pytest.raises(InputError, match="--force"):
            add("broad", expression, "decline")
    assert add("narrow", "amount > 9000", "decline").recent_share == 0
    assert add("unknown", "country == 'US'", "decline").recent_share is None
    add("broad", "amount > 20", "decline", shadow=True)
    assert add("broad", "amount > 20", "decline", force=True, reason="an attack").replaced
    event = gpufraud.model_history("pay")[-1]
    assert (event.action, event.reason, event.forced) == ("add rule", "an attack", True)


def test_the_breadth_of_a_rule_on_a_column_in_clear_is_known_from_answers():
    bundle = Registry().resolve("pay").load()
    bundle = replace(bundle, card=replace(bundle.card, clear_columns=["country"]))
    Registry().promote(Registry().register("pay", bundle)[0])
    answers(worker()[0], rows := with_fields(later(200)), 200)
    added = add("broad", "country == 'US'", "decline", force=True)
    assert added.recent_share == rows.country.isin(["US", "us"]).mean()


def test_ingest_fills_the_past_of_a_column_that_was_not_kept(tmp_path):
    rows, expression = later(150), "count(by=REGION, over='20d') > 35"
    live_scorer, maintenance = worker()
    answers(live_scorer, rows[:50], 50)
    added = add("busy", expression)
    assert added.unkept_columns == ["REGION"]
    assert added.counts_from.startswith(str(rows[TIME][49])[:10])
    maintenance.run_once()
    assert {rule for _, rule in answers(live_scorer, rows[50:], 100, dry_run=True)} == {None}
    everything = pd.concat([days(0, 50), rows], ignore_index=True)
    expected = hits_of(expression, everything, tmp_path) & set(rows[ID][50:])
    done = gpufraud.ingest("pay", everything[:-100])
    assert (done.added, done.completed) == (0, done.rows)
    maintenance.run_once()
    fired = [rule == "busy" for _, rule in answers(live_scorer, rows[50:])]
    assert set(rows[ID][50:][fired]) == expected != set()
    assert not add("busy", expression).unkept_columns
    assert gpufraud.ingest("pay", later(160).drop(columns="REGION")).added == 10


def test_a_rules_column_does_not_make_a_retry_a_new_payment():
    add("busy", "count(by=ip) > 1")
    live_scorer, rows = worker()[0], later(1)
    answers(live_scorer, rows)
    assert live_scorer.score(as_requests(rows.assign(ip="a")))["results"][0]["repeat"]
    assert gpufraud.ingest("pay", rows.assign(ip="b")).added == 0


def test_rules_outlast_a_promotion_and_a_new_state_and_expire(tmp_path, monkeypatch):
    rows = later(4)
    add_to_list("pay", "cards", [*rows[CARD], *range(1000, 1500)])
    add("known", f"listed({CARD}, 'cards') and count(by=REGION) > 0", expires="1h")
    live_scorer, maintenance = worker()
    gpufraud.promote(register().ref, force=True)
    maintenance.run_once()
    assert live_scorer.served.number == 2
    assert answers(live_scorer, rows[:1]) == [("review", "known")]
    moved, _ = worker("pay:1", state=str(tmp_path / "elsewhere"))
    assert answers(moved, rows[1:2]) == [("review", "known")]
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 3601)  # noqa: B008
    assert answers(moved, rows[2:3])[0][1] is None
    assert [rule.name for rule in gpufraud.list_rules("pay").expired] == ["known"]


def test_the_monitor_names_the_rules_that_no_longer_earn_their_keep():
    rows = days(50, 67)
    rows = rows.assign(age=np.where(rows[LABEL] == 1, 1, np.where(rows.index % 9 == 0, 2, 0)))
    for name, expression in {"good": "age == 1", "poor": "age == 2", "idle": "age == 3"}.items():
        add(name, expression, "decline", shadow=name != "good")
    live_scorer, _ = worker()
    answers(live_scorer, rows, 1000)
    live_scorer.label(as_labels(rows))
    good, poor, idle = gpufraud.monitor("pay").rules
    assert (good.hits, good.decided, good.precision, good.stale) == (
        *[rows[LABEL].sum()] * 2,
        1,
        None,
    )
    assert (poor.hits, poor.decided, poor.precision) == ((rows.age == 2).sum(), 0, 0)
    assert "0 frauds" in poor.stale
    assert "not fired" in idle.stale


def test_lists_from_the_command_line(home, save, monkeypatch):
    def run(*words):
        return json.loads(
            CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout
        )

    def is_listed(value):
        return answers(live_scorer, later(1).assign(ip=value), dry_run=True)[0][1] == "bad"

    live_scorer, _ = worker()
    file = save("".join(f"Person{n}@example.com\n" for n in range(30_000)), "mails.txt")
    assert run("lists", "add", "pay", "bad", "--file", str(file))["size"] == 30_000
    run("lists", "add", "pay", "bad", "4242 4242 4242 4242", "--expires", "1h")
    run("rules", "add", "pay", "bad", "listed(ip, 'bad')", "--action", "review", "--field", "ip")
    assert all(map(is_listed, ["person29999@EXAMPLE.com", "Person7@example.com", 4242424242424242]))
    assert run("lists", "remove", "pay", "bad", "person7@example.com", "other")["changed"] == 1
    assert not is_listed("Person7@example.com")
    assert run("lists", "show", "pay")["lists"] == {"bad": {"size": 30_000, "expiring": 1}}
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"example.com" not in stored
    assert b"42424242" not in stored
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 3601)  # noqa: B008
    assert not is_listed(4242424242424242)


def test_a_pinned_service_on_redis_follows_changes(tmp_path):
    rows, bad = later(3).assign(ip="a"), [*range(500), "a"]
    with redis_server(tmp_path) as server:
        live_scorer, settings = worker(state=server.url)[0], Settings(model="", state=server.url)
        maintenance = Maintenance(live_scorer, settings, Metrics())
        add_to_list("pay", "bad", bad)
        add("again", "listed(ip, 'bad') and count(by=ip) > 1", "decline")
        assert answers(live_scorer, rows[:1])[0][1] is None
        maintenance.run_once()
        assert answers(live_scorer, rows[1:2]) == [("decline", "again")]
        gpufraud.remove_from_list("pay", "bad", ["a"])
        assert answers(live_scorer, rows[2:])[0][1] is None


def test_a_limit_is_met_by_that_very_number_in_a_float32_column():
    bundle = gpufraud.load("pay").bundle
    bundle = replace(bundle, schema=replace(bundle.schema, unused={"fee": ColumnSpec("float32")}))
    expressions = "fee >= 19.99", "19.99 <= fee", "0.1 <= fee <= 0.1", "not -0.1 <= fee < 19.99"
    written = [Rule(name=own, expression=own, action="review") for own in expressions]
    rules, [row] = RuleSet(bundle, written, {}), as_requests(later(1))
    for fee, expected in {19.99: [0, 1, 3], 0.1: [2], -0.1: [], None: []}.items():
        inputs = rules.inputs_of(TransactionParser(bundle).parse_many([row | {"fee": fee}]), 0)
        assert [written.index(rule) for rule, _ in rules.hits(inputs, 0.0)] == expected


def test_a_wrong_clock_or_letter_case_does_not_hide_a_broad_decline():
    add("busy", "count(by=country) > 1000")
    live_scorer, rows = worker()[0], later(121).assign(country="US")
    answers(live_scorer, rows[:120], 120)
    answers(live_scorer, rows[120:].assign(**{TIME: rows[TIME] + pd.Timedelta(days=200)}))
    for expression in "amount > 20", "country == 'us'":
        with pytest.raises(InputError, match="--force"):
            add("broad", expression, "decline")


def test_ingest_fills_one_rules_column_though_the_file_lacks_anothers():
    add("addresses", "count(by=ip) > 1")
    add("regions", "count(by=REGION) > 1")
    done = gpufraud.ingest("pay", days(0, 50))
    assert done.completed == done.rows
    assert not add("regions", "count(by=REGION) > 1").unkept_columns
