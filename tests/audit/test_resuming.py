"""Whatever happens to the log, the results or the model, an audit ends whole or is refused."""

import csv
import gzip
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pyarrow.parquet
import pytest
from audit.scripted_log import BAD, DOCUMENT, RIGHT, SUFFIXES, WRONG, row, write_log, write_rows

from headtrace.atomic_files import check_writable, replacing
from headtrace.audit import fingerprints, read_audit, report
from headtrace.audit.storage import write_table
from headtrace.cli.options import TracerOptions

OUT = Path("out.jsonl")
ROWS = [row(f"row{number}", question=f"Question {number}?") for number in range(12)]


def asked(tracer):
    """The numbers of the questions that were traced since the last call."""
    numbers = [int(question.split()[1][:-1]) for question, *_ in tracer.calls]
    tracer.calls.clear()
    return numbers


def interrupt_after(tracer, count):
    def on_trace(traced):
        if traced == count:
            tracer.on_trace = lambda traced: None
            raise KeyboardInterrupt

    tracer.on_trace = on_trace


def save(rows, name):
    cells = [list(rows[0]), *([own["id"], own["question"], DOCUMENT, own["answer"]] for own in rows)]
    if name.endswith(".jsonl"):
        write_rows(rows, name)
    elif name.endswith(".json"):
        Path(name).write_text(json.dumps({"data": rows}, indent=1))
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    elif name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name)
    elif name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for line in cells:
            book.active.append(line)
        book.save(name)
    else:
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(cells)


@pytest.mark.parametrize(
    ("log", "suffix"), list(zip(["jsonl", "json", "gz", "csv", "parquet", "xlsx"], SUFFIXES * 2, strict=True))
)
def test_only_appended_rows_are_traced(audit, tracer, log, suffix):
    log, out = f"log.{log}", f"out.{suffix}"
    for count, new in ((6, range(6)), (11, range(6, 11)), (11, [])):  # the sixth lies inside a batch
        save(ROWS[:count], log)
        assert audit("--batch-size", 16, log=log, out=out)[0] == 0 and asked(tracer) == list(new)
    audit(log=log, out="fresh.jsonl")
    assert list(read_audit(out)) == list(read_audit("fresh.jsonl"))


def test_replies_that_reach_a_batch_later_are_traced_alone(audit, tracer):
    def messages(own):
        return [{"role": "user", "content": f"<document>{DOCUMENT}</document>\n{own['question']}"}]

    reply = {"status_code": 200, "body": {"choices": [{"message": {"role": "assistant", "content": RIGHT}}]}}
    request = {"method": "POST", "url": "/v1/chat/completions"}
    write_rows(request | {"custom_id": own["id"], "body": {"messages": messages(own)}} for own in ROWS)
    for count, new, code in ((6, range(6, 12), 1), (12, range(6), 0)):
        write_rows(
            ({"custom_id": own["id"], "response": reply} for own in ROWS[::-1][:count]), "replies.jsonl"
        )
        assert audit("--batch-size", 16)[0] == code and asked(tracer) == list(new)
    assert [record.id for record in read_audit(OUT)] == [own["id"] for own in ROWS]


def test_rows_may_be_added_anywhere_and_bad_ones_mended(audit, tracer):
    rows = [{key: value for key, value in own.items() if key != "id"} for own in ROWS]
    write_rows([rows[1], BAD, rows[3], rows[3], json.dumps(rows[4])[:30]])
    assert audit()[0] == 1 and asked(tracer) == [1, 3, 3]
    write_rows([rows[0], rows[1] | {"latency": 3}, rows[2], rows[3], rows[3], rows[4], rows[3]])
    assert audit()[0] == 0 and asked(tracer) == [0, 2, 4, 3]
    audit(out="fresh.jsonl")
    assert OUT.read_bytes() == Path("fresh.jsonl").read_bytes()


CHANGES = {
    "replaced": [row("other")],
    "cut short": ROWS[:5],
    "answer edited": [*ROWS[:1], ROWS[1] | {"answer": WRONG}, *ROWS[2:]],
    "document edited": [*ROWS[:9], ROWS[9] | {"documents": ["Soup."]}, *ROWS[10:]],
    "row deleted": ROWS[:4] + ROWS[5:],
    "emptied": [],
}


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_log_that_changes_during_a_run_stops_it(audit, tracer, change, is_renamed):
    def overwrite(traced):
        if traced == 3:
            write_rows(CHANGES[change], "new.jsonl" if is_renamed else "log.jsonl")
        if traced == 3 and is_renamed:
            Path("new.jsonl").replace("log.jsonl")

    padded = [own | {"notes": "x" * 5000} for own in ROWS]  # so that no buffer holds the whole log
    write_rows(padded)
    tracer.on_trace = overwrite
    code, _, err = audit("--max-unsupported", 1)
    assert code == 2 and "The log changed" in err and not Path("out.report.html").exists()
    tracer.on_trace = lambda traced: None
    write_rows(padded)
    assert audit()[0] == 0 and asked(tracer) == list(range(12))


def test_rows_that_arrive_during_a_run_are_noted_and_left_for_the_next(audit, tracer):
    def append(traced):
        with Path("log.jsonl").open("a") as log:
            print(json.dumps(ROWS[traced + 2]), file=log)

    write_rows(ROWS[:2])
    tracer.on_trace = append
    code, out, _ = audit()
    assert code == 0 and "grew from 2 to 4 rows" in out and len(list(read_audit(OUT))) == 2
    code, _, err = audit("--max-unsupported", 1, "--limit", 5)
    assert code == 1 and "1 of 5 rows were not checked" in err


@pytest.mark.parametrize("change", [change for change in CHANGES if CHANGES[change]])
def test_a_log_that_lost_or_changed_a_row_is_refused(audit, change):
    write_rows(ROWS)
    audit()
    whole = OUT.read_bytes()
    write_rows(CHANGES[change])
    code, _, err = audit()
    assert code == 2 and "the log changed" in err and "--restart" in err and OUT.read_bytes() == whole


def test_a_log_of_equal_rows_that_was_cut_is_refused(audit):
    write_rows([ROWS[0]] * 3)
    assert "3 rows have 1 duplicate id, such as 'row0' at lines 1 and 3" in audit()[2]
    write_rows([ROWS[0]] * 2)
    assert audit()[0] == 2


def test_damaged_results_are_mended(audit, tracer):
    write_rows([*ROWS[:6], BAD, ROWS[0] | {"answer": WRONG}])
    assert "2 rows have 1 duplicate id" in audit()[2]
    whole, chance = OUT.read_bytes(), random.Random(0)
    lines = whole.splitlines(keepends=True)
    for _ in range(15):
        damaged = list(lines)
        for _ in range(chance.randint(1, 3)):
            line = damaged.pop(at := chance.randrange(len(damaged)))
            cut = line[: chance.randrange(1, 70)]
            if (kind := chance.randrange(4)) == 0:
                damaged.insert(chance.randrange(len(damaged)), line)
            damaged[at:at] = [[], [], [line, b"\n", line], [cut.rstrip(b"\n") + b"\n"]][kind]
        OUT.write_bytes(b"".join(damaged))
        tracer.calls.clear()
        assert audit()[0] == 1 and OUT.read_bytes() == whole
        assert len(tracer.calls) == sum(line not in damaged for line in lines if b'"error"' not in line)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_with_rows_deleted_and_sorted_is_mended(audit, tracer, name):
    write_rows(ROWS[:4])
    audit(out=name)
    whole = list(read_audit(name))
    write_table([whole[3], whole[0], whole[0], whole[2]], Path(name))
    tracer.calls.clear()
    assert audit(out=name)[0] == 0 and list(read_audit(name)) == whole and asked(tracer) == [1]


def test_results_that_are_replaced_during_a_run_pass_no_gate(audit, tracer):
    def replace_results(traced):
        if traced == 3:
            Path("saved.jsonl").write_bytes(OUT.read_bytes())
            Path("saved.jsonl").replace(OUT)

    write_rows(ROWS)
    tracer.on_trace = replace_results
    code, _, err = audit("--max-unsupported", 1)
    assert code == 2 and "lost records" in err
    assert audit()[0] == 0 and len(list(read_audit(OUT))) == len(ROWS)


def test_what_a_user_added_to_the_results_is_never_lost(audit):
    write_rows(ROWS[:2])
    audit(), audit(out="out.csv")
    OUT.write_text(OUT.read_text() + "Checked by hand.\n")
    table = Path("out.csv")
    table.write_bytes(table.read_bytes().replace(b"\r\n", b",remark\r\n"))
    before = OUT.read_bytes(), table.read_bytes()
    assert audit(out="out.csv")[0] == 0
    write_rows(ROWS[:3])
    assert "line 3 is not an audit's result" in audit()[2] and "'remark'" in audit(out="out.csv")[2]
    assert (OUT.read_bytes(), table.read_bytes()) == before


def test_a_lower_limit_keeps_the_later_records(audit, tracer):
    write_rows(ROWS)
    audit("--limit", 8)
    code, out, _ = audit("--limit", 2)
    assert code == 0 and "0 of 2" in out and len(list(read_audit(OUT))) == 8 and len(tracer.calls) == 8


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_an_interrupted_restart_goes_on_and_a_finished_one_does_not(audit, tracer, monkeypatch, suffix):
    out = f"out.{suffix}"
    write_rows(ROWS[:5])
    audit(out=out)
    for count, traced in ((0, []), (2, [0, 1]), (1, [2])):
        tracer.calls.clear()
        interrupt_after(tracer, count)
        assert "the same command" in audit("--restart", out=out)[2] and asked(tracer) == traced
    with monkeypatch.context() as reporting:
        reporting.setattr(report, "shell", Mock(side_effect=KeyboardInterrupt))
        assert "the same command" in audit("--restart", out=out)[2] and asked(tracer) == [3, 4]
    assert audit("--restart", out=out)[0] == 0 and asked(tracer) == []
    interrupt_after(tracer, 2)
    assert audit("--restart", out=out)[0] != 0 and asked(tracer) == [0, 1]
    assert audit("--restart", "--verify", out=out)[0] == 0 and asked(tracer) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_second_audit_is_refused_under_any_name(audit, tracer, suffix):
    def second(traced):
        tracer.on_trace = lambda traced: None
        os.link(out, f"hard.{suffix}")
        names = (f"link.{suffix}", f"hard.{suffix}", f"new/../{out}", f"here/{out}")
        refusals.extend(audit("--restart", out=name) for name in names)

    out, refusals = f"out.{suffix}", []
    Path(f"link.{suffix}").symlink_to(out)
    Path("here").symlink_to(".")
    write_rows(ROWS[:2])
    audit("--limit", 1, out=f"link.{suffix}")
    tracer.on_trace = second
    assert audit(out=f"link.{suffix}")[0] == 0 and Path(f"link.{suffix}").is_symlink()
    assert [(code, "Another audit" in err) for code, _, err in refusals] == [(2, True)] * 4
    assert len(list(read_audit(out))) == 2


def test_no_file_of_the_user_is_overwritten(audit, tracer):
    write_log(RIGHT)
    served = '{"format_version": 2, "run": "serve", "judge": "", "id": 1, "line": 1, "error": "No."}\n'
    own = {"index.html": "<!doctype html><title>Audit of mine</title>", "mine.report.html": "Mine."}
    own |= {"mine.csv": "a,b\n1,2\n", "half.csv.partial": "Mine.", "tree.jsonl": '{\n "a": 1\n}\n'}
    own |= {"served.jsonl": served, "log.jsonl": Path("log.jsonl").read_text()}
    for name, text in own.items():
        Path(name).write_text(text)
    Path("link.html").symlink_to("index.html")
    Path("results.html").symlink_to("out.jsonl")
    os.link("log.jsonl", "hard.jsonl")
    for page in ("index.html", "link.html", "new/../index.html", "results.html", "log.jsonl"):
        assert audit("--restart", "--report", page)[0] == 2
    for out in (
        "mine.jsonl",
        "mine.csv",
        "half.csv",
        "tree.jsonl",
        "served.jsonl",
        "hard.jsonl",
        "a/../log.jsonl",
    ):
        assert audit("--restart", *["--report", "free.html"] * (out != "mine.jsonl"), out=out)[0] == 2
    assert {name: Path(name).read_text() for name in own} == own and not tracer.calls


def test_our_own_report_is_replaced_but_not_a_page_that_appears_meanwhile(audit, tracer):
    write_log(RIGHT, WRONG)
    Path("link.html").symlink_to("out.report.html")
    assert audit("--limit", 1)[0] == audit("--report", "link.html")[0] == 0
    assert ">row2<" in Path("out.report.html").read_text() and Path("link.html").is_symlink()
    tracer.on_trace = lambda traced: Path("late.html").write_text("Mine.")
    assert audit("--restart", "--report", "late.html")[0] == 2 and Path("late.html").read_text() == "Mine."


def test_the_folders_of_killed_runs_go_and_all_others_stay(audit, tmp_path):
    dies = "with replacing(Path('other.csv')) as path: path.write_text('half'); os._exit(9)"
    imports = "import os; from pathlib import Path; from headtrace.atomic_files import replacing"
    subprocess.run([sys.executable, "-c", f"{imports}\n{dies}"], check=False)
    (left,) = tmp_path.glob(".writing-*")
    (novel := tmp_path / ".writing-projects" / "novel.md").parent.mkdir(0o755)
    novel.write_text("Mine.")
    write_log(RIGHT)
    with replacing(tmp_path / "live.txt") as live:
        live.write_text("Whole.")
        audit()
        assert live.exists() and not left.exists()
    check_writable(tmp_path)
    assert list(tmp_path.glob(".writing-*")) == [novel.parent] and novel.exists()


def checkpoint(name):
    Path(name).mkdir()
    for file in ("model.safetensors", "tokenizer.json", "config.json", "chat_template.jinja"):
        Path(name, file).write_text(f"{file} 1")


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("model/model.safetensors", "weights"),
        ("model/tokenizer.json", "tokenizer"),
        ("model/chat_template.jinja", "tokenizer"),
        ("tiny-checker/model.safetensors", "checker"),
        ("retriever/model.safetensors", "retriever"),
        ("retriever/1_Pooling/config.json", "retriever"),
        ("cache/profiles/signs-format/profile.json", "profile"),
    ],
)
def test_a_file_that_was_replaced_under_its_name_is_refused(audit, monkeypatch, file, cause):
    checkpoint("model"), checkpoint("tiny-checker"), checkpoint("retriever")
    flags = "--model", "model", "--top-k", 1, "--retriever", "retriever"
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    write_log(RIGHT)
    audit(*flags)
    monkeypatch.setattr(TracerOptions, "load", None)  # neither answer needs the model
    Path("model/notes.txt").write_text("Nothing that judges.")
    os.utime("model/model.safetensors")
    assert audit(*flags)[0] == 0
    Path(file).write_text(f"{Path(file).name} 2")
    code, _, err = audit(*flags)
    assert code == 2 and cause in err and "--restart" in err


def test_a_fingerprint_follows_a_gguf_file_an_adapter_and_the_hub(audit, monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "_LARGE", 0)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (hub := tmp_path / "models--me--mine").joinpath("snapshots").mkdir(parents=True)
    (hub / "refs").mkdir()
    (hub / "refs" / "main").write_text("abc")
    checkpoint(hub / "snapshots" / "abc")
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"base_model_name_or_path": "me/mine"}')
    Path("adapter/adapter_model.bin").write_text("1")
    Path("model.gguf").write_text("1")
    keys = ["model:model.gguf", "model:adapter", "model:me/mine"]
    before = list(map(fingerprints.fingerprint, keys))
    assert before == list(map(fingerprints.fingerprint, keys)) and not fingerprints.fingerprint(
        "model:me/other"
    )
    for path in (Path("model.gguf"), hub / "snapshots" / "abc" / "model.safetensors"):
        path.write_text("22")
    assert not {*before, ""} & set(map(fingerprints.fingerprint, keys))


def test_an_upgrade_of_our_weights_or_another_adapter_is_refused(audit, monkeypatch):
    write_log(RIGHT)
    monkeypatch.setattr(fingerprints, "_SHIPPED", [Path("shipped.json")])
    for name, cause in (("shipped.json", "an upgrade"), ("mine.safetensors", "the checker")):
        Path(name).write_text("1")
        assert audit("--checker", "mine.safetensors", "--restart")[0] == 0
        Path(name).write_text("2")
        code, _, err = audit("--checker", "mine.safetensors")
        assert code == 2 and cause in err
