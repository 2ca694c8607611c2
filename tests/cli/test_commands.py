import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from tiny import BRIDGE, QUESTION, SOUP, save_checker, tiny_module, tiny_tokenizer

from headtrace import read_documents
from headtrace.cli.options import TracerOptions


@pytest.fixture
def rows(tmp_path):
    row = {"question": QUESTION, "documents": [SOUP, BRIDGE]}
    labelled = [{**row, "answer": "1987"}, {**row, "answer": "1978", "source": "memory", "evidence": "1987"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, labelled)))
    return "rows.jsonl"


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "headtrace", "--help"], capture_output=True, text=True
    )
    assert "calibrate" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.parametrize("paths", [["soup.md", "bridge.txt"], ["soup.md", "--doc", "bridge.txt"]])
def test_json_is_the_librarys_result_and_nothing_else(headtrace, tiny_folder, tiny_tracer, tmp_path, paths):
    code, out, _ = headtrace(
        "ask",
        QUESTION,
        "--doc",
        *paths,
        "--answer",
        "In 1987.",
        "--model",
        tiny_folder,
        "--json",
        "--html",
        "a.html",
    )
    expected = tiny_tracer.trace(QUESTION, read_documents(["soup.md", "bridge.txt"]), "In 1987.")
    assert (code, json.loads(out)) == (0, expected.model_dump())
    released = ["model", "question", "answer", "spans", "documents"]
    assert [name for name in json.loads(out) if name != "missed"] == [
        *released,
        "claims",
        "risk",
        "checker",
        "dtype",
        "reasoning",
        "p_answerable",
    ]
    assert (tmp_path / "a.html").read_text(encoding="utf-8") == expected.to_html()


def test_markup_and_escape_codes_stay_text(headtrace, tiny_folder):
    _, out, _ = headtrace(
        "ask", "[red]Why?\x1b[2J", "--doc", ".", "--answer", "[red]x\x1b[2J", "--model", tiny_folder
    )
    _, _, err = headtrace("ask", "Why?", "--doc", "[red]\x1b[2J")
    assert all("[red]" in text and "\x1b" not in text for text in (out, err))


def test_the_page_replaces_an_earlier_one_but_no_document_of_a_folder(headtrace, tiny_folder, tmp_path):
    (tmp_path / "own.html").write_text("<p>Mine.</p>")
    asking = (
        "ask",
        "Why?",
        "--doc",
        ".",
        "--answer",
        "No.",
        "--top-k",
        "1",
        "--model",
        tiny_folder,
        "--html",
    )
    code, _, err = headtrace(*asking, "own.html")
    assert code == 2 and "not overwritten" in err and (tmp_path / "own.html").read_text() == "<p>Mine.</p>"
    assert [headtrace(*asking, "new.html")[0] for _ in range(2)] == [0, 0]


def test_a_batch_from_two_folders_is_audited_with_a_retriever(headtrace, tiny_folder, tmp_path):
    body = {"messages": [{"role": "user", "content": QUESTION}], "documents": [SOUP, BRIDGE]}
    reply = {"body": {"choices": [{"message": {"content": "In 1987."}}]}}
    (tmp_path / "done").mkdir()
    (tmp_path / "in.jsonl").write_text(json.dumps({"custom_id": "a", "body": body}))
    (tmp_path / "done/out.jsonl").write_text(json.dumps({"custom_id": "a", "response": reply}))
    audit = (
        "audit",
        "done/out.jsonl",
        "in.jsonl",
        "--out",
        "r.jsonl",
        "--model",
        tiny_folder,
        "--top-k",
        "1",
    )
    retriever = save_checker(tmp_path / "done", labels=("score",))
    assert headtrace(*audit, "--retriever", retriever)[0] == 0
    record = json.loads((tmp_path / "r.jsonl").read_text())
    assert (record["id"], record["answer"], len(record["documents"])) == ("a", "In 1987.", 2)
    code, _, err = headtrace(*audit)
    assert code == 2 and "other input or settings" in err


def test_a_retriever_counts_among_an_audits_settings_only_if_it_is_given():
    plain = TracerOptions(model="m", device="cpu", dtype="auto")
    assert replace(plain, retriever="e5").identity() == plain.identity() | {"retriever": "e5"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "Why?", "--doc", "absent.txt"], "Cannot read absent.txt"),
        (["ask", "Why", "not?"], "Quote the question"),
        (["ask", "Why?", "--doc", "bridge.txt", "--html", "bridge.txt"], "not overwritten"),
        (["audit", "bridge.txt", "--out", "a.jsonl", "--retriever", "e5"], "Add --top-k"),
        (["serve", "--upstream", "http://localhost:1", "--retriever", "e5"], "Leave out --retriever"),
        (["ask", "Why?", "--html", "absent/page.html"], "folder that exists"),
        (["ask", "Why?", "--model", "."], "Cannot load the model"),
        (["ask", "Why?", "--device", "abacus"], "Unknown device"),
        (["eval", "bridge.txt"], "has no columns"),
        (["calibrate", "a", "--model", "b"], "Two models"),
    ],
)
def test_an_expected_failure_is_one_message_and_exit_2(headtrace, arguments, message):
    code, out, err = headtrace(*arguments)
    assert (code, out) == (2, "")
    assert err.startswith("Error: ")
    assert message in err


@pytest.mark.parametrize(
    ("missing", "flags", "message"),
    [
        ("checkers.ENGLISH_CHECKER", [], "--no-check"),
        ("checkers.MULTILINGUAL_CHECKER", [], "--no-check"),
        ("cross_encoder.CROSS_ENCODER", [], "--no-cross-encoder"),
        (None, ["--no-check", "--retriever", "."], "Cannot score passages"),
    ],
)
def test_a_server_does_not_start_without_one_of_its_models(
    headtrace, tiny_folder, tmp_path, monkeypatch, missing, flags, message
):
    monkeypatch.setattr("headtrace.server.create_app", lambda *_: pytest.fail("It started."))
    if missing:
        monkeypatch.setattr(f"headtrace.encoders.{missing}", str(tmp_path))
    code, _, err = headtrace("serve", "--port", 0, "--model", tiny_folder, *flags)
    assert (code, message in err) == (2, True), err


def test_the_suggested_command_makes_the_missing_profile(headtrace, rows):
    tiny_module(seed=9).save_pretrained("new model")
    tiny_tokenizer().save_pretrained("new model")
    ask = [
        "ask",
        QUESTION,
        "--doc",
        "bridge.txt",
        "--model",
        "new model",
        "--template",
        "{documents}\\nQ: {question}",
        "--no-calibrate",
    ]
    code, _, err = headtrace(*ask)
    assert code == 2
    command = shlex.split(err.partition("Make one with: headtrace ")[2].splitlines()[0])
    code, out, err = headtrace(*command, "--scenes", 8, "--data", rows)
    assert code == 0
    assert "Reading: " in err
    assert "is weak" in err
    with open(out.partition("Profile: ")[2].strip() + "/profile.json") as file:  # noqa: PTH123
        assert json.load(file)["calibration"]["own_rows"] == 3
    assert headtrace(*ask, "--max-new-tokens", 3)[0] == 0


def test_a_model_with_no_profile_is_calibrated_on_first_use(headtrace):
    for part in (tiny_module(seed=12), tiny_tokenizer()):
        part.save_pretrained("unknown")
    code, out, err = headtrace(
        "ask", QUESTION, "--doc", "bridge.txt", "--model", "unknown", "--answer", "1987", "--json"
    )
    assert code == 0
    assert json.loads(out)["spans"][0]["text"] == "1987"
    assert "Calibrating now" in err
    assert headtrace("heads", "unknown", "--no-calibrate")[0] == 0
    assert "--quick chooses" in headtrace("calibrate", "unknown", "--quick", "--scenes", 9)[2]
    code, out, _ = headtrace("calibrate", "unknown", "--quick", "--out", "small")
    assert (code, "Retrieval heads:" in out) == (0, True)


def test_a_trial_prints_both_figures_and_how_to_use_it(headtrace, tmp_path, monkeypatch):
    monkeypatch.setattr("headtrace.training.comparison._SCENES", 6)
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "cache"))
    for part in (tiny_module(seed=13), tiny_tokenizer()):
        part.save_pretrained("tried")
    before = headtrace("heads", "tried", "--json")[1]
    code, out, _ = headtrace("calibrate", "tried", "--scenes", 8)
    assert (code, out.count(", in use 0."), "Later runs do not use the new profile" in out) == (0, 2, True)
    named = shlex.split(out.partition("profile= or: ")[2].splitlines()[0])
    assert (
        headtrace("heads", "tried", "--json")[1] == before != headtrace("heads", "tried", "--json", *named)[1]
    )


def test_eval_puts_baselines_beside_each_figure(headtrace, tiny_folder, rows):
    code, out, _ = headtrace("eval", rows, "--model", tiny_folder, "--json")
    figures = {figure["measure"]: figure for figure in json.loads(out)["figures"]}
    ranking = figures["Read or not: AUC"]
    assert (code, ranking["rows"]) == (0, 3)
    assert list(ranking["methods"]) == ["headtrace", "string search", "all heads", "no documents"]
    assert ranking["methods"]["string search"]["value"] == 1
    assert figures["First citation is gold"]["rows"] == 1
    assert "not stated, not known" in headtrace("eval", rows, "--model", tiny_folder)[1]


def test_steering_flags_reach_the_tracer(headtrace, tiny_folder, tiny_tracer):
    flags = ["--trust", "memory", "--strength", 500, "--require-context", "--max-new-tokens", 8]
    _, out, _ = headtrace("ask", QUESTION, "--doc", "bridge.txt", "--model", tiny_folder, "--json", *flags)
    wanted = tiny_tracer.ask(
        QUESTION, read_documents("bridge.txt"), 8, "memory", strength=500, require_context=True
    )
    assert json.loads(out) == wanted.model_dump()
    assert wanted.draft


@pytest.mark.parametrize("flags", [["--trust", "context", "--answer", "1987"], ["--strength", 2]])
def test_steering_flags_that_would_do_nothing_are_refused(headtrace, flags):
    code, _, err = headtrace("ask", QUESTION, "--doc", "bridge.txt", *flags)
    assert (code, "--trust" in err) == (2, True)


def test_a_profile_from_relevance_reads_only_those_heads(headtrace, tiny_folder, tmp_path):
    assert headtrace("calibrate", tiny_folder, "--method", "lrp", "--scenes", 8, "--out", "lrp")[0] == 0
    code, out, _ = headtrace("heads", tiny_folder, "--profile", "lrp", "--json", "--figure", "map.png")
    found = json.loads(out)
    scored = [head for head, score in found["scores"]["retrieval"].items() if score is not None]
    assert (code, found["method"], found["observed"]) == (0, "lrp", scored) and len(scored) <= 3
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert (
        headtrace("ask", "When?", "--doc", "bridge.txt", "--model", tiny_folder, "--profile", "lrp")[0] == 0
    )


def test_the_head_map_has_a_line_for_each_layer(headtrace, tiny_folder):
    code, out, _ = headtrace("heads", tiny_folder)
    assert code == 0 and [line.split() for line in out.splitlines()[3:6]] == [
        [f"L{at}", *"BBBB"] for at in range(3)
    ]


def test_rerank(headtrace, tiny_folder):
    code, out, _ = headtrace(
        "rerank", QUESTION, "--doc", "soup.md", "bridge.txt", "--model", tiny_folder, "--json"
    )
    assert code == 0 and [(one["index"], one["id"]) for one in json.loads(out)] == [
        (1, "bridge.txt"),
        (0, "soup.md"),
    ]


def test_eval_of_reranking_focus_and_long_answers(headtrace, tiny_folder, tmp_path):
    def figures(task, *rows):
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        out = headtrace("eval", "rows.json", "--task", task, "--model", tiny_folder, "--json")[1]
        return {
            one["measure"]: {name: score["value"] for name, score in one["methods"].items()}
            for one in json.loads(out)["figures"]
        }

    bridge = {"question": QUESTION, "answers": ["1987"], "ctxs": [{"text": BRIDGE}, {"text": SOUP}]}
    soup = {
        "question": "How long does lentil soup simmer?",
        "answers": ["forty"],
        "ctxs": bridge["ctxs"][::-1],
    }
    first = figures("rerank", bridge, soup)["The best passage is first"]
    assert (first["headtrace"], first["BM25"], first["wrong question"]) == (1, 1, 0)
    focused = figures("focus", bridge, soup)
    assert len(focused["Right answers"]) == 6
    assert focused["The best passage is first"] == first
    answers = [
        {"response": "The Velmor bridge opened in 1987.", "labels": []},
        {"response": "The Velmor bridge opened in 1521.", "labels": [{"start": 28, "end": 32}]},
    ]
    marked = {"source": {"question": QUESTION, "passages": f"passage 1:{BRIDGE}"}, "responses": answers}
    found = figures("unsupported", marked)
    # Random weights give no figure any meaning, so only the plain baseline's is checked: it finds the year.
    assert found["Unsupported, by word: AUC"]["words the documents lack"] == 1
    assert "headtrace" in found["Unsupported, by answer: AUC"]


def test_a_folder_larger_than_the_window_just_works(headtrace, tiny_folder, tmp_path):
    (tmp_path / "talk.log").write_text("so we stirred the soup and " * 900)
    asked = ("ask", QUESTION, "--doc", ".", "--answer", "In 1987.", "--model", tiny_folder, "--json")
    code, out, err = headtrace(*asked)
    assert code == 0 and json.loads(out)["narrowed"] == ["documents"] and "--top-k" in err
    code, out, err = headtrace(*asked, "--top-k", "1")
    assert [use["id"] for use in json.loads(out)["documents"] if use["relevance"]] == ["bridge.txt"]
    assert "--top-k" not in err
