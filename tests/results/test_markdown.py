import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from results import samples

from headtrace.results import Fault
from headtrace.results.markdown import Leaf, blocks_of
from headtrace.results.rendering import Rendering

PIECES = [
    *(
        "a",
        "1",
        "b c",
        "橋",
        "🌉",
        " ",
        "  ",
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\0",
        "&amp;",
        "<b>",
        "<a:b>",
    ),
    *(
        "*",
        "**",
        "_",
        "~~",
        "`",
        "\n```",
        "\\",
        "\\|",
        "|",
        "\n|-|-|\n",
        "\n- ",
        "\n1. ",
        "\n> ",
        "\n# ",
        "#",
    ),
    *("[", "]", "](x)", '](<a b> "c")', "!", "\n[a]: b\n", "\n---\n"),
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
def test_every_letter_is_shown_once_at_its_own_offset(answer):
    runs = [run for block in blocks_of(answer) if isinstance(block, Leaf) for run in block.runs]
    shown = [(at, letter) for run in runs for at, letter in enumerate(run.text, run.start) if letter.strip()]
    assert all(answer[at] == letter for at, letter in shown)
    assert [at for at, letter in shown if letter.isalnum()] == [
        at for at, letter in enumerate(answer) if letter.isalnum()
    ]


@pytest.mark.parametrize(
    ("answer", "marked", "expected"),
    [
        ("🌉 a **a** a *a*", "a", "<p>🌉 a <strong>a</strong> a {<em>a</em>}</p>"),
        (
            "It is **very\r\nlong** now.",
            "long** now",
            "<p>It is <strong>very</strong>\n{<strong>long</strong> now}.</p>",
        ),
        ("Run `a\nb` \\*now", "b", "<p>Run <code>a</code><code> </code>{<code>b</code>} *now</p>"),
        ("1987.", "1987.", "<ol><li><span>{1987.}</span><div></div></li></ol>"),
        ("1. 1", "1", "<ol><li><span>1.</span><div>{1}</div></li></ol>"),
        ("> - ~~x~~", "x", "<blockquote><ul><li><span>•</span><div>{<s>x</s>}</div></li></ul></blockquote>"),
        ("```sh\nls *a*\n\n  -l\n```", "-l", "<p>sh</p><pre>ls *a*\n\n  {-l}</pre>"),
        ('{"a": "*b*"}', "*b*", "<pre>{&#34;a&#34;: &#34;{*b*}&#34;}</pre>"),
        ("<think>Hm.</think># A &lt;", "A", "<h4>{A} &amp;lt;</h4>"),
        (
            "[a](/b) [c](file:///d)",
            "/b",
            "<p>a <small>(</small>{<small>/b</small>}<small>)</small> [c](file:///d)</p>",
        ),
        (
            '[a](https://b/"c)',
            "a",
            '<p>{a} <small><a href="https://b/%22c">(https://b/&#34;c)</a></small></p>',
        ),
        # A table would drop the cell that its header lacks.
        ("|a|\n|-|\n|b|c|", "c", "<p>|a|\n|-|\n|b|{c}|</p>"),
    ],
)
def test_a_mark_lands_on_its_own_words(answer, marked, expected):
    result = samples.build(answer).model_copy(update={"reasoning": "Hm."})
    start = answer.rindex(marked)
    stretches = Rendering(result).stretches([Fault(start=start, end=start + len(marked))])
    markup = "".join(str(own.markup) if own.number is None else f"{{{own.markup}}}" for own in stretches)
    assert re.sub(r' (dir|class|target|rel)="[^"]*"', "", markup) == expected


def test_each_cell_has_its_columns_name():
    answer = "| A | B |\n|---|---|\n| - | x \\| y |\n\nC | D\n-|-\n| | z"
    assert Rendering(samples.build(answer)).within().striptags() == "A; B; A: -; B: x | y; C; D; D: z"
