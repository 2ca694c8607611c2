import json

from headtrace.audit import read_audit
from headtrace.request import Request

ASKED, BRIDGE, SAID = "When did it open?", "The Velmor bridge opened in 1987.", "It opened in 1987."


def test_a_batchs_two_files_are_audited_with_each_chats_history(
    headtrace, tiny_folder, tiny_tracer, tmp_path
):
    history = (("user", "Who built the bridge?"), ("assistant", "Marta Quill."))
    turns = [*history, ("user", f"Context: {BRIDGE}\nQuestion: {ASKED}")]
    request = {"messages": [{"role": role, "content": text} for role, text in turns]}
    reply = {"choices": [{"message": {"role": "assistant", "content": SAID}}]}
    (tmp_path / "in.jsonl").write_text(json.dumps({"custom_id": "a", "body": request}))
    (tmp_path / "done.jsonl").write_text(json.dumps({"custom_id": "a", "response": {"body": reply}}))
    code, _, _ = headtrace("audit", "in.jsonl", "done.jsonl", "--out", "out.jsonl", "--model", tiny_folder)
    (record,) = read_audit(tmp_path / "out.jsonl")
    expected = tiny_tracer.pipeline.respond(Request.checked(ASKED, [BRIDGE], answer=SAID, history=history))
    assert (code, record.id, record.result) == (0, "a", expected.result)
    assert record.result != tiny_tracer.trace(ASKED, [BRIDGE], SAID)
