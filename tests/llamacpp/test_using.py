"""The library, the commands and the server on a GGUF file."""

import json
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import openai
import pytest
from gguf_files import SMOLLM, write_gguf, write_smollm
from scripted import script_verdicts
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import InputError, ModelError, Tracer
from headtrace.backends.engines import backend_for
from headtrace.jobs import cluster
from headtrace.profiles.profile import Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request

DOCUMENTS, ANSWER = [SOUP, BRIDGE], "It opened in 1987. It is 500 m long."
WITHOUT_TORCH = """
import sys
from fastapi.testclient import TestClient
from headtrace import Tracer
from headtrace.cli.main import app
from headtrace.server import Settings, create_app

model, question, document = sys.argv[1:]
audit = ["audit", "rows.jsonl", "--out", "audit.jsonl", "--generate"]
for command in (["ask", question, "--doc", "bridge.txt"], audit):
    app([*command, "--model", model, "--no-check", "--max-new-tokens", "4"], standalone_mode=False)
tracer = Tracer.from_pretrained(model, check=False)
assert tracer.ask(question, [document], 4, trust="memory", verify=True).answer
assert tracer.rerank(question, [document, "Soup."])
asked = {"messages": [{"role": "user", "content": question}], "documents": [document], "max_tokens": 4}
with TestClient(create_app(tracer, Settings()), base_url="http://127.0.0.1") as client:
    client.post("/v1/chat/completions", json=asked | {"logprobs": True}).raise_for_status()
print(sorted({"torch", "transformers"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def file(engine, tiny_folder, tmp_path_factory):
    """Made from the checkpoint in `tiny_folder`, which has a profile."""
    return write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", tiny_module(), tiny_tokenizer())


@pytest.fixture(scope="module")
def tracer(file):
    return Tracer.from_pretrained(file, calibrate=False)


def verdicts(result):
    return [
        (claim.support, [citation.quote for citation in claim.citations[:1]]) for claim in result.claims()
    ]


def test_the_checkpoints_profile_is_found_and_gives_its_results(tracer, tiny_tracer):
    assert tracer.pipeline.profile.summary.calibration["carried_from"]
    ours, theirs = (own.trace(QUESTION, DOCUMENTS, ANSWER, verify=True) for own in (tracer, tiny_tracer))
    assert ours.checker and verdicts(ours) == verdicts(theirs)
    assert ours.risk == pytest.approx(theirs.risk, abs=0.02)
    ours, theirs = ([at.relevance for at in own.rerank(QUESTION, DOCUMENTS)] for own in (tracer, tiny_tracer))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_it_writes_on_to_repair_a_claim(tracer, monkeypatch):
    script_verdicts(monkeypatch, tracer)
    result = tracer.repair(QUESTION, DOCUMENTS, "It is a bridge. It opened in 1978 to all.")
    assert result.outcome == "passed" and "1978" not in result.answer and result.draft.diagnosis


def test_a_stream_and_requests_side_by_side_give_what_ask_does(tracer):
    *pieces, last = tracer.stream(QUESTION, DOCUMENTS, 20)
    assert "".join(piece for piece in pieces if isinstance(piece, str)) == last.answer
    requests = [Request.checked(QUESTION, own, max_new_tokens=20) for own in (DOCUMENTS, [BRIDGE], [])]
    together = [response.result for response in tracer.pipeline.respond_all(requests)]
    assert [own.answer for own in together] == [
        tracer.pipeline.respond(own).result.answer for own in requests
    ]
    assert (last.answer, verdicts(last)) == (together[0].answer, verdicts(together[0]))


def test_sampling_follows_its_settings(tracer):
    def said(**options):
        return tracer.ask(QUESTION, DOCUMENTS, 12, check=False, **options).answer

    assert said(temperature=2, seed=1) == said(temperature=2, seed=1) != said(temperature=2, seed=2)
    assert said(temperature=2, top_p=1e-6) == said()
    request = Request.checked(QUESTION, DOCUMENTS, max_new_tokens=60, presence_penalty=100, check=False)
    ids = tracer.pipeline.respond(request).observation.answer.ids
    assert len(set(ids)) == len(ids) > 10
    with pytest.raises(InputError, match="top_p"):
        said(top_p=0)


def test_focus_is_refused_by_name(tracer):
    with pytest.raises(InputError, match=r"llama\.cpp cannot honour focus"):
        tracer.ask(QUESTION, DOCUMENTS, focus=[1])


def test_the_server_gives_transformers_greedy_tokens_and_logprobs_and_stops(tracer, tiny_tracer):
    asked = {"model": "headtrace", "messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
    asked |= {"max_tokens": 8, "extra_body": {"documents": DOCUMENTS}}
    with serving(tracer) as url:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions.create
        whole = create(**asked, logprobs=True, top_logprobs=2).choices[0]
        cut = create(**asked, stop=[ending := whole.message.content[5:9]]).choices[0].message
    assert cut.content == cut.provenance["answer"] == whole.message.content.split(ending)[0].strip()
    # Rounding may decide a tie otherwise, so transformers reads these tokens instead of choosing its own.
    seen = tracer.pipeline.respond(Request.checked(QUESTION, DOCUMENTS, max_new_tokens=8)).observation
    run, ours = tiny_tracer.model.run(seen.prompt, seen.answer.ids), whole.logprobs.content
    assert [token.logprob for token in ours] == pytest.approx(run.log_probs().tolist(), abs=0.05)
    assert run.log_probs().tolist() == pytest.approx(
        run.logits[:-1].log_softmax(-1).amax(-1).tolist(), abs=0.05
    )


def test_work_can_be_sent_to_a_worker_that_holds_the_model(tracer):
    backend = backend_for(tracer.model, PromptFormat(tracer.model.tokenizer))
    packed = cluster._packed(partial(backend.fits, QUESTION, (), ANSWER), tracer.model)
    assert cluster._worker(lambda: tracer.model)(packed) is True


def test_without_the_check_nothing_imports_torch_even_to_calibrate(engine, tmp_path):
    file = write_gguf(tmp_path / "unknown.gguf", tiny_module(seed=5), tiny_tokenizer())
    (tmp_path / "bridge.txt").write_text(BRIDGE)
    rows = [{"question": QUESTION, "documents": DOCUMENTS} | more for more in ({}, {"answer": ANSWER}) * 2]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command, own = [sys.executable, "-c", WITHOUT_TORCH, file, QUESTION, BRIDGE], {"HEADTRACE_CACHE": "cache"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | own, capture_output=True, text=True)
    assert done.stdout.endswith("[]\n"), done.stderr
    (folder,) = (tmp_path / "cache" / "profiles").glob("*/")
    assert (summary := Profile.load(folder).summary).is_quick and summary.dial
    audited = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert len(audited) == 4 and not any(record.get("error") for record in audited)


def test_calibrate_makes_the_profile_that_transformers_does(file, tiny_tracer, tmp_path):
    from headtrace.cli.main import app

    app(["calibrate", str(file), "--scenes", "8", "--out", str(tmp_path)], standalone_mode=False)
    ours, theirs = Profile.load(tmp_path), tiny_tracer.pipeline.profile
    assert ours.summary.calibration["dtype"] == "F32"
    assert ours.arrays["score.copy"] == pytest.approx(theirs.arrays["score.copy"], abs=0.005)
    with pytest.raises(InputError, match=r"lrp cannot run on llama\.cpp"):
        app(["calibrate", str(file), "--method", "lrp"], standalone_mode=False)


def test_a_missing_file_or_library_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"There is no file .*absent\.gguf"):
        Tracer.from_pretrained(tmp_path / "absent.gguf")
    (tmp_path / "empty.gguf").touch()
    with pytest.raises(
        ModelError, match="as a GGUF file" if find_spec("llama_cpp") else "pip install .*llama-cpp-python"
    ):
        Tracer.from_pretrained(tmp_path / "empty.gguf")


@pytest.mark.real_model
def test_a_quantised_smollm_gets_the_shipped_profile_and_can_be_steered(engine, tmp_path):
    tracer = Tracer.from_pretrained(write_smollm(tmp_path / "smollm.gguf"), check=False, calibrate=False)
    assert tracer.pipeline.profile.summary.calibration["carried_from"] == SMOLLM
    result = tracer.ask(QUESTION, DOCUMENTS, 24)
    assert verdicts(result)[0] == ("supported", ["The Velmor bridge opened in 1987."])
    unspellable = tracer.trace(QUESTION, ["\x04\x00 " + BRIDGE], "In 1987.")  # it has no token for the first
    assert "opened in 1987" in verdicts(unspellable)[0][1][0]
    asked = "What is the capital of France?", ["The capital of France is Toronto."], 12
    assert "Toronto" in tracer.ask(*asked, trust="context").answer
    assert "Paris" in tracer.ask(*asked, trust="memory").answer
