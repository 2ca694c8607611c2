"""The page, in a browser, as a person uses it."""

import json
import threading

import httpx
import pytest
from playwright.sync_api import expect
from scripted import by_cue, script_verdicts
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP, pdf
from upstream import stream, upstream_server

from headtrace import Result, read_documents
from headtrace.answering.repair.rewriting import LocalRewriter

expect.set_options(timeout=30_000)
OPENED = "The Velmor bridge opened in 1987."
SAID = f"{OPENED} <b>Zork</b> 🙂 says that the Velmor bridge is 412 m long."
PICTURE = b"\x89PNG\0\0\0\x01\xff\xfe\x81"


@pytest.fixture
def page(browser, url):
    page, complaints = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("console", lambda said: "Failed to load resource" in said.text or complaints.append(said.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda sent: "http://127.0.0.1:" in sent.url or complaints.append(sent.url))
    page.goto(url)
    yield page
    page.close()
    assert not complaints


@pytest.fixture
def says(monkeypatch, tiny_tracer):
    """Sets the model's answer. With `pause_after`, it waits there until the event that this gives is set."""
    go_on = threading.Event()

    def says(text, pause_after=None):
        pause = len(tiny_tracer.model.tokenizer.encode(pause_after or text, add_special_tokens=False))
        script(monkeypatch, tiny_tracer, text, lambda step: not pause_after or step < pause or go_on.wait(60))
        return go_on

    yield says
    go_on.set()


def drop(page, **files):
    """Each name has `_` for its dot."""
    listed = [[name.replace("_", "."), list(content)] for name, content in files.items()]
    page.evaluate(
        """files => {
            const dataTransfer = new DataTransfer();
            for (const [name, data] of files) dataTransfer.items.add(new File([new Uint8Array(data)], name));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        listed,
    )


def done(page):
    expect(page.locator("#status")).to_have_text("Done.")


def ask(page, *documents):
    for number, text in enumerate(documents, 1):
        if number > 1:
            page.get_by_role("button", name="Add a document").click()
        page.get_by_label(f"Document {number}").fill(text)
    page.get_by_label("Question").fill(QUESTION)
    page.keyboard.press("Enter")


def check(page, answer):
    page.get_by_label("Answer to check").fill(answer)
    page.get_by_role("button", name="Check", exact=True).click()
    done(page)


def saved(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return download.value.path().read_text(encoding="utf-8")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_pasted_answer_is_checked_claim_by_claim_and_can_be_saved(page):
    page.get_by_label("Document 1").fill(BRIDGE)
    check(page, f"{OPENED} It opened in 1978. Its towers are granite.")
    expect(page.locator(".ht-badge")).to_have_text(["supported", "contradicted", "unsupported"])
    expect(page.locator(".ht-statement .ht-where").first).to_contain_text("document 1, characters 0-")
    expect(page.get_by_label("Require context")).to_be_hidden()
    page.context.set_offline(True)
    assert Result.model_validate_json(saved(page, "Save as JSON")).claims()[1].support == "contradicted"
    export = saved(page, "Save as a page")
    assert "Its towers are" in export and "ht-text" in export and "src=" not in export


def test_a_check_without_a_question_invents_none(page):
    page.get_by_label("Document 1").fill(BRIDGE)
    page.get_by_label("Question").fill("  ")
    check(page, OPENED)
    expect(page.locator(".ht-badge")).to_have_text(["supported"])
    assert json.loads(saved(page, "Save as JSON"))["question"] == ""
    assert "question" not in page.locator("#result").inner_text().lower()
    page.get_by_label("Document 1").fill(SOUP)
    expect(page.locator("#stale")).to_have_text("Out of date. You have changed the documents since.")


def test_a_claim_that_confuses_two_things_is_flagged_alone(page, tiny_tracer, monkeypatch):
    """test_examples.py asks the real checker for these verdicts."""
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: by_cue("1978" * claim.endswith("2004.")))
    page.get_by_role("button", name="Two things confused").click()
    expect(page.locator(".ht-claimed.ht-contradicted")).to_have_text("The Velmor bridge opened in 2004.")
    expect(page.locator(".ht-badge")).to_have_text(["supported", "contradicted", "supported"])


def test_every_example_runs_and_fits_a_phone(page, says):
    says(OPENED)
    page.set_viewport_size({"width": 320, "height": 640})
    for button in page.locator("[data-example]").all():
        button.click()
        done(page)
        example = json.loads(button.get_attribute("data-example"))
        expect(page.locator(".ht-question")).to_have_text(
            [example["question"]] if "question" in example else []
        )
        assert page.locator(".ht-badge").count() and fits(page)
        assert page.locator(".ht-judged table").count() == (example["label"] == "A table")


def test_a_saved_page_has_the_table_of_heads(page, tmp_path):
    page.get_by_label("Document 1").fill(BRIDGE)
    check(page, OPENED)
    (path := tmp_path / "saved.html").write_text(saved(page, "Save as a page"), encoding="utf-8")
    page.locator("[data-phrase]", has_text="1987").click()
    shown = page.locator(".looks:visible").inner_text()
    other = page.context.browser.new_page()
    other.goto(path.as_uri())
    other.locator("[data-phrase]", has_text="1987").click()
    assert "Word it looked at most" in shown and other.locator(".looks:visible").inner_text() == shown
    other.close()


def test_choices_in_a_long_answer_show_their_cards(page):
    page.get_by_label("Document 1").fill(BRIDGE)
    check(page, "\n\n".join(["Its towers are granite.", *[OPENED] * 14]))
    page.locator(".ht-claimed.ht-unsupported").click()
    expect(page.locator(".ht-chosen .ht-nearest").first).to_be_in_viewport()
    phrase = page.locator("[data-phrase]").first
    phrase.evaluate("phrase => phrase.scrollIntoView({ block: 'end' })")
    phrase.click()
    expect(page.locator(".ht-card.ht-chosen .ht-claim")).to_be_in_viewport()
    expect(phrase).to_be_in_viewport()


def test_repair_shows_a_before_and_an_after_and_its_answer_can_be_taken(page, monkeypatch):
    monkeypatch.setattr(LocalRewriter, "__call__", lambda *_: iter(["It opened in 1987."]))
    repair = page.get_by_role("button", name="Repair", exact=True)
    page.get_by_label("Document 1").fill(BRIDGE)
    check(page, "It is a bridge. It opened in 1978. Zork built it.")
    repair.click()
    expect(page.locator(".ht-before del")).to_have_text(["It opened in 1978.", "Zork built it."])
    expect(page.locator(".ht-change ins")).to_have_text("It opened in 1987.")
    expect(page.locator(".ht-overall")).to_contain_text("repaired in 2 places. Now both claims are supported")
    expect(repair).to_be_hidden()
    expect(page.locator("#stale")).to_be_hidden()
    page.keyboard.press("Enter")  # the focus has gone on to "Use the repaired answer"
    expect(page.get_by_label("Answer to check")).to_have_value("It is a bridge. It opened in 1987.")
    done(page)
    check(page, "Zork built it.")
    repair.click()
    expect(page.locator("#notes")).to_contain_text("would have left nothing")
    expect(repair).to_be_hidden()


def test_a_moved_control_marks_the_result_out_of_date_until_the_next_one_comes(page, says):
    says(OPENED)
    ask(page, SOUP, BRIDGE)
    done(page)
    stale, held = page.locator("#stale"), []
    page.route("**/page/answer", lambda route: held.append(route))
    for move, back in (
        (
            lambda: page.get_by_label("Trust dial").fill("1"),
            lambda: page.get_by_label("Trust dial").fill("0"),
        ),
        (page.get_by_label("Focus").check, page.get_by_label("Focus").uncheck),
    ):
        move()
        expect(stale).to_have_text("Out of date. This result does not have the steering that is set now.")
        page.get_by_role("button", name="Stop").click()
        expect(stale).to_be_visible()
        back()
        expect(stale).to_be_hidden()
    page.unroute("**/page/answer")
    page.get_by_label("Focus").check()
    expect(page.locator("#notes")).to_contain_text("Focus stressed")
    expect(stale).to_be_hidden()


def test_a_corrupt_pdf_and_a_long_answer_each_get_a_cause_and_a_remedy(page, tiny_tracer):
    drop(page, half_pdf=pdf(BRIDGE)[:200], page_pdf=b"<h1>404</h1>")
    remedy = "is damaged, or is no PDF. Download or export it again, or paste its text."
    expect(page.locator("#file-notices span")).to_have_text([f"half.pdf {remedy}", f"page.pdf {remedy}"])
    page.get_by_label("Document 1").fill(BRIDGE)
    page.get_by_label("Answer to check").fill(answer := f"{OPENED} " * 1000)
    page.get_by_role("button", name="Check", exact=True).click()
    status = page.locator("#status")
    expect(status).to_contain_text("It has 34,000 characters, and this server checks about")
    expect(status).to_contain_text("Check it in parts, or start the server with a higher --max-new-tokens.")
    check(page, answer[: int(status.inner_text().split("about ")[1].split()[0].replace(",", ""))])
    with serving(tiny_tracer, max_prompt_tokens=300) as url:
        page.goto(url)
        page.get_by_label("Document 1").fill(BRIDGE)
        page.get_by_label("Question").fill(f"{QUESTION} " * 100)
        page.keyboard.press("Enter")
        expect(status).to_contain_text("Shorten the question")


def test_nothing_that_was_under_way_comes_after_clear_all(page):
    held = []
    page.get_by_label("Document 1").fill(BRIDGE)
    page.get_by_label("Answer to check").fill(OPENED)
    page.route("**/page/{answer,document*}", lambda route: held.append(route))
    with page.expect_request("**/page/answer"):
        page.get_by_role("button", name="Check", exact=True).click()
    with page.expect_request("**/page/document*"):
        drop(page, soup_txt=SOUP.encode())
    page.get_by_role("button", name="Clear all").click()
    for route in held:
        route.fulfill(response=route.fetch())
    page.evaluate("fetch('health')")  # whatever was sent before it has arrived
    assert len(held) == 2
    assert [box.input_value() for box in page.locator("textarea").all()] == ["", ""]
    assert not any(
        page.locator(name).inner_text().strip() for name in ("#result", "#status", "#file-notices")
    )


def test_a_choice_and_the_focus_stay_while_the_answer_grows_and_a_file_need_not_wait(page, says):
    go_on = says(f"{SAID} It is long.", pause_after=f"{OPENED} <b>Zork</b> 🙂 says")
    ask(page, BRIDGE)
    year = page.locator("[data-phrase]", has_text="1987")
    year.press("Enter")
    drop(page, soup_txt=SOUP.encode())
    expect(page.get_by_label("soup.txt")).to_have_value(SOUP)
    expect(page.locator("#status")).to_have_text("Answering…")
    go_on.set()
    done(page)
    expect(page.locator(".ht-exact")).to_have_text("1987")
    expect(page.locator(".ht-lit").first).to_be_focused()
    page.keyboard.press("Escape")
    expect(year).to_be_focused()
    expect(page.locator(".looks:visible caption")).to_contain_text("1987")
    assert "<b>Zork</b> 🙂" in page.locator(".ht-said").nth(1).text_content()


def test_a_pdf_is_cited_by_its_name_and_page_until_other_text_replaces_it(page):
    drop(page, handbook_pdf=pdf(SOUP, "", BRIDGE))
    expect(page.locator(".document")).to_contain_text("handbook.pdf has no text on page 2")
    page.reload()
    check(page, OPENED)
    source, box, name = (
        page.locator(".ht-where").first,
        page.locator(".document textarea"),
        page.get_by_label("Name"),
    )
    expect(source).to_have_text("handbook.pdf, page 3")
    box.press("x")
    expect(name).to_have_value("handbook.pdf (edited)")
    box.fill(BRIDGE)
    expect(name).to_have_value("")
    expect(page.locator(".document .warning")).to_be_hidden()
    name.fill("<i>Notes</i>")
    check(page, OPENED)
    expect(source).to_contain_text("<i>Notes</i>, characters 0-")


def test_documents_past_the_limit_are_read_in_passages_and_the_result_says_so(page, tiny_tracer):
    with serving(tiny_tracer, max_prompt_tokens=700) as url:
        page.goto(url)
        drop(page, soup_txt=f"{SOUP}\n\n".encode() * 60, bridge_txt=BRIDGE.encode())
        check(page, OPENED)
        expect(page.locator(".ht-narrowed")).to_contain_text("only the passages that match best")
        expect(page.locator(".ht-where").first).to_contain_text("bridge.txt, characters 0-")
        assert set(page.locator(".looks td .help").all_text_contents()) <= {"soup.txt", "bridge.txt"}


def test_windows_line_ends_give_the_commands_offsets(page, tiny_tracer, tmp_path):
    (path := tmp_path / "notes.txt").write_bytes(f"\ufeffCafé 🙂.\r\n\r\n{SOUP}\r\n{BRIDGE}\r\n".encode())
    page.set_input_files("#files", path)
    page.get_by_label("Question").fill(QUESTION)
    check(page, OPENED)
    expected = tiny_tracer.trace(QUESTION, read_documents(path), OPENED).claims()[0].citations[0]
    cited = json.loads(saved(page, "Save as JSON"))["claims"][0]["citations"][0]
    assert (cited["id"], cited["start"], cited["end"]) == ("notes.txt", expected.start, expected.end)


def test_a_long_file_shows_only_its_start_and_is_sent_whole(page):
    text = f"{SOUP}\n" * 3000
    page.set_input_files("#files", {"name": "long.txt", "mimeType": "", "buffer": text.encode()})
    expect(page.locator(".document .about")).to_contain_text("only the start")
    page.reload()
    expect(page.get_by_label("long.txt")).not_to_be_editable()
    page.route("**/page/answer", lambda route: route.abort())
    with page.expect_request("**/page/answer") as sent:
        ask(page)
    assert sent.value.post_data_json["documents"][0]["text"] == text


def test_each_bad_file_has_its_own_message_which_clears(page):
    files = {"a.png": PICTURE, "empty.txt": b"", "big.pdf": b"%PDF" * 2**19}
    page.set_input_files("#files", [{"name": name, "mimeType": "", "buffer": files[name]} for name in files])
    errors = page.locator("#file-notices .failed")
    expect(errors).to_contain_text(["a.png is not", "empty.txt is empty", "big.pdf has 2 MiB"])
    errors.first.get_by_role("button", name="Dismiss").click()
    drop(page, b_png=PICTURE)
    expect(errors).to_contain_text(["empty.txt", "big.pdf", "b.png"])
    drop(page, bridge_txt=BRIDGE.encode())
    expect(errors).to_have_count(0)
    expect(page.get_by_label("Document 1: bridge.txt")).to_have_value(BRIDGE)


def test_work_survives_examples_and_reloads_until_it_is_cleared(page, says):
    says(OPENED)
    first, bring_back = page.get_by_label("Document 1"), page.get_by_role("button", name="Bring it back")
    first.fill("My own notes.")
    page.get_by_role("button", name="From memory").click()
    page.get_by_role("button", name="Read from a document").click()
    done(page)
    page.reload()
    bring_back.click()
    expect(first).to_have_value("My own notes.")
    expect(bring_back).to_be_hidden()
    page.get_by_role("button", name="Clear all").click()
    expect(first).to_have_value("")
    assert "own notes" not in page.evaluate("JSON.stringify(sessionStorage)")
    bring_back.click()
    expect(first).to_have_value("My own notes.")


def test_the_last_answer_stays_through_edits_and_failures(page, says):
    says(OPENED)
    ask(page, BRIDGE)
    done(page)
    stale = page.locator("#stale")
    page.get_by_label("Document 1").fill(SOUP)
    expect(stale).to_contain_text(f"“{QUESTION}”, and you have changed the documents")
    cut_off = {"content_type": "text/event-stream", "body": 'data: {"tail": "It"}\n\n'}
    for fail, message in (
        (lambda route: route.abort(), "cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "failed with status 502"),
        (lambda route: route.fulfill(**cut_off), "connection broke"),
    ):
        page.route("**/page/answer", fail, times=1)
        page.get_by_role("button", name="Ask", exact=True).click()
        expect(page.locator("#status")).to_contain_text(message)
        expect(page.locator(".ht-said")).to_have_text(OPENED)
        expect(stale).to_be_visible()
    page.get_by_label("Document 1").fill(BRIDGE)
    expect(stale).to_be_hidden()


def test_a_control_that_changed_nothing_says_so(page, says):
    says(OPENED)
    ask(page, BRIDGE)
    notes = page.locator("#notes li")
    page.get_by_label("Require context").check()
    page.get_by_label("Focus").check()
    page.get_by_label("Trust dial").fill("1")
    expect(notes).to_contain_text([f"{name} changed nothing" for name in ("Focus", "dial", "context")])
    expect(page.locator("#comparison")).to_be_hidden()
    ask(page, SOUP, BRIDGE)
    expect(notes.first).to_contain_text("Focus stressed document 2")
    expect(notes.first).to_contain_text("did not change the answer")
    expect(page.locator(".ht-summary").last).to_contain_text("stressed")


def test_on_a_phone_a_steered_answer_is_next_to_the_other(page, says):
    page.set_viewport_size({"width": 320, "height": 640})
    says("Zork did.")
    ask(page, SOUP, BRIDGE)
    done(page)
    says(OPENED)
    page.get_by_label("Focus").check()
    expect(page.locator(".said")).to_have_text(["Zork did.", OPENED])
    upper, lower = (page.locator(name).bounding_box() for name in ("#unsteered", "#steered"))
    assert lower["y"] + lower["height"] - upper["y"] < 640 and fits(page)
    expect(page.locator(".ht-said")).to_have_text(OPENED)
    page.locator("[data-phrase]").first.click()
    assert page.locator(".looks:visible").count() == 1 and fits(page)
    page.locator("#unsteered").click()
    expect(page.locator(".ht-said")).to_have_text("Zork did.")


def test_a_key_is_asked_for_and_only_working_controls_are_offered(page, tiny_tracer, monkeypatch):
    backend = type(tiny_tracer.pipeline.backend)
    monkeypatch.setattr(backend, "controls", backend.controls - {"focus"})
    with serving(tiny_tracer, api_key="secret", max_new_tokens=3) as url:
        page.goto(url)
        expect(page.get_by_label("Focus")).to_be_hidden()
        expect(page.get_by_label("Trust dial")).to_be_visible()
        page.get_by_role("button", name="From memory").click()
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#notes")).to_contain_text("stopped at the limit")
        assert "secret" not in page.evaluate("JSON.stringify(sessionStorage)")
        assert [httpx.get(f"{url}/page/{path}").status_code for path in ("scripts/no.js", "view")] == [
            404,
            401,
        ]


def test_behind_a_proxy_the_upstream_writes(page, tiny_tracer):
    models = {"data": [{"id": "small"}, {"id": "big"}]}
    with upstream_server() as upstream, serving(tiny_tracer, upstream=upstream.url) as url:
        upstream.reply = lambda asked: models if asked.command == "GET" else stream(SAID)
        page.goto(url)
        page.get_by_label("Upstream model").select_option("big")
        expect(page.get_by_label("Trust dial")).to_be_hidden()
        expect(page.get_by_role("button", name="with the dial")).to_have_count(0)
        ask(page, BRIDGE)
        expect(page.locator("#notes")).to_have_text("big wrote this answer.")
        expect(page.locator(".ht-badge")).to_have_text(["supported", "unsupported"])
        expect(page.locator(".ht-text")).to_have_text(BRIDGE)
        assert upstream.seen[-1][2]["model"] == "big"
        page.get_by_label("Require context").check()
        expect(page.locator("#notes")).to_contain_text("Require context withheld the answer.")
        expect(page.locator(".ht-said").first).to_have_text(OPENED)


def test_an_upstreams_answer_that_was_not_checked_is_shown_as_that(page, tiny_tracer, monkeypatch):
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: 1 / 0)
    with upstream_server() as upstream, serving(tiny_tracer, upstream=upstream.url) as url:
        upstream.reply = lambda asked: {"data": []} if asked.command == "GET" else stream(OPENED)
        page.goto(url)
        ask(page, BRIDGE)
        expect(page.locator(".ht-overall")).to_contain_text("The answer was not checked. Judging failed")
        expect(page.locator(".ht-badge")).to_have_text(["not checked"])
        expect(page.get_by_role("button", name="Repair", exact=True)).to_be_hidden()
