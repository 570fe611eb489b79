"""What a site declines, and what it keeps to itself when it does."""

import shutil
import sys
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.app import ConfigRecord

from fl_aver.corpus.splits import SpeakerDependent
from fl_aver.deploy.rules import Declined, Rules, read_rules
from fl_aver.deploy.terms import plan_of, terms_of
from fl_aver.deploy.vetting import vet
from fl_aver.errors import UserError
from fl_aver.overrides import load_study
from fl_aver.settings import plain
from fl_aver.shipped import CONFIG_FOLDER
from fl_aver.study.config import Study
from fl_aver.training.client import Client
from tests.tiny import WITH_VIDEO

CLASSES = ("anger", "happiness", "sadness")
GROUPS = ("audio", "video", "text", "fusion", "strategy", "privacy", "split")
CHOICES = sorted(
    f"{path.parent.name}={path.stem}" for group in GROUPS for path in CONFIG_FOLDER.glob(f"{group}/*.yaml")
)


@pytest.fixture(scope="module")
def default_terms():
    return terms_of(load_study([]), CLASSES).study


@pytest.mark.parametrize("group", GROUPS)
def test_every_shipped_choice_passes(group):
    for choice in (choice for choice in CHOICES if choice.startswith(f"{group}=")):
        vet(terms_of(load_study([choice]), CLASSES).study, Study, ())


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("audio", {"_target_": "os.system"}),
        ("audio", {"_target_": "fl_aver.files.write_text"}),
        ("audio", {"_target_": "fl_aver.files.Path"}),
        ("audio", {"_target_": "fl_aver.settings:pkgutil.resolve_name"}),
        ("audio", {"_target_": "tests.tiny.TinyAudio"}),
        ("audio", {"_target_": ["os.system"]}),
        ("audio", {"extra": [{"deep": {"_target_": "os.system"}}]}),
        ("video", {"weights": "/home/lab/private.safetensors"}),
        ("video", {"weights": "../private.safetensors"}),
        ("video", {"weights": "somebody/a-model"}),
        ("video", {"weights": "frozen"}),
        ("video", {"weights": 7}),
        ("split", {"test_speakers": [["Alice"]]}),
        ("split", {"test_speakers": [[1]]}),
    ],
)
def test_classes_paths_and_names_that_fl_aver_does_not_offer_are_declined(default_terms, part, changes):
    with pytest.raises(Declined, match=f"{part}.{next(iter(changes))}"):
        vet(default_terms | {part: default_terms[part] | changes}, Study, ())


def test_a_site_can_allow_a_file(default_terms):
    terms = default_terms | {"video": default_terms["video"] | {"weights": "/models/a.safetensors"}}
    vet(terms, Study, ["/models/a.safetensors"])
    with pytest.raises(Declined):
        vet(terms, Study, ["/models"])


def test_a_foreign_target_is_never_imported(labs, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Branch: pass")
    monkeypatch.syspath_prepend(tmp_path)
    site, study = labs.site("a"), labs.study()
    terms, job = plain(terms_of(study, CLASSES)), plain(federated_job(study))
    site.enrol(deepcopy(terms))
    job["training"]["branch"]["_target_"] = "planted.Branch"
    with pytest.raises(Declined, match="no part of the study"):
        site.client_for(terms, job)
    terms["study"]["audio"]["_target_"] = "planted.Branch"
    for enter in (lambda: site.enrol(terms), lambda: site.client_for(terms, job), lambda: site.conclude(terms, {})):
        with pytest.raises(Declined, match=r"planted\.Branch"):
            enter()
    assert "planted" not in sys.modules


def test_a_list_cannot_stand_in_for_a_plugin(labs, tmp_path, monkeypatch):
    (tmp_path / "listed.py").write_text("class Branch: pass")
    monkeypatch.syspath_prepend(tmp_path)
    terms = plain(terms_of(labs.study(), CLASSES))
    # dict() would read the two keys as a name and its value.
    terms["study"]["audio"] = [{"_target_": terms["study"]["audio"]["_target_"], "listed.Branch": 0}]
    with pytest.raises(UserError) as refusal:
        labs.site("a").enrol(terms)
    assert "listed" not in sys.modules
    assert refusal.type is Declined


@pytest.mark.parametrize("key", ["dataset", "cache_dir", "output_dir", "runtime"])
def test_the_coordinator_chooses_no_folder(labs, key):
    study = labs.study()
    terms = plain(terms_of(study, CLASSES))
    assert key not in terms["study"]
    terms["study"][key] = plain(study)[key]
    with pytest.raises(Declined, match=f"{key} is for the site to set"):
        labs.site("a").enrol(terms)


def federated_job(study, name="audio"):
    jobs = next(jobs for place, jobs in plan_of(study, CLASSES).items() if place.arm == "federated")
    return next(job for job in jobs if job.training.name == name)


def test_a_frozen_branch_cannot_be_federated_after_all(labs):
    site, study = labs.site("a"), labs.study(*WITH_VIDEO)
    terms, job = plain(terms_of(study, CLASSES)), plain(federated_job(study, "video"))
    site.enrol(terms)
    site.client_for(terms, job)
    thawed = plain(federated_job(labs.study(*WITH_VIDEO, "video.mode=federated"), "video"))
    for other in (thawed, job | {"joint": True}, job | {"training": job["training"] | {"joint_key": "0" * 32}}):
        with pytest.raises(Declined, match="no part of the study"):
            site.client_for(terms, other)


def test_the_coordinator_cannot_work_out_the_key_of_a_model_trained_alone(labs):
    site, study = labs.site("a"), labs.study()
    terms, job = plain(terms_of(study, CLASSES)), next(iter(plan_of(study, CLASSES).values()))[0]
    site.enrol(terms)
    client = site.client_for(terms, plain(job))
    told = SimpleNamespace(workspace=client.workspace, fingerprint=client.fingerprint)
    assert Client.store(told, job.training).folder != client.store(job.training).folder


def test_a_sites_rules_can_keep_a_modality_at_home(labs):
    labs.join("a", never_share=["audio"])
    with pytest.raises(UserError, match=r"Site a does not take part: .* nothing of its audio leave"):
        labs.run()


def test_too_few_utterances_are_not_summed(labs):
    labs.join("a", fewest_utterances=4)
    with pytest.raises(UserError, match=r"Nothing can be trained together.* these have not: a\."):
        labs.run()
    assert {reply.metadata.message_type for _, reply, _ in labs.sent} == {"query.enrol"}


def test_a_label_that_does_not_fit_is_named_before_training(labs):
    labs.join("a")
    labs.join("c")
    with pytest.raises(UserError, match=r"Site c .* not among the study's classes \(anger, happiness, sadness\): fear"):
        labs.run("dataset.emotions=[anger,happiness,sadness]")
    assert {reply.metadata.message_type for _, reply, _ in labs.sent} == {"query.enrol"}


def test_a_sites_own_label_is_named_at_the_site_alone_until_the_study_lists_it(labs, capsys):
    data = shutil.copytree(labs.recordings / "c", labs.folder / "data")
    (data / "SECRET-03" / "fear").rename(data / "SECRET-03" / "Stage Fright")
    labs.join("a", data)
    with pytest.raises(UserError, match="1 of its own, named at the site"):
        labs.run()
    assert "Stage Fright" in capsys.readouterr().err
    assert not any(b"Fright" in sent for _, _, sent in labs.sent)
    assert labs.run("dataset.emotions=[anger,'stage fright']", "arms=[local]").classes == ["anger", "stage fright"]


@pytest.mark.parametrize("kind", [UserError, OSError, KeyError])
def test_an_errors_text_stays_at_the_site(labs, monkeypatch, capsys, kind):
    def fail(_split, utterances, _seed):
        raise kind(f"{utterances[0].speaker} in {utterances[0].audio}")

    monkeypatch.setattr(SpeakerDependent, "test_sets", fail)
    labs.join("a")
    with pytest.raises(UserError, match="The reason stays at the site"):
        labs.run()
    assert "SECRET-01" in capsys.readouterr().err
    assert not any(b"SECRET" in sent for _, _, sent in labs.sent)


def test_a_message_with_garbled_terms_is_an_error_and_not_a_crash(labs):
    def garble(message, answer):
        message.content["terms"] = ConfigRecord({"json": "[1"})
        return answer(message)

    ended = labs.join("a", meddle=garble)
    with pytest.raises(UserError, match="Site a does not take part"):
        labs.run()
    assert not ended.done()


def test_a_site_whose_recordings_changed_does_not_go_on(labs):
    data, study = shutil.copytree(labs.recordings / "a", labs.folder / "data"), labs.study()
    terms, job = plain(terms_of(study, CLASSES)), plain(federated_job(study))
    labs.site("a", data).enrol(terms)
    assert labs.site("a", data).client_for(terms, job).name == "a"
    next(data.rglob("*.mp4")).unlink()
    with pytest.raises(Declined, match="have changed"):
        labs.site("a", data).client_for(terms, job)


def test_the_example_rules_are_the_defaults():
    assert read_rules(Path(__file__).parents[2] / "clients" / "site.yaml") == Rules()


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("never_shar: [video]", "no rule 'never_shar'"),
        ("never_share: [vidio]", "Did you mean 'video'"),
        ("[", "YAML"),
        ("privacy: {largest_epsilon: 2}\nprivacy: {secure_aggregation: false}", "a rule twice"),
    ],
)
def test_a_mistake_in_the_rules_is_never_passed_over(tmp_path, text, told):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(UserError, match=told):
        read_rules(tmp_path / "site.yaml")
