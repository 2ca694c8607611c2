import json
import pickle
from contextlib import nullcontext

import pytest
from tiny import tiny_module, tiny_tokenizer

from headtrace.jobs import cluster, parallel
from headtrace.profiles.profile import Profile
from headtrace.studies.competition import Trials
from headtrace.studies.focus.long_prompts import NEW_TOKENS

PARTS = ["lens", "attribution", "suppression", "steer", "premise", "domain", "familiarity"]


@pytest.fixture
def study(headtrace, tiny_folder):
    return lambda *more: headtrace("study", "competition", "--out", "out", "--model", tiny_folder, *more)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a tiny study's time, and one test of each study draws all its figures."""
    monkeypatch.setattr("headtrace.studies.report._save_figure", lambda *_: "")


def results(folder):
    return json.loads((folder / "out" / "results.json").read_text())


def test_every_part_has_its_section_and_figure_and_text_stays_text(study, tmp_path):
    hostile = "<script>[red]$\\frac{$\x1b[31m"
    fact = {"base_prompt": "Oslo is in", "target_true": " the", "target_new": " a", "domain": hostile}
    (tmp_path / "facts.json").write_text(json.dumps([fact]))
    code, out, err = study("--data", "facts.json", "--premise", hostile, "--alpha", 3, "--alpha", 0.5)
    assert code == 0
    assert "\x1b" not in out + err
    assert list(results(tmp_path))[-len(PARTS) :] == PARTS
    assert [one["alpha"] for one in results(tmp_path)["steer"]] == [1, 3, 0.5]
    for part in PARTS:
        assert (tmp_path / "out" / f"{part}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / "out" / f"{part}.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "out" / "report.html").read_text()
    assert (page.count("<img"), "<script>" in page, "&lt;script&gt;" in page) == (len(PARTS), False, True)


@pytest.mark.usefixtures("no_figures")
def test_parts_add_up_in_one_folder_and_no_other_run_replaces_them(study, headtrace, tmp_path, monkeypatch):
    steer = ("--limit", 4, "--only", "steer", "--heads", "L1H0")
    assert [study(*given)[0] for given in (steer, ("--limit", 4, "--only", "lens"), steer)] == [0, 0, 0]
    assert [part for part in PARTS if part in results(tmp_path)] == ["lens", "steer"]
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr(Trials, "gather", lambda *_: pytest.fail("Work was done."))
    refused = {
        "data": study("--limit", 3),
        "dtype": study(*steer, "--dtype", "bfloat16"),
        "options of steer": study(*steer, "--alpha", 2),
        "study": headtrace("study", "atlas", "--out", "out", "--model", "never loaded"),
    }
    for cause, (code, _, err) in refused.items():
        assert (code, f"differs in its {cause}. Give --out another" in err) == (2, True), err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("name", ["atlas", "focus"])
def test_other_rows_are_refused_before_any_part_runs(headtrace, tiny_folder, tmp_path, name):
    (tmp_path / "out").mkdir()
    earlier = json.dumps({"format_version": 1, "study": name, "data": {"limit": 7}})
    (tmp_path / "out" / "results.json").write_text(earlier)
    code, _, err = headtrace("study", name, "--out", "out", "--model", tiny_folder, "--limit", 2)
    assert (code, err.startswith("Error: out holds the results of another run")) == (2, True), err


@pytest.mark.usefixtures("no_figures")
def test_a_folder_whose_model_was_trained_further_is_another_run(headtrace, tmp_path):
    tiny_tokenizer().save_pretrained("model")
    command = ("study", "competition", "--out", "out", "--model", "model", "--limit", 2, "--only", "lens")
    tiny_module().save_pretrained("model")
    assert headtrace(*command)[0] == 0
    tiny_module(seed=1).save_pretrained("model")
    assert "differs in its weights" in headtrace(*command)[2]


@pytest.mark.usefixtures("no_figures")
def test_results_without_weights_or_options_take_further_parts(study, tmp_path):
    study("--limit", 2, "--only", "steer")
    older = {key: value for key, value in results(tmp_path).items() if key not in ("weights", "options")}
    (tmp_path / "out" / "results.json").write_text(json.dumps(older))
    assert [study("--limit", 2, "--only", part)[0] for part in ("lens", "steer")] == [0, 2]
    assert results(tmp_path)["steer"] == older["steer"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "lense"], "no part 'lense'"),
        (["--heads", "L99H99"], "no head L99H99"),
        (["--heads", "0"], "Cannot choose 0 heads"),
        (["--alpha", "nan"], "finite"),
        (["--data", "missing.json"], "missing.json"),
        (["--label", "Cars"], "--classifier"),
    ],
)
def test_mistakes_are_named(study, arguments, message):
    code, _, err = study("--limit", 2, *arguments)
    assert (code, message in err) == (2, True)


@pytest.mark.parametrize("name", ["results.json", "report.html"])
def test_a_file_of_the_users_is_not_overwritten(study, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("[1]")
    assert (study()[0], (tmp_path / "out" / name).read_text()) == (2, "[1]")


def test_the_atlas_writes_every_part(headtrace, tiny_folder, tmp_path):
    code, out, _ = headtrace("study", "atlas", "--out", "out", "--model", tiny_folder, "--limit", 2)
    parts = ["heads", "roles", "ablation", "transfer", "vectors", "needle", "probe"]
    assert code == 0 and "given answers were explained" in " ".join(out.split())
    assert list(results(tmp_path))[-len(parts) :] == parts
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == set(parts)
    assert [one["curve"]["heads"] for one in results(tmp_path)["ablation"]] == [[0, 1]] * 3


def test_the_focus_study_writes_every_part_and_a_profile_with_its_directions(
    headtrace, tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("headtrace.studies.focus.bench.NEW_TOKENS", 3)
    for category in NEW_TOKENS:
        monkeypatch.setitem(NEW_TOKENS, category, 3)
    small = ("--limit", 2, "--passages", 2, "--context-tokens", 400)
    assert headtrace("study", "focus", "--out", "out", "--model", tiny_folder, *small)[0] == 0
    parts = ["heads", "sparsity", "reweight", "directions", "control", "helmet", "alignment"]
    assert list(results(tmp_path))[-7:] == parts
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == set(parts)
    assert len(results(tmp_path)["helmet"]["tasks"]) == 5
    compare = ("study", "focus", "--out", "other", "--model", tiny_folder, *small, "--only", "alignment")
    assert headtrace(*compare, "--against", "out")[0] == 0
    assert "less that of" in (tmp_path / "other" / "report.html").read_text()
    assert "options of alignment" in headtrace(*compare)[2]
    assert "no alignment part" in headtrace(*compare, "--against", "nowhere")[2]
    stored, best = Profile.load(tmp_path / "out" / "profile"), results(tmp_path)["directions"]["best"]
    assert stored.summary.directions.alpha_alone == best["alpha"]
    assert len(stored.arrays["directions"]) == len(stored.summary.directions.heads) == best["heads"]


@pytest.mark.usefixtures("no_figures")
def test_the_focus_study_runs_in_int8_and_says_where_its_edits_act(headtrace, tiny_folder, tmp_path):
    small = ("--limit", 2, "--passages", 2, "--only", "control", "--rows", "question", "--dtype", "int8")
    code, out, _ = headtrace("study", "focus", "--out", "out", "--model", tiny_folder, *small)
    assert (code, results(tmp_path)["dtype"]) == (0, "int8")
    assert "from the question on" in " ".join(out.split())


@pytest.mark.usefixtures("no_figures")
def test_work_sent_to_a_cluster_gives_the_local_results(headtrace, tiny_folder, tmp_path, monkeypatch):
    """Ray itself is tested with the audit. Here a worker in this process gets what would be sent to it."""
    sent = []

    def on_ray(make_worker, rows, _):
        work = pickle.loads(pickle.dumps(make_worker))()
        for row in rows:
            sent.append(len(row))
            yield pickle.loads(pickle.dumps(work(row)))

    monkeypatch.setattr(parallel, "_on_ray", on_ray)
    monkeypatch.setattr(cluster, "connected", nullcontext)
    monkeypatch.setattr(cluster, "_FEWEST_SENT", 1)
    commands = {
        "results.json": [
            "study",
            "competition",
            "--limit",
            4,
            "--only",
            "lens,steer",
            "--model",
            tiny_folder,
        ],
        "heads.safetensors": ["calibrate", tiny_folder, "--scenes", 8],
    }
    for written, command in commands.items():
        for name, more in (("local", []), ("ray", ["--ray"])):
            sent.clear()
            monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / f"{name}-cache"))
            assert headtrace(*command, *more, "--out", f"{name}-{command[0]}")[0] == 0
            assert bool(sent) == bool(more)
        local, ray = ((tmp_path / f"{name}-{command[0]}" / written).read_bytes() for name in ("local", "ray"))
        assert local == ray
