"""Ways to read the report page: in a browser that has no network, and as a file."""

import base64
import csv
import html
import json
import re
import zlib
from contextlib import contextmanager
from io import StringIO
from urllib.parse import urlencode

import openpyxl

from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests.support import browser_page


def published_page():
    return load_settings().published / "report.html"


@contextmanager
def opened(file=None, **options):
    """Fails if the page logs anything or asks for another file."""
    with browser_page(offline=True, **options) as page:
        url, complaints = (file or published_page()).as_uri(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url.startswith((url, "blob:")) or complaints.append(request.url))
        page.goto(url)
        page.wait_for_selector("main[aria-busy=false]")
        yield page
        assert not complaints


def show(page, first=None, last=None, **choices):
    """As by following a link. `trips_zone` stands for `trips.zone`."""
    named = {"from": first, "to": last} | {name.replace("_", ".", 1): each for name, each in choices.items()}
    fragment = urlencode({name: each for name, each in named.items() if each is not None})
    page.evaluate("(fragment) => { location.hash = fragment; return new Promise(setTimeout); }", fragment)


def section(page, name="trips"):
    return page.locator(f"[data-section={name}]")


def tiles(within):
    """Each headline figure's lines, of which the first is its value."""
    lines = "(all) => all.map((tile) => [...tile.children].map((each) => each.textContent))"
    return {title: rest for title, *rest in within.locator("[data-figure]").evaluate_all(lines)}


def card(within, title):
    return within.locator(f"figure[aria-label^={json.dumps(title)}]")


def rows(within, title):
    """What the card's CSV button gives, less the header and the column About."""
    return [row[:-1] for row in _saved(within, title)[1:]]


def about(within, title):
    return _saved(within, title)[1][-1]


def _saved(within, title):
    """Caught before it is saved, which is far quicker."""
    text = card(within, title).evaluate_all("""([card, ...others]) => {
        if (others.length) throw new Error("several cards have this title");
        const click = HTMLAnchorElement.prototype.click, create = URL.createObjectURL;
        let saved;
        URL.createObjectURL = (blob) => (saved = blob, "");
        HTMLAnchorElement.prototype.click = () => {};
        card.querySelector("[aria-label^='CSV of']")?.click();
        Object.assign(URL, { createObjectURL: create });
        HTMLAnchorElement.prototype.click = click;
        return saved?.text() ?? "";
    }""")
    return list(csv.reader(StringIO(text, newline="")))


def gaps(within):
    return within.locator(".gaps li").all_inner_texts()


def sheets(file):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(file)}


def notices(file=None):
    """Those at the top, as text."""
    top = (file or published_page()).read_text().partition('<aside id="standing"')[2].partition("</aside>")[0]
    return [" ".join(html.unescape(re.sub("<[^>]*>", "", each)).split()) for each in re.findall("(?s)<li.*?</li>", top)]


def carried(file=None):
    """The page's data, unpacked, less when it was made."""
    text = re.search('(?s)<script id="report"[^>]*>(.*?)</script>', (file or published_page()).read_text())[1]
    report = json.loads(text) | {"madeAt": None}
    for fact in (fact for each in report["sections"] for fact in each["facts"].values()):
        columns = {month: json.loads(zlib.decompress(base64.b64decode(each))) for month, each in fact["blocks"].items()}
        fact["blocks"] = {month: sorted(zip(*each, strict=True), key=str) for month, each in columns.items()}
    return report
