import pytest
from playwright.sync_api import expect
from results import samples


@pytest.fixture
def visit(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1200, "height": 720})
    # A breach of the content security policy shows up as a console message.
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))

    def visit(markup):
        path = tmp_path / "result.html"
        path.write_text(markup, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert complaints == []


def lit(scope):
    return "".join(scope.locator(".ht-lit").all_text_contents())


def test_choosing_a_phrase_lights_its_source_and_scrolls_to_it(visit):
    page = visit(samples.every_verdict().to_html())
    assert lit(page) == samples.DECK
    expect(page.locator(".ht-conflict")).to_be_visible()

    page.locator(".ht-documents").evaluate("pane => { pane.scrollTop = 0 }")
    expect(page.locator(".ht-lit").first).not_to_be_in_viewport()
    page.get_by_role("button", name="1987", exact=True).click()
    assert lit(page) == samples.OPENED
    expect(page.locator(".ht-exact")).to_have_text("1987")
    expect(page.locator(".ht-exact")).to_be_in_viewport()
    expect(page.locator(".ht-conflict")).to_be_hidden()

    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert lit(page) == "Cars pay a toll."

    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_role("button", name="document 2, characters").click()
    expect(page.locator(".ht-exact")).to_be_in_viewport()


def test_notebook_cells_are_independent_and_read_without_scripts(visit):
    cell = samples.every_verdict()._repr_html_()
    page = visit(f"<!doctype html><meta charset=utf-8>{cell}{cell}")
    first, second = page.locator(".headtrace").all()
    second.get_by_role("button", name="steel", exact=True).click()
    assert (lit(first), lit(second)) == (samples.DECK, samples.STEEL)

    page = visit(f"<!doctype html><meta charset=utf-8>{cell.partition('<script>')[0]}")
    expect(page.locator(".ht-card:visible")).to_have_count(5)


def test_choosing_a_claim_lights_its_own_evidence(visit):
    page = visit(samples.every_support().to_html())
    assert lit(page) == samples.STEEL
    expect(page.locator(".ht-exact")).to_have_text("steel")
    page.get_by_role("button", name="1. It has four lanes.").press("Enter")
    assert lit(page) == '"lanes": 4'
    page.get_by_role("button", name="deck", exact=True).click()
    assert lit(page) == samples.DECK
    expect(page.locator(".ht-statement:visible")).to_have_count(4)
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize("back", ["Enter", "Escape"])
def test_one_key_goes_to_a_source_and_one_comes_back(visit, back):
    for result, source in (
        (samples.every_support(), ".ht-lit"),
        (samples.from_json(samples.every_support()), ".ht-chosen .ht-where"),
    ):
        page = visit(result.to_html())
        page.set_viewport_size({"width": 320, "height": 640})
        for name in ("deck", "1. It has four lanes."):
            control = page.get_by_role("button", name=name, exact=True)
            control.press("Enter")
            expect(page.locator(source).first).to_be_focused()
            expect(page.locator(source).first).to_be_in_viewport()
            page.keyboard.press(back)
            expect(control).to_be_focused()
            expect(control).to_be_in_viewport()


def test_an_unsupported_claim_is_chosen_by_a_click_or_by_tab_and_shows_its_nearest_evidence(visit):
    page = visit(samples.diagnosed().to_html())
    chosen = page.locator(".ht-statement.ht-chosen")
    for choose in (
        page.locator(".ht-claimed", has_text="Towers").click,
        page.get_by_text("No passage was found").click,
        lambda: page.locator(".ht-contradicted .ht-where").press("Tab"),
    ):
        page.locator(".ht-claimed").nth(1).click()
        assert lit(page) == samples.OPENED
        choose()
        expect(chosen).to_contain_text(f"Nearest evidence{samples.STEEL}")
        expect(chosen.locator(".ht-nearest")).to_be_in_viewport()
        assert lit(page) == samples.STEEL
    page.locator(".ht-missed .ht-where").click()
    assert lit(page) == samples.DECK


@pytest.mark.parametrize("width", [320, 1200])
@pytest.mark.parametrize("view", ["to_html", "_repr_html_"])
def test_the_card_of_a_choice_in_a_long_answer_is_in_view_and_does_not_cover_it(visit, view, width):
    page = visit(
        "<!doctype html><meta charset=utf-8>" * (view != "to_html") + getattr(samples.long(), view)()
    )
    page.set_viewport_size({"width": width, "height": 640})
    for marks, card in ((".ht-claimed", ".ht-statement.ht-chosen"), ("[data-phrase]", ".ht-card.ht-chosen")):
        for number in (20, 2, 21):
            mark = page.locator(marks).nth(number)
            mark.evaluate("mark => { mark.scrollIntoView({ block: 'end' }); mark.click() }")
            expect(page.locator(card)).to_contain_text(f"Fact {number} ")
            expect(page.locator(card)).to_be_in_viewport(ratio=0.99)
            expect(mark).to_be_in_viewport(ratio=0.99)
            place = mark.bounding_box()
            assert place["y"] + place["height"] <= page.locator(card).bounding_box()["y"]


def test_not_checked_looks_like_no_verdict(visit):
    looks = [
        visit(result.to_html())
        .locator(".ht-overall")
        .evaluate("line => getComputedStyle(line).backgroundColor")
        for result in (samples.half_checked(), samples.repaired(), samples.judged(samples.build(""), [], 0))
    ]
    assert len(set(looks)) == 3


def test_markdown_loads_nothing_and_runs_nothing(visit):
    answer = "![Map](http://127.0.0.1:9/a.png) [Go](javascript:alert(1)) <img src=x>\n\n[Home](https://example.org/)"
    page = visit(samples.build(answer).to_html())
    expect(page.locator(".ht-answer")).to_contain_text(
        "Map (http://127.0.0.1:9/a.png) [Go](javascript:alert(1)) <img src=x>"
    )
    assert page.locator("a").evaluate_all("links => links.map(link => link.protocol)") == ["http:", "https:"]
    assert not page.locator("img").count()
