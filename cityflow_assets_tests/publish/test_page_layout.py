"""The page on paper, on a phone, in the dark and by keyboard."""

import re
from itertools import combinations

import pypdfium2 as pdfium
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests.publish.pages import card, opened, section, show, tiles
from cityflow_assets_tests.publish.trips import load_fleet
from cityflow_assets_tests.support import cityflow

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_browser")]

STORES = [f"The Very Long Name of a Department Store in a Shopping Centre on the Ring Road, {end}" for end in "AB"]
MARGIN_POINTS = 12 / 25.4 * 72
OUTSIDE = """() => [...document.querySelectorAll('figure, dl > div')].flatMap((frame) => {
    const box = frame.getBoundingClientRect();
    const isOut = (each) => {
        const own = each.getBoundingClientRect();
        return own.width && (own.left < box.left - 1 || own.right > box.right + 1 || own.bottom > box.bottom + 1);
    };
    const isCut = (each) => each.matches('.value, .ranking span') && each.scrollWidth > each.clientWidth + 1;
    const scrolls = (each) => each.closest('.rows') && getComputedStyle(each.closest('.rows')).overflow === 'auto';
    return [...frame.querySelectorAll('*')].filter((each) => !scrolls(each) && (isOut(each) || isCut(each)));
}).map((each) => each.outerHTML.slice(0, 100))"""

SCROLLED = """(all) => all.map((each) => {
    each.scrollTo(each.scrollWidth, 0);
    const [own, last] = [each, each.querySelector('th:last-child')].map((one) => one.getBoundingClientRect());
    const hint = getComputedStyle(each.parentElement, '::before').content;
    return [each.scrollLeft > 1, hint.includes('Scroll sideways'), last.right <= own.right + 1];
})"""


def load_everything():
    home = load_settings().home
    (home / "models").mkdir(parents=True)
    columns = ", ".join(f"{number}123456.78 as a_long_column_{number}" for number in range(1, 15))
    (home / "models" / "wide.sql").write_text(f"select {columns}, count(*) from validated.trips")
    load_fleet()
    orders = home.parent / "orders.csv"
    orders.write_text("order_date,store,amount\n" + "".join(f'2024-01-02,"{each}",123456789.5\n' for each in STORES))
    cityflow("run", "retail", orders)
    orders.write_text("order_date,store,amount\n")
    cityflow("run", "retail", orders, exit_code=None)


@pytest.fixture(autouse=True)
def everything(start_from):
    start_from(load_everything)


def squeezed(text):
    return re.sub(r"\s", "", text)


def test_nothing_is_cut_off_on_paper():
    paper, inches = "A4", 8.27  # Letter is wider.
    with opened(color_scheme="dark") as page:
        show(page, "2024-01-02", "2024-02-03")
        sheets = pdfium.PdfDocument(page.pdf(format=paper))
        page.emulate_media(media="print")
        page.set_viewport_size({"width": int((inches * 72 - 2 * MARGIN_POINTS) * 4 / 3), "height": 1000})
        assert page.evaluate(OUTSIDE) == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        frames = page.locator("figure, dl > div").evaluate_all(
            "(all) => all.map((each) => each.getBoundingClientRect())"
        )
        wanted = page.locator("h2, h3, .value, .ranking li, td.number, .ticks span:visible").all_inner_texts()
    for one, other in combinations(frames, 2):
        across = min(one["right"], other["right"]) - max(one["left"], other["left"])
        assert min(across, min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])) <= 0
    printed = squeezed("".join(sheet.get_textpage().get_text_range() for sheet in sheets))
    assert len(wanted) > 100
    assert [part for each in (*wanted, *STORES) for part in each.splitlines() if squeezed(part) not in printed] == []
    for sheet in sheets:
        (width, height), text = sheet.get_size(), sheet.get_textpage()
        assert width == pytest.approx(inches * 72, abs=2)
        for left, bottom, right, top in map(text.get_rect, range(text.count_rects())):
            assert min(left, bottom, width - right, height - top) > MARGIN_POINTS - 2
        assert sheet.render(scale=0.3).to_numpy().mean() > 200


def test_a_phone_shows_whole_names_and_only_tables_scroll_sideways():
    with opened(viewport={"width": 340, "height": 700}, has_touch=True, is_mobile=True) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert page.evaluate(OUTSIDE) == []
        assert card(page, "Amount by store").locator("li span:not(.amount)").all_inner_texts() == STORES
        tables = page.locator(".rows").evaluate_all(SCROLLED)
        assert sum(is_wide for is_wide, *_ in tables) >= 3
        assert all(is_wide == says_so and shows_end for is_wide, says_so, shows_end in tables)
        jfk = page.locator("path[data-zone='132']")
        jfk.tap()
        assert page.inner_text("#tip").startswith("JFK Airport\nTrips: ") and "zone" not in page.url
        jfk.tap()
        assert page.url.endswith("#trips.zone=132")


def test_the_theme_follows_the_system_until_one_is_chosen():
    def brightness():
        colours = page.evaluate("['backgroundColor', 'color'].map((name) => getComputedStyle(document.body)[name])")
        return [sum(map(int, re.findall(r"\d+", each))) > 384 for each in colours]

    with opened(color_scheme="dark") as page:
        assert brightness() == [False, True]
        page.get_by_role("button", name="Theme").click()
        assert brightness() == [True, False]


def test_the_keyboard_reaches_everything_and_keeps_its_place():
    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    with opened() as page:
        tab_to("[aria-label=Period]")
        press("End")
        assert page.url.endswith("#from=2024-01-01&to=2024-01-31")
        tab_to("[aria-label=From]")
        page.keyboard.type("0110")
        tab_to("[aria-label=To]")
        page.keyboard.type("0125")
        assert page.url.endswith("#from=2024-01-10&to=2024-01-25")
        tab_to("[data-key='choice green']")
        press("Enter")
        tab_to(".plot")
        press("ArrowRight", "ArrowRight")
        assert page.inner_text("#tip").startswith("Thu 11 Jan 2024\ngreen: ")
        tab_to(".map")
        press("ArrowRight")
        busiest = page.inner_text("#tip").partition("Trips: ")[2]
        press("Enter")
        assert tiles(section(page))["Trips"][0] == busiest
        tab_to(".ranking [aria-pressed=true]")
        press("Enter")
        assert "zone" not in page.url and page.evaluate("document.activeElement.matches('.ranking button')")
