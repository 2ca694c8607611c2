"""The report in a browser. Packs are made small, so that a few rows fill several."""

from pathlib import Path

import pytest
from audit.scripted_log import ADDED, BAD, DOCUMENT, DOUBTED, ODD, RIGHT, VERDICTS, WRONG, row, write_rows
from playwright.sync_api import expect

from headtrace.audit import listing, report

HOSTILE = '</script><!--row--><!--packs--><img src=x> "Tom" & Jerry\'s ' + "W" * 400


@pytest.fixture
def visit(audit, browser, monkeypatch):
    monkeypatch.setattr(report, "_PACK_ROWS", 30)
    monkeypatch.setattr(listing, "MOST_WHOLE", 35)
    page = browser.new_page(viewport={"width": 320, "height": 640})
    complaints = []  # a breach of the content security policy is among them
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))

    def visit(rows):
        write_rows(rows)
        audit()
        page.goto(Path("out.report.html").resolve().as_uri())
        return page

    yield visit
    page.close()
    assert complaints == []


def ids(page, status):
    expect(page.get_by_role("status")).to_have_text(status)
    return page.locator(".row > summary > .aside > bdi").all_text_contents()


def test_every_answer_is_reached_by_filters_pages_and_search(visit):
    answers = [RIGHT, DOUBTED, WRONG] * 35
    page = visit([*(row(f"r{place}", answer) for place, answer in enumerate(answers)), BAD])
    shown = ids(page, "Showing 1 to 50 of 70.")
    page.locator(".row > summary").nth(34).click()
    expect(page.locator(".row[open] .ht-live .ht-text")).to_have_text(DOCUMENT)
    page.get_by_role("button", name="Next").click()
    shown += ids(page, "Showing 51 to 70 of 70.")
    assert shown == [f"r{place}" for first in (2, 1) for place in range(first, 105, 3)]
    expect(page.locator(".row > summary").last).to_contain_text("Possibly unsupported")
    page.locator(".row > summary").last.click()
    expect(page.locator(".row[open] .claim")).to_contain_text(DOUBTED)

    page.get_by_role("radio", name="Supported 35", exact=True).check()
    assert ids(page, "Showing 1 to 35 of 35.")[0] == "r0"
    page.get_by_role("radio", name="Not judged").check()
    assert ids(page, "Showing 1 to 1 of 1.") == ["106"]
    expect(page.locator(".row > summary")).to_contain_text("not valid JSON")
    page.get_by_role("radio", name="All").check()
    page.get_by_role("searchbox").fill("R10")
    assert ids(page, "Showing 1 to 6 of 6.") == ["r101", "r104", "r10", "r100", "r103", "r102"]


def test_a_wrong_yes_shows_in_its_closed_row(visit, monkeypatch):
    monkeypatch.setitem(VERDICTS, "Yes", ("contradicted", 0.05))
    summary = visit([row("y", "Yes", "Is it 650 m long?")]).locator(".row > summary")
    expect(summary).to_have_text("Contradicted Risk 0.95 y, line 1 Is it 650 m long? Yes")


def test_users_text_stays_text_and_fits_a_phone(visit):
    odd = row(HOSTILE, ODD, HOSTILE) | {"documents": [{"text": DOCUMENT + HOSTILE, "id": HOSTILE}]}
    page = visit(
        [odd, *[row("plain", ADDED)] * 50, odd | {"answer": f"{DOUBTED}\n{RIGHT}", "documents": [DOCUMENT]}]
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_role("searchbox").fill('<img src=x> "tom" & jerry\'s')
    assert ids(page, "Showing 1 to 2 of 2.") == [HOSTILE] * 2
    for summary in page.locator(".row > summary").all():
        summary.click()
    expect(page.locator(".ht-live")).to_have_count(1)
    expect(page.locator(".claim").last).to_contain_text(f"document 1 says: {DOCUMENT}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320 and not page.locator("img").count()
