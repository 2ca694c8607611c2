"""The reading order of PDFs. Places are in points from the top left of a page of 612 by 792."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import wrap

import pytest

from headtrace import InputError, read_documents
from headtrace.documents.reading import extract
from headtrace.judge.passages.splitting import find_passages
from headtrace.text.cited_pages import cited_page

STORIES = [
    "The Velmor bridge opened in 1987 and is closed to lorries. It was built by Anna Brandt and Sons.",
    "The Arle tunnel opened in 2001 and is open to all traffic. A car pays a toll of 5 euros at the gate.",
    "The Orl ferry has run since 1950 and takes 40 people. It does not sail in the months of winter.",
]
TOLLS = [["Bridge", "Opened", "Toll"], ["Velmor", "1987", "5 euros"], ["Arle", "2001", "9 euros"]]
FAULTS = [
    ["Fault", "What to do"],
    ["The red lamp flashes twice.", "Switch the pump off."],
    ["The green lamp stays dark.", "Replace the filter."],
]


def text(x, y, words, size=10, state="", font="F"):
    return f"q BT {state} /{font} {size} Tf {x} {792 - y} Td ({words}) Tj ET Q\n"


def pdf(*pages, more="", catalogue=""):
    """Each page is a list of drawing commands. `more` is added to each page's dictionary."""
    fonts = "/F<</Subtype/Type1/BaseFont/Helvetica>>/S<</Subtype/Type1/BaseFont/Symbol>>"
    fonts += "/U<</Subtype/Type0/BaseFont/X/Encoding/Identity-H/DescendantFonts[<</Subtype/CIDFontType2"
    fonts += "/BaseFont/X/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]>>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalogue}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
    ]
    for stream in map("".join, pages):
        page = f"/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<<{fonts}>>>>{more}"
        objects += [
            f"<<{page}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{at} 0 obj\n{own}\nendobj\n" for at, own in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("latin-1")


def read(*pages, **options):
    return extract(pdf(*pages, **options), "a.pdf").document


def grid(columns, top, order, pitch=14, stagger=0):
    cells = [
        (row, at, words) for at, column in enumerate(columns) for row, words in enumerate(column) if words
    ]
    keys = {"across": lambda c: c[:2], "down": lambda c: (c[1], c[0]), "backward": lambda c: (-c[1], c[0])}
    step = 510 // len(columns)
    return [
        text(50 + step * at, top + pitch * row + stagger * at, words)
        for row, at, words in sorted(cells, key=keys[order])
    ]


def words_of(document):
    return " ".join(document.text.split())


@pytest.mark.parametrize("order", ["across", "down", "backward"])
@pytest.mark.parametrize("stagger", [0, 7])
@pytest.mark.parametrize(("count", "width"), [(2, 45), (2, 26), (3, 28)])
@pytest.mark.parametrize("title", ["Crossings", "The bridges, tunnels and ferries of the northern valley"])
def test_columns_come_one_after_the_other(order, stagger, count, width, title):
    columns = grid([wrap(story, width) for story in STORIES[:count]], 200, order, stagger=stagger)
    closing = "All of these figures come from the yearly report of the harbour works, which appears in May."
    document = read([text(300 - 4 * len(title), 170, title, 16), *columns, text(50, 300, closing)])
    expected = [
        title,
        *(f"{part.rstrip('.')}." for story in STORIES[:count] for part in story.split(". ")),
        closing,
    ]
    assert [passage.text for passage in find_passages(document.text)] == expected


@pytest.mark.parametrize("order", ["across", "down"])
@pytest.mark.parametrize("pitch", [14, 30])
@pytest.mark.parametrize("rows", [TOLLS, FAULTS, [["red lamp is flashing", "switch the pump off"]] * 3])
def test_tables_stay_row_by_row(order, pitch, rows):
    document = read(grid(list(zip(*rows, strict=True)), 200, order, pitch))
    assert document.text.split("\n") == ["\t".join(row) for row in rows]


@pytest.mark.parametrize("order", ["across", "down"])
def test_a_table_between_columns_is_read_with_its_header(order):
    prose = [wrap(story, 40) for story in STORIES[:2]]
    document = read(
        grid(prose, 200, order) + grid(list(zip(*TOLLS, strict=True)), 270, order) + grid(prose, 340, order)
    )
    both = " ".join(STORIES[:2])
    assert words_of(document) == f"{both} {' '.join(map(' '.join, TOLLS))} {both}"
    assert "Bridge Arle: Opened is 2001; Toll is 9 euros." in [
        own.text for own in find_passages(document.text)
    ]


def test_a_cell_of_several_lines_stays_whole():
    rows = [STORIES[:2], STORIES[1:]]
    cells = [(at, row, wrap(words, 45)) for row, own in enumerate(rows) for at, words in enumerate(own)]
    drawn = [
        text(50 + 255 * at, 200 + 44 * row + 12 * n, line)
        for at, row, own in cells
        for n, line in enumerate(own)
    ]
    assert read(drawn).text.split("\n") == ["\t".join(row) for row in rows]


@pytest.mark.parametrize("number", ["{}", "- {} -", "Page {} of 3", "{}/3", "Norla Ltd | {}", "Seite {}"])
@pytest.mark.parametrize("rest", ["twenty minutes", "20 minutes"])
def test_a_sentence_crosses_heads_footnotes_and_page_numbers(number, rest):
    bodies = [
        [
            text(50, 660, "The pump is serviced yearly. If the red lamp flashes, wait for"),
            text(50, 690, "1 See below.", 7),
        ],
        [text(50, 72, f"{rest} before restarting it."), text(50, 100, "The filter costs 18 euros.")],
        [text(50, 72, "It weighs 4 kg.")],
    ]
    document = read(
        *(
            [text(50, 40, "Norla manual"), *body, text(290, 760, number.format(at))]
            for at, body in enumerate(bodies, 1)
        )
    )
    passages = {passage.text: passage for passage in find_passages(document.text)}
    crossing = f"If the red lamp flashes, wait for {rest} before restarting it."
    assert [words for words in passages if words != "Norla Ltd"] == [
        *("Norla manual", "The pump is serviced yearly.", "1 See below.", crossing),
        *("The filter costs 18 euros.", "It weighs 4 kg."),
    ]
    assert [document.page_at(document.text.index(words)) for words in ("See", "wait", rest, "4 kg")] == [
        1,
        1,
        2,
        3,
    ]


def test_a_citation_names_the_page_that_holds_the_claim_s_words():
    (document,) = read_documents(Path(__file__).parent / "misread/page-break.pdf")
    (found,) = (
        passage for passage in find_passages(document.text) if "wait for twenty minutes" in passage.text
    )
    for question, claim, page in (
        ("", "Wait for twenty minutes.", 2),
        ("How long do I wait if the red lamp flashes?", "If the red lamp flashes, wait twenty minutes.", 2),
        ("", "If the red lamp flashes, switch the pump off.", 1),
    ):
        assert cited_page(document, found.start, found.end, claim, question) == page


def test_figures_near_the_edge_are_no_page_numbers():
    pages = [
        [
            text(50, 60, f"Invoice {1000 + at}", 16),
            text(50, 300, "It is due."),
            text(50, 750, f"Total: {total} euros"),
        ]
        for at, total in enumerate((120, 121, 80))
    ]
    assert words_of(read(*pages)) == " ".join(
        f"Invoice {1000 + at} It is due. Total: {total} euros" for at, total in enumerate((120, 121, 80))
    )


def test_a_table_carries_on_under_its_repeated_header():
    pages = [grid(list(zip(TOLLS[0], *[row] * 2, strict=True)), 60, "across") for row in TOLLS[1:]]
    assert read(*pages).text.count("Bridge\tOpened\tToll\n") == 2


def test_what_is_struck_or_leaves_no_mark_is_left_out():
    drawn = [
        *(text(50, 200, "It costs 40 25 euros."), "85 594.5 m 97 594.5 l S 99 590 m 111 590 l S\n"),
        *(
            text(50, 230, "white", state="1 g"),
            text(50, 260, "undrawn", state="3 Tr"),
            text(700, 200, "beside"),
        ),
        *(
            text(50, 290, "covered"),
            "45 495 60 20 re f 45 465 60 20 re f\n",
            text(50, 320, "Shown.", state="1 g"),
        ),
        *(text(50, 350, "Marked."), text(250, 380, "Axis."), "50 415 m 500 415 l S\n"),
    ]
    mark = "/Annots[<</Subtype/StrikeOut/Rect[50 440 90 451]/QuadPoints[50 451 90 451 50 440 90 440]>>]"
    assert words_of(read(drawn, more=mark)) == "It costs 25 euros. Shown. Axis."


def test_the_unseen_text_of_a_scan_is_read():
    picture = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \xee EI Q\n"
    assert read([picture, text(50, 200, "It opened in 1987.", state="3 Tr")]).text == "It opened in 1987."


def test_powers_and_symbols_keep_their_meaning():
    drawn = [text(50, 200, "10"), text(61.2, 196, "6", 7), text(68, 200, "m", font="S"), text(73.8, 200, "g")]
    assert read(drawn).text.replace("μ", "µ") == "10^6 µg"


def test_a_filled_form_is_read():
    box = "<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(5 euros)/F 4/DA(/Helv 10 Tf)/Rect[75 588 200 603]>>"
    form = f"/AcroForm<</Fields[{box}]/NeedAppearances true>>"
    assert words_of(read([text(50, 200, "Toll:")], more=f"/Annots[{box}]", catalogue=form)) == "Toll: 5 euros"


def test_a_turned_page_is_read_upright_and_a_watermark_cuts_no_sentence():
    columns = grid([wrap(story, 40) for story in STORIES[:2]], 300, "across")
    mark = f"q .7 .7 -.7 .7 450 0 cm {text(300, 300, 'DRAFT', 30, '.8 g')} Q\n"
    document = read(["0 1 -1 0 700 0 cm\n", *columns[:2], mark, *columns[2:]], more="/Rotate 90")
    assert words_of(document) == f"{STORIES[0]} {STORIES[1]} DRAFT"


def test_fonts_that_do_not_name_their_letters_are_refused():
    with pytest.raises(InputError, match=r"fonts on page 1 of a\.pdf do not name their letters\. Run OCR"):
        read([text(50, 200, "\0\x37\0\x4b\0\x48", font="U")])


def test_too_many_pages_are_refused(monkeypatch):
    monkeypatch.setattr("headtrace.documents.pdf.reading.MAX_PAGES", 1)
    with pytest.raises(InputError, match=r"^a\.pdf has more than 1 pages"):
        read([], [])


def test_several_threads_may_read_at_once():
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda story: read([text(50, 200, story)]).text, STORIES * 8)
    assert list(texts) == STORIES * 8
