"""The report in a browser. Packs are made small, so that a few rows fill several."""

import json
from pathlib import Path

import pytest
from audit.scripted_log import (
    ADDED,
    BAD,
    DOCUMENT,
    DOUBTED,
    HELLO,
    ODD,
    RIGHT,
    VERDICTS,
    WRONG,
    row,
    write_rows,
)
from playwright.sync_api import expect
from results import samples

from headtrace.audit import listing, report
from headtrace.audit.record import AuditRecord
from headtrace.audit.summary import Summary
from headtrace.datasets.claim_loading import has_claim_labels, load_claim_rows
from headtrace.results.types import with_documents
from headtrace.text.documents import Document

expect.set_options(timeout=30_000)
HOSTILE = '</script></noscript></body><!--row--><img src=x> "Tom" & Jerry\'s ' + "W" * 400


@pytest.fixture
def page(browser, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"_FIRST_ROWS": 30, "_PACK_ROWS": 20, "_INDEX_ROWS": 80}.items():
        monkeypatch.setattr(report, name, rows)
    page = browser.new_page(viewport={"width": 320, "height": 640})
    complaints = []  # a breach of the content security policy is among them
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda sent: sent.url.startswith("file:") or complaints.append(sent.url))
    yield page
    page.close()
    assert complaints == []


def opened(page):
    page.goto(Path("out.report.html").resolve().as_uri())
    expect(page.get_by_role("status").last).to_contain_text("Showing")
    return page


@pytest.fixture
def visit(audit, page):
    def visit(rows, *flags):
        write_rows(rows)
        audit(*flags)
        return opened(page)

    return visit


@pytest.fixture
def visit_results(page):
    def visit(*results):
        records = [AuditRecord("", "", f"r{line}", line, own) for line, own in enumerate(results, 1)]
        report.write_report(records, Summary(), "log.jsonl", Path("out.report.html"))
        return opened(page)

    return visit


def ids(page, status):
    expect(page.locator(".controls [role=status]")).to_have_text(status)
    return page.locator(".row > summary > .aside > bdi").all_text_contents()


def press(page, keys, marked):
    page.keyboard.type(keys)
    expect(page.locator("#marked")).to_contain_text(marked)


def saved(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the marks").click()
    download.value.save_as(path := Path(download.value.suggested_filename))
    return path


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= 320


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

    page.get_by_role("radio", name="Supported 35", exact=True).check()
    assert ids(page, "Showing 1 to 35 of 35.")[0] == "r0"
    page.get_by_role("radio", name="Not judged").check()
    assert ids(page, "Showing 1 to 1 of 1.") == ["106"]
    expect(page.locator(".row.unjudged > summary")).to_contain_text("not valid JSON")
    page.get_by_role("searchbox").fill("R10")
    assert not ids(
        page, "No row under this filter has those words. Choose All for 6 more rows with those words."
    )
    page.get_by_role("radio", name="All").check()
    assert ids(page, "Showing 1 to 6 of 6.") == ["r101", "r104", "r10", "r100", "r103", "r102"]


def test_unsupported_has_every_answer_with_such_a_claim_and_words_are_found_in_any_order(visit):
    rows = [row("both", f"{WRONG}\n{ADDED}", "Is the Café's deck wide?"), row("one", ADDED, "橋は長いですか")]
    page = visit([*rows, row("other", WRONG)])
    page.get_by_role("radio", name="Unsupported 2").check()
    assert ids(page, "Showing 1 to 2 of 2.") == ["both", "one"]
    expect(page.locator(".row > summary").first).to_contain_text(f"Unsupported claim: {ADDED}")
    page.get_by_role("radio", name="All").check()
    for words, found in (
        ("blue 650", ["both"]),
        ("412  spans", ["both", "other"]),
        ("長い", ["one"]),
        ("probability", []),  # one of the page's own words
        ('"WIDE cafe",', ["both"]),
    ):
        page.get_by_role("searchbox").fill(words)
        status = (
            f"Showing 1 to {len(found)} of {len(found)}."
            if found
            else "No row under this filter has those words."
        )
        assert ids(page, status) == found


def test_a_wrong_yes_shows_in_its_closed_row(visit, monkeypatch):
    monkeypatch.setitem(VERDICTS, "Yes", ("contradicted", 0.05))
    summary = visit([row("y", "Yes", "Is it 650 m long?")]).locator(".row > summary")
    expect(summary).to_have_text("Contradicted Risk 0.95 y, line 1 Is it 650 m long? Yes")


def test_generated_answers_are_marked_as_ours(visit):
    page = visit([row("theirs"), row("ours", None)], "--generate")
    expect(page.locator(".row > summary", has_text="Generated by the audit")).to_contain_text(
        ["ours, line 2"]
    )
    page.get_by_role("radio", name="Generated 1").check()
    assert ids(page, "Showing 1 to 1 of 1.") == ["ours"]


def test_users_text_stays_text_and_fits_a_phone(visit, monkeypatch):
    monkeypatch.setattr(listing, "MOST_WHOLE", 1)
    odd = row(HOSTILE, ODD, HOSTILE) | {"documents": [{"text": DOCUMENT + HOSTILE, "id": HOSTILE}]}
    page = visit(
        [odd, *[row("plain", ADDED)] * 50, odd | {"answer": f"{DOUBTED}\n{RIGHT}", "documents": [DOCUMENT]}]
    )
    assert fits(page)
    page.get_by_role("searchbox").fill('<img src=x> "tom" & jerry\'s')
    assert ids(page, "Showing 1 to 2 of 2.") == [HOSTILE] * 2
    for summary in page.locator(".row > summary").all():
        summary.click()
    expect(page.locator(".ht-text")).to_have_text([DOCUMENT + HOSTILE])
    expect(page.locator(".ht-brief .ht-source")).to_contain_text(DOCUMENT)
    assert fits(page) and not page.locator("img").count()


@pytest.mark.parametrize("most_whole", [1, 9])
def test_diagnosis_markers_and_repairs_show_with_or_without_documents(visit_results, monkeypatch, most_whole):
    monkeypatch.setattr(listing, "MOST_WHOLE", most_whole)
    worst = samples.withheld(samples.every_support())
    page = visit_results(worst, samples.diagnosed(), samples.repaired(), samples.half_checked())
    page.get_by_role("radio", name="Generator's fault 2").check()  # a repaired row counts as it was written
    assert ids(page, "Showing 1 to 2 of 2.") == ["r2", "r3"] and "|" not in page.locator(".rows").inner_text()
    page.get_by_role("radio", name="All").check()
    assert ids(page, "Showing 1 to 4 of 4.") == ["r1", "r2", "r3", "r4"]
    expect(page.locator(".row > summary")).to_contain_text(
        ["Withheld", "Wrong marker", "Repaired", "Not judged"]
    )
    for summary in page.locator(".row > summary").all():
        summary.click()
    expect(page.locator(".ht-live")).to_have_count(4)
    _, diagnosed, repaired, unchecked = page.locator(".row").all()
    expect(diagnosed.locator(".ht-judged td .ht-fault").last).to_have_text("90 metres")
    expect(diagnosed.locator(".ht-nearest blockquote")).to_have_text([samples.STEEL, samples.DECK])
    expect(diagnosed.locator(".ht-wrong-marker")).to_contain_text("cites soup.txt")
    expect(unchecked.locator(".ht-badge").last).to_have_text("not checked")
    expect(repaired.locator(".ht-change ins")).to_contain_text("412 metres")
    assert fits(page)


def test_marks_by_one_key_outlast_a_reload_and_are_saved_as_labels(visit):
    documents = [
        {"text": f"🌉\r\n{DOCUMENT}\u2028{HOSTILE}", "id": 2**60 + 1, "title": "Bridges"},
        {"text": ""},
    ]
    partly = row("partly", f"{WRONG}\n{ADDED}\n{RIGHT}") | {"documents": documents}
    wholly = row("wholly", f"{HELLO}\n{DOUBTED}", "")
    page = visit([partly, wholly, row("unmarked", ADDED)])
    expect(page.get_by_role("button", name="Save the marks")).to_be_disabled()
    page.get_by_role("searchbox").press_sequentially("jr")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("searchbox").blur()
    assert ids(page, "Showing 1 to 3 of 3.") == ["partly", "unmarked", "wholly"]
    press(page, "jwjw" + "rku" + "jrr", "4 claims of 2 answers")
    page.reload()
    expect(page.locator(".row > summary")).to_contain_text(["2 of 3 marked", "unmarked", "2 of 2 marked"])
    page.locator(".row > summary").first.click()
    expect(page.locator(".marking [aria-pressed=true]")).to_have_text(["Wrong", "Wrong"])
    assert fits(page) and "spans" not in page.evaluate("JSON.stringify(localStorage)")

    path = saved(page)
    assert path.name == "log-marks.jsonl" and has_claim_labels(path)
    first, second = sorted(load_claim_rows([path]), key=lambda own: own.is_complete)
    assert (first.question, first.answer, first.is_complete) == ("How long?", partly["answer"], False)
    assert first.documents == tuple(Document(**own) for own in documents)
    places = [(at := first.answer.index(text), at + len(text)) for text in (WRONG, ADDED, RIGHT)]
    assert [first.support_of(*place) for place in places] == ["contradicted", None, "unsupported"]
    assert (second.question, second.documents, second.is_complete) == ("", (Document(DOCUMENT),), True)
    assert [label.support for label in second.labels] == ["no_claim", "supported"]


def test_a_mark_is_on_its_own_claim_after_reasoning_and_a_repeat(visit_results):
    claims = [("It is 🌉.", "unsupported", 0.1, [], "")] * 2
    result = samples.judged(samples.build("<think>Hm.</think>It is 🌉. It is 🌉."), claims)
    page = visit_results(*[with_documents(result.model_copy(update={"reasoning": "Hm."}), [])] * 2)
    page.locator(".row > summary").first.click()
    page.get_by_role("button", name="Right").nth(1).click()
    expect(page.locator("#marked")).to_contain_text("1 claim of 1 answer")  # though it is in the log twice
    (labelled,) = load_claim_rows([saved(page)])
    assert (labelled.answer, labelled.labels) == ("It is 🌉. It is 🌉.", ((9, 17, "supported", ()),))


def test_the_slider_shows_what_would_be_flagged_and_how_that_agrees_with_the_marks(visit):
    page = visit([row("wrong", WRONG), row("doubted", DOUBTED), row("right", RIGHT), BAD])
    flagging, agreement, slider = (
        page.locator("#flagging"),
        page.locator("#agreement"),
        page.get_by_role("slider"),
    )
    press(page, "jwr", "2 claims")
    expect(flagging).to_have_text("The audit flags 2 of 3 claims, in 2 answers.")
    expect(agreement).to_contain_text(
        "1 of your 2 marks. It flags 1 of 1 wrong claim, and 1 of 1 right claim."
    )
    slider.fill("60")  # a claim of exactly 0.6 is not below it
    expect(flagging).to_have_text("--flag-below 0.60 would flag 1 of 3 claims, in 1 answer.")
    expect(agreement).to_contain_text("2 of your 2 marks")
    assert ids(page, "Showing 1 to 1 of 1.") == ["wrong"]
    page.get_by_role("radio", name="Would change 1").check()
    expect(page.locator(".row > summary")).to_contain_text("Would pass")
    slider.fill("96")
    expect(page.locator(".row > summary")).to_contain_text("Would be flagged")
    assert ids(page, "Showing 1 to 1 of 1.") == ["right"] and fits(page)
    page.get_by_role("button", name="Reset").click()
    assert ids(page, "Showing 1 to 2 of 2.") == ["wrong", "doubted"]


def test_a_long_log_keeps_the_worst_and_a_sample_to_be_marked_and_keys_cross_pages(visit, monkeypatch):
    monkeypatch.setattr(listing, "MOST_WHOLE", 6)
    page = visit([row(place, RIGHT if place > 3 else WRONG, f"{place}?") for place in range(1, 121)])
    page.get_by_role("radio", name="Can be marked 6").check()
    markable = ids(page, "Showing 1 to 6 of 6.")
    assert markable[:3] == ["1", "2", "3"] and int(markable[-1]) > 50
    page.get_by_role("radio", name="All").check()
    page.locator(".row > summary").nth(3).click()
    expect(page.locator(".row[open]")).to_contain_text("cannot be marked")
    page.locator(".row > summary").first.focus()
    press(page, "j" + "r" * 6, "6 claims of 6 answers")
    assert [str(json.loads(line)["id"]) for line in saved(page).read_text().splitlines()] == markable


def test_marks_can_be_saved_where_the_browser_stores_nothing(visit, page):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error() } })")
    press(visit([row("wrong", WRONG)]), "jw", "1 claim")
    expect(page.locator("#unkept")).to_be_visible()
    assert load_claim_rows([saved(page)])[0].has_fault


def test_without_scripts_the_first_rows_can_be_read(visit, browser):
    visit([row("wrong", WRONG)])
    page = browser.new_page(java_script_enabled=False)
    page.goto(Path("out.report.html").resolve().as_uri())
    page.locator(".row > summary").click()
    expect(page.locator(".ht-conflict blockquote")).to_be_visible()
    page.close()


def test_a_word_is_found_however_many_rows_lie_between(page, monkeypatch):
    monkeypatch.setattr(report, "_INDEX_ROWS", 5000)
    lines = [1, 2, 66, 131, 1500]  # steps of one, two and three characters
    records = [
        AuditRecord("", "", line, line, error="Rare." if line in lines else "") for line in range(1, 1501)
    ]
    report.write_report(records, Summary(), "log.jsonl", Path("out.report.html"))
    opened(page).get_by_role("searchbox").fill("rare")
    assert ids(page, "Showing 1 to 5 of 5.") == list(map(str, lines))
