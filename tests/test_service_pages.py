"""The service's two pages, in a real browser, behind an API key."""

import json

import pytest
import serving_kit as kit
from browser_kit import chromium, opened
from playwright.sync_api import expect

KEY = {"Authorization": "Bearer sesame"}
REFUSALS = ("status of 401", "status of 400")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def client(browser, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENTOML_HOME", str(tmp_path_factory.mktemp("home")))
        kit.register()
        with kit.service("gpufraud", "serve", "pay", GPUFRAUD_API_KEY="sesame") as server:
            yield server.client


def test_the_front_page_asks_for_the_key_and_then_runs_its_example(browser, client):
    address = str(client.base_url)
    with opened(browser, f"{address}/", address, REFUSALS) as page:
        for key, words in ("sesam", "wrong key"), ("sesame", "Score transactions"):
            page.click(".auth-wrapper .authorize")
            page.fill(".modal-ux input", key)
            page.click(".modal-ux .auth-btn-wrapper .authorize")
            expect(page.locator("#docs")).to_contain_text(words)
            if key == "sesam":
                page.click(".modal-ux >> text=Logout")
            page.click(".close-modal")
        page.click("text=Score transactions")
        page.click("text=Try it out")
        page.click("text=Execute")
        expect(page.locator(".live-responses-table")).to_contain_text("pay:1")


def test_the_demo_page_scores_explains_mistakes_and_records_nothing(browser, client):
    rows, address = kit.later(1), str(client.base_url)
    (row,), (score,) = kit.as_requests(rows), kit.batch_scores(rows)
    with opened(browser, f"{address}/demo", address, REFUSALS) as page:

        def submit(text):
            page.fill("textarea", text)
            page.click("#transaction button")

        for key, words in ("sesam", "That is the wrong key."), ("sesame", ""):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#error")).to_have_text(words)
        page.wait_for_function("document.querySelector('textarea').value")
        example = json.loads(page.input_value("textarea"))
        assert example[kit.CARD] in kit.days(40, 50)[kit.CARD].tolist()
        submit(json.dumps(example | {"TX_AMOUNT": 50_000}))
        expect(page.locator("#decision")).to_have_text("review")
        expect(page.locator("#reasons")).to_contain_text("amount")

        submit(json.dumps(row))
        expect(page.locator("#answer")).to_be_visible()
        assert float(page.inner_text("#score")[:-1]) == pytest.approx(100 * score, rel=0.01)
        for typed in "12,50", '"<img src=x>"':
            submit(json.dumps(row | {"TX_AMOUNT": "?"}).replace('"?"', typed))
            expect(page.locator("#error")).to_contain_text("'TX_AMOUNT'")
        assert not page.locator("img").count()

        (first,) = client.post("/score", json={"transactions": [row]}, headers=KEY).json()[
            "results"
        ]
        assert not first["repeat"] and first["rule"] is None
        submit(json.dumps(row))
        expect(page.locator("#repeat")).to_be_visible()


def test_look_ups_need_the_key_and_refuse_bad_bodies(client):
    for path, body in ("/explain", {"id": 1}), ("/history", {"entity": {kit.CARD: 1}}):
        assert client.post(path, json=body).status_code == 401
        assert client.post(path, json=body, headers=KEY).status_code == 200
    for path, body, words in (
        ("/explain", [], "'id'"),
        ("/explain", {"id": [1]}, "'id'"),
        ("/explain", {"id": 1, "model": "pay"}, "'model'"),
        ("/history", {"entity": "card=1"}, "'entity'"),
        ("/history", {"entity": {kit.CARD: {}}}, kit.CARD),
        ("/history", {"entity": {kit.CARD: 1}, "limit": "5"}, "'limit'"),
    ):
        refused = client.post(path, json=body, headers=KEY)
        assert refused.status_code == 400 and words in refused.json()["error"]


def test_the_demo_page_looks_up_a_payment_then_its_card_then_a_linked_terminal(browser, client):
    hostile, long_id, address = "<img src=x>", 2**62 + 1, str(client.base_url)
    rows = kit.as_requests(kit.later(3))[1:]
    rows[0] |= {kit.ID: long_id, kit.CARD: rows[1][kit.CARD]}
    rows[1] |= {kit.ID: hostile, "TX_AMOUNT": 50_000}
    scored = client.post("/score", json={"transactions": rows, "explain": True}, headers=KEY)
    reasons = [reason["text"] for reason in scored.json()["results"][1]["reasons"]]
    with opened(browser, f"{address}/demo", address, REFUSALS) as page:
        found = page.locator("#found")

        def look_up(text):
            page.fill("#query", text)
            page.press("#query", "Enter")

        page.set_viewport_size({"width": 390, "height": 800})
        page.fill("#key", "sesame")
        look_up("nothing")
        expect(page.locator("#look-up-error")).to_contain_text("no payment with this id")
        look_up(f"card={rows[1][kit.CARD]}")
        found.get_by_role("button", name=hostile).click()
        expect(found.locator("h2")).to_have_text(f"Payment {hostile}")
        expect(found.locator("li")).to_have_text(reasons)
        found.locator("tr", has_text=kit.CARD).get_by_role("button").click()
        expect(found.get_by_role("button", name=str(long_id))).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        found.get_by_text("Linked TERMINAL_ID").click()
        found.locator("details button").first.click()
        expect(found.locator("h2")).to_contain_text("TERMINAL_ID anon-")
        assert not page.locator("img").count() and page.url == f"{address}/demo"
