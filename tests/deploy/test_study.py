"""One whole study. Site c has no pictures, fewer takes, and other emotions than a and b."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.deploy.status import read_status, sole_use
from fl_aver.features.media import FileRecording
from fl_aver.federation.flower.records import fields_of, unpack
from fl_aver.results.folder import find_runs
from fl_aver.tensors import load_tensors
from tests.tiny import WITH_VIDEO


@pytest.fixture(scope="module")
def done(new_labs):
    labs, statuses = new_labs(), []
    for clip in (labs.recordings / "c").rglob("*.mp4"):
        path = labs.folder / "sound" / clip.relative_to(labs.recordings / "c")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_clip(path, FileRecording(clip, ()).sound(16000), 16000, pictures=[])
    (path.parent / "SECRET-broken.wav").write_bytes(b"not a recording")

    def look(message, answer):
        reply = answer(message)
        statuses.append(read_status(labs.federation.folder))
        return reply

    ended = [labs.join("a", meddle=look), labs.join("b", share_counts=False)]
    ended.append(labs.join("c", labs.folder / "sound", fewest_utterances=2))
    with sole_use(labs.federation.folder, ""):
        run = labs.run(*WITH_VIDEO)
    sites = {name: find_runs((labs.folder / name / "runs").iterdir())[0] for name in "abc"}
    return SimpleNamespace(labs=labs, run=run, sites=sites, ended=ended, statuses=statuses)


def bundle(run):
    return json.loads((run.folder / "model" / "model.json").read_text())


def weights(run, branch):
    (file,) = next(iter(bundle(run)["branches"][branch]["weights"].values()))
    return load_tensors(run.folder / "model" / file)[0]


def test_sites_leave_when_the_study_is_done(done):
    assert [ended.result(30) for ended in done.ended] == [None] * 3


def test_the_classes_are_all_that_any_site_holds(done):
    assert done.run.classes == ["anger", "fear", "happiness", "sadness"]


def test_each_site_gets_the_shared_model_and_its_own_gain(done):
    for name, run in done.sites.items():
        assert run.clients == [name]
        assert run.arms == ["local", "federated"]
        assert run.gain() is not None
        assert set(run.rounds["client"]) == {name}
        assert (run.folder / "report.html").exists()
        assert not (run.folder / ".unfinished").exists()
        np.testing.assert_equal(weights(run, "audio"), weights(done.run, "audio"))
    assert "video" in done.sites["a"].branches
    assert "video" not in done.sites["c"].branches


def test_the_coordinators_scores_are_those_of_the_sites_that_share_counts(done):
    assert done.run.predictions.empty
    assert done.run.clients == ["a", "c"]
    for arm in ("local", "federated"):
        assert done.run.score(arm) == pytest.approx(np.mean([done.sites[name].score(arm) for name in "ac"]))
    assert "The scores of b stay at the site" in (done.run.folder / "report.html").read_text()


def test_no_name_of_a_file_or_speaker_leaves_a_site(done):
    assert "SECRET" in (done.sites["c"].folder / "summary.json").read_text()
    assert not any(b"SECRET" in sent for _, _, sent in done.labs.sent)
    for folder in (done.run.folder, done.labs.federation.folder, done.labs.folder / "cache"):
        assert not any(b"SECRET" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_only_arrays_that_leave_are_the_audio_networks(done):
    shapes = {name: array.shape for name, array in weights(done.run, "audio").items()}
    assert shapes != {name: array.shape for name, array in weights(done.sites["a"], "video").items()}
    sent = [tensors for _, reply, _ in done.labs.sent if (tensors := unpack(reply).tensors)]
    assert len(sent) == 3 * 2
    for tensors in sent:
        assert {name: array.shape for name, array in tensors.items()} == shapes
    assert list(bundle(done.run)["branches"]) == ["audio"]


def test_all_else_that_leaves_is_a_sum_or_a_flag(done):
    assert {tuple(reply.content) for _, reply, _ in done.labs.sent} == {("fields", "tensors")}
    fields = [fields_of(reply) for _, reply, _ in done.labs.sent]
    assert {key for sent in fields for key in sent} == {
        *("corpus", "synthetic", "caveats", "emotions", "branches", "name", "fingerprint", "trains", "validates"),
        *("trained", "loss", "examples", "seconds", "complete", "scores", "gains"),
        *("recordings", "shares", "withholds"),
    }
    confusions = [confusion for sent in fields for confusion in sent.get("scores", ())]
    assert min(np.sum(confusion["confusion"]) for confusion in confusions) >= 4


def test_a_site_logs_all_that_it_sent(done):
    logged = [json.loads(line) for line in (done.labs.folder / "a" / "sent.jsonl").read_text().splitlines()]
    sent = [reply for name, reply, _ in done.labs.sent if name == "a"]
    assert [json.loads(entry["fields"]["json"]) for entry in logged] == list(map(fields_of, sent))
    assert [list(entry["tensors"]) for entry in logged] == [list(unpack(reply).tensors) for reply in sent]


def test_the_status_names_the_round_and_the_sites_until_the_study_ends(done):
    status = next(status for status in done.statuses if status.round == 2)
    assert status.activity == "audio (seed 0, fold 0), round 2 of 2"
    assert status.sites["a"] == "working"
    assert read_status(done.labs.federation.folder) is None
