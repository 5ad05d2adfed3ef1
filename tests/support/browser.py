"""Pages in a real Chromium, which can resolve no name. A test host runs:

TOKEN=... python -m tests.support.browser ADDRESS RUN
"""

import itertools
import os
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.hosts import eventually

FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
# Elements that reach past the window or hide some of their content, and text that reaches past its chart.
CUT_OFF = """() => {
  const within = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
  const box = each => each.getBoundingClientRect(), page = box(document.documentElement);
  const wide = [...document.querySelectorAll("body *:not(svg *)")].filter(
    each => box(each).width && (!within(box(each), page) || each.scrollWidth > each.clientWidth + 1));
  const clipped = [...document.querySelectorAll("svg text")].filter(
    each => !within(box(each), box(each.ownerSVGElement)));
  return [...wide, ...clipped].map(each => each.outerHTML.slice(0, 200));
}"""


@contextmanager
def opened(address):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.set_default_timeout(120_000)
        page.goto(address)
        yield page


def assert_nothing_is_cut_off(page, frame=None):
    for width in (400, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        (frame or page).wait_for_function(f"() => Math.abs(innerWidth - {width}) < 40")
        assert (frame or page).evaluate(CUT_OFF) == []


def log_in(page, token):
    """Returns the frame of the Metrics tab."""
    page.get_by_role("textbox", name="Authentication Token").fill(token.strip())
    page.get_by_role("button", name="Submit").click()
    return page.wait_for_selector("iframe").content_frame()


def reach(frame):
    """The seconds at which the drawn curve of frames a second ends, read off its axis."""
    frame.wait_for_selector(chart := "figure[aria-label='Frames a second']")
    # In one call, as a refresh may replace the chart at any time.
    path, texts = frame.evaluate(
        """selector => [
          document.querySelector(`${selector} path[style*='stroke: #0072b2']`).getAttribute("d"),
          [...document.querySelectorAll(`${selector} text`)].map(t => [t.textContent, +t.getAttribute("x")]),
        ]""",
        chart,
    )
    ticks = list(itertools.takewhile(lambda text: not text[0].startswith("wall-clock"), texts))
    (first, left), (last, right), unit = ticks[0], ticks[-1], texts[len(ticks)][0]
    end = float(first) + (float(last) - float(first)) * (float(path.split()[-2]) - left) / (right - left)
    return end * (60 if unit.endswith("minutes") else 1)


def watch_a_curve_grow(address, token, run):
    with opened(address) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        frame = log_in(page, token)
        assert frame.inner_text("h1") == run
        before = reach(frame)
        eventually(lambda: page.wait_for_timeout(200) or reach(frame) > before + 2)
        assert "actor-0" in frame.inner_text("table")
        assert_nothing_is_cut_off(page, frame)
        assert all(url.startswith("http://127.0.0.1:") for url in asked)


if __name__ == "__main__":
    watch_a_curve_grow(sys.argv[1], os.environ["TOKEN"], sys.argv[2])
