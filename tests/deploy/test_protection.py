"""Privacy settings between real sites."""

import json
import shutil

import pytest

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.corpus.holdings import REFIT
from fl_aver.deploy.terms import plan_of, terms_of
from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording
from fl_aver.federation.flower.records import fields_of, unpack
from fl_aver.federation.privacy import Withheld
from fl_aver.results.folder import find_runs, read_run
from fl_aver.settings import plain
from tests.tiny import WITH_VIDEO

CLASSES = "dataset.emotions=[anger,fear,happiness,sadness]"
UNMASKED_DP = {"largest_epsilon": 8, "secure_aggregation": False}


def test_a_site_declines_less_than_its_minimum_and_then_sends_only_masked_terms(labs):
    labs.join("a", privacy={"secure_aggregation": True}), labs.join("b"), labs.join("c")
    with pytest.raises(UserError, match="Site a does not take part: The site demands secure aggregation"):
        labs.run()
    run = labs.run("privacy=secagg", "arms=[federated]", "federation.rounds=1")
    assert run.clients == ["a", "b", "c"]
    assert (run.folder / "model").exists()
    assert find_runs((labs.folder / "a" / "runs").iterdir())[0].score("federated") > 0
    names = {name for _, reply, _ in labs.sent if reply.has_content() for name in unpack(reply).tensors}
    assert names == {"key", "envelopes", "vector", "shares"}


def test_under_dp_a_site_tells_nothing_of_its_data_and_its_budget_lasts_over_studies(labs):
    pytest.importorskip("dp_accounting")
    study = "privacy=dp", "privacy.secure_aggregation=false", "arms=[federated]"
    first = labs.join("a", privacy=UNMASKED_DP)
    with pytest.raises(UserError, match=r"Set dataset\.emotions"):
        labs.run(*study)
    assert labs.run(*study, CLASSES).summary["privacy"]["epsilon"] == pytest.approx(8, rel=0.01)
    told = {key for _, reply, _ in labs.sent if reply.has_content() for key, value in fields_of(reply).items() if value}
    assert told == {"corpus", "branches", "shares", "name", "fingerprint", "trains", "complete"}

    first.result(30)
    labs.join("a", privacy=UNMASKED_DP)
    with pytest.raises(UserError, match="It allows 8 in all"):
        labs.run(*study, CLASSES, "seeds=[1]", f"output_dir={labs.folder}/second")


@pytest.mark.parametrize("minimum", [{"secure_aggregation": True}, UNMASKED_DP])
def test_the_minimum_also_holds_for_a_study_that_federates_nothing(labs, minimum):
    """Such a study would get the site's emotions and its exact confusion counts."""
    pytest.importorskip("dp_accounting")
    with pytest.raises(Withheld, match="The site demands"):
        labs.site("a", privacy=minimum).enrol(plain(terms_of(labs.study("arms=[local]"), None)))


def test_a_site_can_protect_whole_speakers(labs):
    pytest.importorskip("dp_accounting")
    study = labs.study("privacy=dp", "privacy.secure_aggregation=false", "privacy.unit=speaker")
    site = labs.site("a", privacy=UNMASKED_DP | {"unit": "speaker"})
    assert site.enrol(plain(terms_of(study, ("anger", "happiness", "sadness"))))["branches"] == ["audio"]


def test_under_dp_sites_with_any_recordings_give_the_same_answers(new_labs, tmp_path):
    """One has three emotions. One has a single take of a label of its own, and one nothing that can be read."""
    pytest.importorskip("dp_accounting")
    study = "privacy=dp", "privacy.secure_aggregation=false", "federation.rounds=1", "dataset.emotions=[anger,fear]"
    answers = []
    for data in (None, tmp_path / "odd", tmp_path / "broken"):
        labs = new_labs()
        if data:
            (data / "Ann" / "stage fright").mkdir(parents=True)
            take = next(labs.recordings.rglob("*.mp4")).read_bytes() if data.name == "odd" else b"no recording"
            (data / "Ann" / "stage fright" / "1.mp4").write_bytes(take)
        ended = labs.join("a", data)
        labs.run(*study)
        ended.result(30)
        answers.append((labs.folder / "a" / "sent.jsonl").read_text().splitlines())
    first, *others = [[json.loads(line) | {"time": ""} for line in lines] for lines in answers]
    assert others == [first, first]


def test_under_dp_a_site_whose_recordings_grew_says_nothing_and_keeps_its_split(labs):
    pytest.importorskip("dp_accounting")
    study = labs.study("privacy=dp", "privacy.secure_aggregation=false")
    terms = plain(terms_of(study, ("anger", "happiness", "sadness")))
    job = next(job for jobs in plan_of(study, tuple(terms["classes"])).values() for job in jobs if job.joint)
    data = shutil.copytree(labs.recordings / "a", labs.folder / "data")

    def seen():
        site = labs.site("a", data)
        answer, client = site.enrol(terms), site.client_for(terms, plain(job))
        split = [[take.id for take in takes] for takes in vars(client.holdings[0, 0]).values()]
        return answer, client.fingerprint(job.training), split

    before = seen()
    shutil.copytree(labs.recordings / "b", data, dirs_exist_ok=True)
    assert seen() == before


def test_a_branch_that_too_few_sites_can_mask_stays_with_each(labs):
    for clip in (labs.recordings / "c").rglob("*.mp4"):
        path = labs.folder / "sound" / clip.relative_to(labs.recordings / "c")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_clip(path, FileRecording(clip, ()).sound(16000), 16000, pictures=[])
    labs.join("a"), labs.join("b"), labs.join("c", labs.folder / "sound")
    run = labs.run(*WITH_VIDEO, "video.mode=federated", "privacy=secagg", "federation.rounds=1")
    assert set(run.rounds["branch"]) == {"audio"}
    assert "Too few sites could share video, so each trained that alone" in " ".join(run.protocol["caveats"])
    assert "video" in find_runs((labs.folder / "a" / "runs").iterdir())[0].branches


def test_a_take_without_pictures_keeps_no_other_take_out_of_the_sums(labs):
    data, study = (
        shutil.copytree(labs.recordings / "a", labs.folder / "data"),
        labs.study(*WITH_VIDEO, "video.mode=federated"),
    )
    terms = plain(terms_of(study, classes := ("anger", "happiness", "sadness")))
    job = next(job for jobs in plan_of(study, classes).values() for job in jobs if job.joint)

    def client():
        (site := labs.site("a", data, fewest_utterances=2)).enrol(terms)
        return site.client_for(terms, plain(job))

    take = client().holdings[0, 0].train[0]
    write_clip(take.audio, FileRecording(take.audio, ()).sound(16000), 16000, pictures=[])
    shutil.rmtree(labs.folder / "a" / "privacy")
    assert client().withheld == {(0, 0, "audio"): [take.id]}


def test_gains_reach_the_coordinator_where_a_class_has_too_few_test_takes_for_its_counts(labs):
    """Each emotion has 3 training and 2 test takes."""
    labs.join("a", fewest_utterances=3), labs.join("b", fewest_utterances=3), labs.join("c", fewest_utterances=3)
    run = labs.run("privacy=secagg", "federation.rounds=1")
    own = [find_runs((labs.folder / name / "runs").iterdir())[0] for name in "abc"]
    assert run.counts.empty
    assert run.gain().gain == pytest.approx(sum(site.gain().gain for site in own) / 3)
    assert [run.gain(site=name).gain for name in "abc"] == [site.gain().gain for site in own]
    assert read_run(run.folder).score("federated") == pytest.approx(sum(site.score("federated") for site in own) / 3)
    assert "The confusion counts of a, b, c stay at the site" in (run.folder / "report.html").read_text()


def test_a_refit_does_not_go_on_without_a_site_whose_statistics_the_fold_would_then_show(labs):
    """The others add none of their two test takes of an emotion, so the totals would differ by just c's sums."""

    def leave(message, answer):
        if "stage" in (fields := fields_of(message)) and fields["job"]["training"]["fold"] == REFIT:
            raise SystemExit
        return answer(message)

    for name in "abc":
        labs.join(name, meddle=leave if name == "c" else None, fewest_utterances=3)
    labs.audio = "audio=whisper", "audio.size=tiny", "audio.group=64"
    with pytest.raises(UserError, match="a masked sum needs 3 of 3 clients"):
        labs.run("privacy=secagg", "refit=true", "arms=[federated]", "federation.patience=3")
