"""A real headless Chromium, whose pages must stay quiet and reach nothing but `allowed`."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not program:
        assert not os.environ.get("CI"), "CI must install chromium"
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@contextmanager
def opened(browser, url, allowed=None, expected_errors=()):
    page, problems = browser.new_page(offline=not allowed), []

    def guard(route):
        if route.request.url.startswith(allowed or url):
            return route.continue_()
        problems.append(f"asked for {route.request.url}")
        return route.abort()

    page.route("**/*", guard)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.goto(url)
    yield page
    page.close()
    problems = [p for p in problems if not any(words in p for words in expected_errors)]
    assert not problems, problems


def drawn_charts(page):
    """The titles of the charts, each of which must have its data's colour on its canvas."""
    inked = page.evaluate(
        """[...document.querySelectorAll("canvas")].map((canvas) => {
            const {left, top, width, height} = Chart.getChart(canvas).chartArea;
            const pixels = canvas.getContext("2d").getImageData(left, top, width, height).data;
            const coloured = (_, at) => at % 4 == 0 && Math.abs(pixels[at] - pixels[at + 2]) > 60;
            return [canvas.ariaLabel, pixels.some(coloured)];
        })"""
    )
    assert all(has_ink for _, has_ink in inked), inked
    return {title for title, _ in inked}
