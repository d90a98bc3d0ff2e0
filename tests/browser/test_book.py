"""The built book, opened from its files in Chromium, at laptop and phone width."""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from mliv_widgets.course.lessons import catalogue

BOOK = Path(__file__).parents[2] / "book"
SITE = BOOK / "_build" / "html"
PAGES = [
    *(
        path.relative_to(BOOK).with_suffix("").as_posix()
        for path in [*BOOK.glob("*.md"), *BOOK.glob("methods/*.md")]
    ),
    *(f"lessons/{lesson.name}" for lesson in catalogue()),
    "contributing",
]
PROSE = """() => {
    const article = document.querySelector('article').cloneNode(true);
    article.querySelectorAll('pre, code, mjx-container, script, style').forEach(node => node.remove());
    return article.textContent;
}"""
FITS_THE_WINDOW = """() => document.documentElement.scrollWidth <= innerWidth
    && [...document.querySelectorAll('article img')].every(img => img.getBoundingClientRect().right <= innerWidth)"""
pytestmark = [pytest.mark.book, pytest.mark.browser]


@pytest.mark.parametrize("name", sorted(PAGES))
def test_a_page_works_offline(page, name):
    problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("requestfailed", lambda request: problems.append(request.url))
    page.route(lambda url: url.startswith("http"), lambda route: route.abort())
    page.goto((SITE / f"{name}.html").as_uri())
    page.evaluate("() => window.MathJax?.startup?.promise")

    assert page.locator("details[open].solution").count() == 0
    page.evaluate("document.querySelectorAll('article details').forEach(details => details.open = true)")
    assert page.locator(".math").count() == page.locator(".math > mjx-container").count()
    assert page.locator("mjx-merror").count() == 0
    assert not [
        tex
        for tex in ("\\(", "\\[", "$$", "\\frac", "\\hat", "\\tau", "\\theta")
        if tex in page.evaluate(PROSE)
    ]
    assert page.eval_on_selector_all(
        "article img", "all => all.every(img => img.naturalWidth > 100 && img.alt.length > 15)"
    )

    for link in page.eval_on_selector_all("article a[href]", "all => all.map(a => a.href)"):
        assert not link.startswith("file:") or Path(url2pathname(urlparse(link).path)).exists(), link

    panels = page.locator(".mliv-frames").all()
    assert panels or not name.startswith("lessons/") or "your-own-data" in name
    for panel in panels:
        pictures = set()
        for key in ("Home", "End"):
            panel.locator("input").press(key)
            pictures.add(panel.locator("img:visible").get_attribute("src"))
        assert len(pictures) == 2

    for width in (1366, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(FITS_THE_WINDOW, timeout=5000)
    assert not problems


def test_the_menu_opens_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((SITE / "index.html").as_uri())
    page.locator(".primary-toggle:visible").click()
    page.get_by_role("link", name="Why instruments").click(timeout=5000)
    page.wait_for_url("**/01-why-instruments.html")


def test_downloads_are_student_copies():
    downloads = list(SITE.rglob("*.ipynb"))
    assert sorted(path.stem for path in downloads) == [lesson.name for lesson in catalogue()]
    assert not [path for path in downloads if "# Solution" in path.read_text(encoding="utf-8")]
