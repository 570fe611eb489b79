import json

import numpy as np
import pytest

from fl_aver.features.media import FileRecording
from fl_aver.inference.bundle import read_bundle
from fl_aver.inference.card import model_card
from fl_aver.inference.predictor import load_model
from fl_aver.overrides import load_study
from fl_aver.results.verdict import verdict
from fl_aver.study.run import run_study
from tests.consortium import linear, list_sites, write_site, write_take

COMMON = ("anger", "fear", "sadness")
LABELS = {"big": (*COMMON, "calm"), "small": COMMON, "films": ("anger", "fear"), "contrary": COMMON}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    write_site(root, "big", LABELS["big"], speakers=8, takes=6)
    write_site(root, "small", LABELS["small"], speakers=12, takes=1, noise=1.5)
    write_site(root, "films", LABELS["films"], suffix=".mkv")
    write_site(root, "contrary", COMMON, speakers=6, takes=5, meanings={"anger": "fear", "fear": "anger"})
    return root


@pytest.fixture(scope="module")
def study(root, tmp_path_factory):
    def run(*overrides, sites=("big", "small", "films"), video=False):
        corpus = list_sites(root, *sites, name=f"{'-'.join(sites)}.yaml") if sites else ()
        folders = f"cache_dir={root}/cache", f"output_dir={tmp_path_factory.mktemp('run')}"
        branches = (*linear("audio"), *(linear("video") if video else ["video=none"]))
        return run_study(load_study(["experiment=best", *corpus, *branches, *folders, "device=cpu", *overrides]))

    return run


@pytest.fixture(scope="module")
def run(study):
    return study("split.folds=2", "arms=[local,federated,centralized,others]", video=True)


def rows(run, arm, site, branch="fused"):
    found = run.predictions.query("arm == @arm and client == @site and branch == @branch")
    return found.set_index("utterance").sort_index().filter(regex="^p_")


def uar(run, arm, site):
    return run.client_scores.query("arm == @arm and client == @site and branch == 'fused'").uar.mean()


@pytest.mark.parametrize("arm", ["local", "federated", "centralized", "others"])
def test_a_site_is_scored_on_its_own_people_and_labels(run, root, arm):
    for site in run.clients:
        found = rows(run, arm, site)
        assert len(found) == len(list((root / site).rglob("*.*")))
        assert all(name.startswith(f"{site}/") for name in found.index)
        given = {name.removeprefix("p_") for name in found.columns[found.any()]}
        assert given == set(LABELS[site]) - ({"calm"} if arm == "others" else set())
        np.testing.assert_allclose(found.sum(axis=1), 1)


def test_each_site_has_an_interval_over_its_own_speakers(run):
    gains = {site: run.gain(site=site) for site in run.clients}
    assert {site: gain.clusters for site, gain in gains.items()} == {"big": 8, "films": 4, "small": 12}
    for site, gain in gains.items():
        assert gain.low < gain.gain == pytest.approx(uar(run, "federated", site) - uar(run, "local", site))


def test_a_site_alone_gets_what_it_would_in_a_study_of_its_own(run, study):
    alone = study("split.folds=2", "arms=[local]", sites=["small"])
    np.testing.assert_allclose(
        rows(run, "local", "small").drop(columns="p_calm"), rows(alone, "local", "small"), atol=1e-5
    )


def test_the_others_model_owes_nothing_to_the_site(run, study, root):
    fewer = study(
        "split.folds=2", "arms=[others]", "dataset.emotions=[anger,calm,fear,sadness]", sites=["big", "small"]
    )
    swapped = study("split.folds=2", "arms=[others]", "conditions.faulty_clients=1", sites=["big", "small"])
    np.testing.assert_array_equal(
        rows(fewer, "others", "small").idxmax(axis=1),
        rows(swapped, "others", "small").drop(columns="p_calm").idxmax(axis=1),
    )
    assert rows(run, "others", "films", "video").empty


def test_a_site_borrows_where_that_helps_and_not_where_it_harms(study):
    run = study("split.test=0.75", "seeds=[0,1]", "refit=false", sites=["big", "small"])
    assert uar(run, "federated", "small") > uar(run, "local", "small") + 0.05
    run = study("split.folds=3", sites=["big", "contrary"])
    assert uar(run, "centralized", "contrary") < uar(run, "local", "contrary") - 0.2
    assert uar(run, "federated", "contrary") > uar(run, "local", "contrary") - 0.03


def test_masks_change_no_site_s_head(run, study):
    masked = study("split.folds=2", "arms=[federated]", "privacy=secagg")
    for site in run.clients:
        np.testing.assert_allclose(rows(masked, "federated", site), rows(run, "federated", site, "audio"), atol=1e-3)


def test_the_model_has_seen_everything_and_has_a_head_for_each_site_and_for_strangers(run, root):
    bundle = read_bundle(run.folder / "model")
    assert bundle.clients == ("general", "big", "films", "small")
    assert len(set(bundle.branches["audio"].weights.values())) == 4
    assert "all. It was trained after" in (card := model_card(bundle))
    assert "252 utterances of 24 speakers, with 0 held out, at: big (192), films (24), small (36)" in card

    take = FileRecording(root / "big/0/calm/0.wav", ())
    answers = {site: load_model(run.folder, site, checked=False).predict(take) for site in (None, "big", "small")}
    assert (answers[None].emotion, answers["big"].emotion, answers["small"].probabilities["calm"]) == (
        "calm",
        "calm",
        0,
    )


def test_without_the_refit_the_saved_model_is_the_one_that_was_scored(study, root):
    run = study("refit=false", "arms=[federated]")
    model = load_model(run.folder, "small", checked=False)
    for name, row in rows(run, "federated", "small").iterrows():
        answer = model.predict(FileRecording(root / name, ()))
        np.testing.assert_allclose(list(answer.probabilities.values()), row, atol=1e-5)
    assert "those that fold 0 trains on" in model_card(model.bundle)


def test_differential_privacy_spends_nothing_on_a_refit():
    pytest.importorskip("dp_accounting")
    studies = (["experiment=best"], ["experiment=best", "privacy=secagg"], ["experiment=best", "privacy=dp"], [])
    assert [load_study(overrides).refit for overrides in studies] == [True, True, False, False]


@pytest.mark.parametrize("personal", [[], ["personalisation.private=[head]"], ["personalisation.finetune_epochs=1"]])
def test_heads_that_descend_keep_to_each_site_s_classes(study, root, personal):
    solvers = "+audio.solver=descent", "+video.solver=descent", "federation.rounds=2"
    run = study(*solvers, *personal, "split=speaker_dependent", "arms=[federated]", video=True)
    assert not rows(run, "federated", "films")[["p_calm", "p_sadness"]].any(axis=None)
    answer = load_model(run.folder, "small", checked=False).predict(FileRecording(root / "big/0/calm/0.wav", ()))
    assert (answer.probabilities["calm"], sum(answer.probabilities.values())) == (0, pytest.approx(1))


@pytest.mark.parametrize("solver", ["closed_form", "descent"])
def test_a_branch_has_no_say_on_a_class_that_it_never_saw(study, tmp_path, solver):
    for speaker in "123456":
        for emotion in COMMON:
            for take in range(3):
                suffix = ".wav" if emotion == "anger" and speaker < "5" else ".mkv"
                write_take(tmp_path / speaker / emotion / f"{take}{suffix}", "", speaker, emotion, noise=0.3)
    corpus = "dataset=folder", f"dataset.root={tmp_path}", "split.test_speakers=[[5,6]]", "federation.clients=2"
    solvers = f"+audio.solver={solver}", f"+video.solver={solver}", "+audio.lr=0.3", "+video.lr=0.3"
    run = study(*corpus, *solvers, "refit=false", sites=(), video=True)
    recall = run.emotion_scores.query("emotion == 'anger'").groupby(["branch", "arm"]).recall.mean().unstack()
    assert (recall.loc["fused"] >= recall.loc["audio"]).all()
    assert recall.loc["audio"].min() > 0.8
    path = tmp_path / "5/anger/0.mkv"
    assert load_model(run.folder, checked=False).predict(FileRecording(path, (path,))).emotion == "anger"


def test_a_manifest_s_columns_are_followed_and_the_verdict_says_what_they_hide(study, root, tmp_path):
    lines = ["path,speaker,emotion,client,subset"]
    for path in sorted((root / "big").rglob("*.wav")):
        speaker, emotion = path.parts[-3:-1]
        tested = (speaker, emotion) == ("0", "anger") or speaker == "7" or (emotion == "calm" and speaker > "3")
        lines.append(
            f"{path},{speaker},{emotion},{'north' if speaker < '4' else 'south'},{'test' if tested else 'train'}"
        )
    (tmp_path / "table.csv").write_text("\n".join(lines))
    run = study("dataset=manifest", f"dataset.root={tmp_path}/table.csv", sites=())
    assert run.holdings.groupby(["client", "subset"]).utterances.sum().tolist() == [6, 90, 42, 54]
    assert json.loads((run.folder / "model/model.json").read_text())["provenance"]["seen"]["held_out"] == 48
    said = " ".join(verdict(run).details)
    assert "Only 1 of 4 classes was tested at north. The scores say nothing of calm, fear, sadness." in said
    assert "Tested but not trained at south, for want of takes: calm." in said
    assert "4 speakers on both sides" in said
    # The others teach a site a class of its own that it has no training takes of.
    recall = run.emotion_scores.query("emotion == 'calm' and client == 'south' and branch == 'fused'")
    assert recall.set_index("arm").recall["local"] == 0 < 0.5 < recall.set_index("arm").recall["federated"]


def test_the_verdict_names_a_site_that_loses(study):
    run = study("split.folds=2", "+audio.solver=descent", "+audio.lr=0.1", "refit=false", sites=["big", "contrary"])
    loss = uar(run, "local", "contrary") - uar(run, "federated", "contrary")
    assert f"contrary loses {100 * loss:.1f} points (95% interval -" in verdict(run).details[0]


def test_sites_that_cannot_have_a_gain_are_named_and_left_out_of_it(study, root, tmp_path):
    def rows(site, name, pattern, subset=""):
        paths = sorted((root / site).glob(f"{pattern}/*.wav"))
        return [f"{path},{name}{path.parts[-3]},{path.parts[-2]},{name},{subset}" for path in paths]

    lines = [*rows("big", "big", "*/*"), *rows("small", "abroad", "*/*", "test")]
    lines += [*rows("contrary", "solo", "0/*"), *rows("contrary", "gloomy", "[1-5]/sadness")]
    (tmp_path / "table.csv").write_text("\n".join(["path,speaker,emotion,client,subset", *lines]))
    run = study("dataset=manifest", f"dataset.root={tmp_path}/table.csv", sites=())
    scored = run.predictions.groupby("arm").client.unique().map(sorted)
    assert (scored["local"], scored["federated"]) == (["big", "solo"], ["abroad", "big", "solo"])
    assert run.gain().gain == pytest.approx((run.gain(site="big").gain + run.gain(site="solo").gain) / 2)
    said = " ".join(verdict(run).details)
    assert "abroad is left out of the gain: it is only tested" in said
    assert "gloomy is left out of the gain: it has only one label" in said
    assert "1 speaker on both sides" in said
    assert "solo" not in json.dumps(read_bundle(run.folder / "model").only("big").provenance["seen"])


def test_a_site_that_no_branch_can_read_is_named(study):
    run = study("audio._target_=null", sites=["big", "films"], video=True)
    assert any(caveat.startswith("big takes no part") for caveat in run.protocol["caveats"])
