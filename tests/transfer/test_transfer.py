import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fl_aver import api
from fl_aver.cli import app
from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.results.verdict import verdict
from fl_aver.results.wording import corpus_title
from tests.consortium import linear, list_sites, write_site, write_take
from tests.tiny import WITH_VIDEO

EMOTIONS = ("anger", "fear", "sadness")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("transfer")
    write_site(root, "home", (*EMOTIONS, "calm"), speakers=6, takes=4, suffix=".mkv")
    write_site(root, "lab", (*EMOTIONS, "boredom"), speakers=8, takes=5)
    return root


@pytest.fixture(scope="module")
def settings(root, tmp_path_factory):
    def overrides(*extra):
        return [f"cache_dir={root}/cache", f"output_dir={tmp_path_factory.mktemp('run')}", "device=cpu", *extra]

    return overrides


@pytest.fixture(scope="module")
def study(settings):
    return lambda *extra: api.load_study(settings(*extra))


@pytest.fixture(scope="module")
def trained(study, root):
    heads = *linear("audio"), *linear("video"), "+audio.familiar=2.5"
    home = "dataset=folder", f"dataset.root={root}/home", "split.test_speakers=[[4,5]]"
    return api.simulate(study("experiment=best", *heads, *home, "refit=false", "arms=[federated]"))


def table(root, name, labelled=0, emotions=EMOTIONS):
    """The lab's speakers 0 to 4, of whom the first `labelled` have labels."""
    rows = [
        f"{path},{speaker},{emotion if speaker < labelled else ''}"
        for speaker in range(5)
        for emotion in emotions
        for path in (root / f"lab/{speaker}/{emotion}").iterdir()
    ]
    (root / name).write_text("\n".join(["path,speaker,emotion", *rows]))
    return "dataset=manifest", f"dataset.root={root / name}"


@pytest.fixture(scope="module")
def on_strangers(study, root):
    return lambda model: api.evaluate(
        model, study("dataset=folder", f"dataset.root={root}/lab", "dataset.speakers=[5,6,7]")
    )


@pytest.mark.parametrize("exported", [False, True])
def test_evaluating_gives_the_study_s_own_predictions(trained, study, root, tmp_path, exported):
    model = trained.folder
    if exported:
        pytest.importorskip("onnxruntime")
        from fl_aver.inference.export import export_model

        export_model(model, model := tmp_path / "export")
    run = api.evaluate(model, study("dataset=folder", f"dataset.root={root}/home", "split.test_speakers=[[4,5]]"))
    found, expected = (
        rows.sort_values(["branch", "utterance"]).filter(regex="^p_").to_numpy()
        for rows in (run.predictions, trained.predictions.query("client == '1'"))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert api.read_run(run.folder).arms == ["model"]
    assert (run.folder / "report.html").is_file()


def test_it_is_scored_over_the_labels_that_both_have(trained, on_strangers):
    run = on_strangers(trained.folder)
    assert (run.classes, run.protocol["utterances"]) == (list(EMOTIONS), 45)
    np.testing.assert_allclose(run.predictions.filter(regex="^p_").sum(axis=1), 1)
    caveats = " ".join(run.protocol["caveats"])
    assert "boredom (15)" in caveats
    assert "recordings are unlike those" in caveats
    assert "federat" not in " ".join(verdict(run).details)


def test_each_site_is_scored_with_its_own_head(study, root):
    sites = list_sites(root, "home", "lab")
    model = api.simulate(study("experiment=best", *sites, *linear("audio"), "video=none", "arms=[federated]")).folder
    own, general = (api.evaluate(model, study(*sites), client) for client in (None, "general"))
    assert own.clients == general.clients == ["home", "lab"]
    assert own.score("model") > general.score("model")


def test_unlabelled_takes_alone_adapt_a_model(trained, study, root, on_strangers, tmp_path):
    facts = api.adapt(trained.folder, tmp_path / "new", study(*table(root, "none.csv")))
    assert (facts["labelled"], facts["unlabelled"], facts["held_out"]) == (0, 75, None)
    after = on_strangers(tmp_path / "new")
    assert after.score("model") > on_strangers(trained.folder).score("model") + 0.15
    assert "unlike" not in " ".join(after.protocol["caveats"])


def test_labels_teach_a_new_class_and_the_result_is_exported_and_adapted_again(
    trained, settings, study, root, on_strangers, tmp_path
):
    corpus = table(root, "some.csv", labelled=2, emotions=(*EMOTIONS, "boredom"))
    result = CliRunner().invoke(app, ["adapt", str(trained.folder), str(tmp_path / "a"), *settings(*corpus)])
    assert "40 labelled and 60 unlabelled" in result.output
    assert "Adapting helped: on 2 speakers who were held out" in result.output
    first = on_strangers(tmp_path / "a")
    assert first.emotion_scores.query("emotion == 'boredom' and branch == 'fused'").recall.item() > 0.7

    api.adapt(tmp_path / "a", tmp_path / "b", study(*table(root, "all.csv", labelled=5, emotions=first.classes)))
    assert len(json.loads((tmp_path / "b/model.json").read_text())["provenance"]["adapted"]) == 2
    pytest.importorskip("onnxruntime")
    from fl_aver.inference.export import export_model

    export_model(tmp_path / "b", tmp_path / "edge")
    assert on_strangers(tmp_path / "edge").score("model") > 0.8
    assert (tmp_path / "edge/MODEL_CARD.md").read_text().count("Adapted to") == 2


def test_a_network_that_was_trained_by_descent_is_adapted_too(tiny_study, tmp_path):
    run = api.simulate(tiny_study(*WITH_VIDEO, "fusion=middle", "arms=[federated]", "dataset.emotions=[anger,sadness]"))
    api.adapt(run.folder, tmp_path / "new", tiny_study())
    scored = api.evaluate(tmp_path / "new", tiny_study())
    assert scored.classes == ["anger", "happiness", "sadness"]
    assert scored.score("model") > 0.6


def test_takes_that_are_named_as_test_are_not_adapted_to(trained, study, root, tmp_path):
    corpus = "dataset=folder", f"dataset.root={root}/lab", "split.test_speakers=[[0,1]]"
    assert api.adapt(trained.folder, tmp_path / "new", study(*corpus))["labelled"] == 120


def test_mistakes_are_named_and_nothing_is_overwritten(trained, study, root, tmp_path):
    lab = "dataset=folder", f"dataset.root={root}/lab"
    with pytest.raises(UserError, match="exists already"):
        api.adapt(trained.folder, trained.folder / "model", study(*lab))
    with pytest.raises(UserError, match="--classes: the corpus has no 'angst'"):
        api.adapt(trained.folder, tmp_path / "new", study(*lab), classes=["angst", "fear"])
    with pytest.raises(UserError, match=r"fewer than two of those.*dataset.labels"):
        api.evaluate(trained.folder, study(*lab, "dataset.emotions=[boredom,fear]"))
    with pytest.raises(UserError, match="finished run"):
        api.evaluate(trained.folder, api.load_study([*lab, f"output_dir={trained.folder}"]))
    assert not (tmp_path / "new").exists()


def test_a_person_is_read_against_their_own_clips_unless_those_show_one_emotion(trained, tmp_path):
    def clips(name, emotions, count):
        paths = [(tmp_path / name / f"{name}-{e}{n}.wav", e) for e in emotions for n in range(count)]
        return {write_take(path, "home", "new", e, at_rest="anger", noise=0.5): e for path, e in paths}

    def accuracy(*options):
        result = CliRunner().invoke(
            app, ["predict", str(trained.folder), *map(str, tested), "--json", "--no-check", *options]
        )
        answers = [json.loads(line)["emotion"] for line in result.stdout.splitlines()]
        return np.mean([answer == label for answer, label in zip(answers, tested.values(), strict=True)]), result.stderr

    tested = clips("tested", trained.classes, 8)
    clips("mixed", trained.classes, 3), clips("same", ["fear"], 10)
    (plain, _), (mixed, said), (same, warned) = (
        accuracy(),
        *(accuracy("--enrol", str(tmp_path / n)) for n in ("mixed", "same")),
    )
    assert mixed > plain + 0.1
    assert "Enrolled from 12 clips" in said
    assert same == plain
    assert "much the same emotion" in warned
    model = load_model(trained.folder, checked=False)
    with pytest.raises(UserError, match="at least 3 clips"):
        model.enrolled([model.read(FileRecording(next(iter(tested)), ()))[0]])


def test_an_uneven_mix_of_labels_is_not_taken_for_the_site_s_offset(trained, study, root, on_strangers, tmp_path):
    def corpus(*patterns):
        paths = [path for pattern in patterns for path in (root / "lab").glob(pattern)]
        rows = [f"{path},{path.parts[-3]},{path.parts[-2]}" for path in paths]
        (tmp_path / "table.csv").write_text("\n".join(["path,speaker,emotion", *rows]))
        return study("dataset=manifest", f"dataset.root={tmp_path}/table.csv")

    with pytest.raises(UserError, match="Every recording is labelled 'fear'"):
        api.adapt(trained.folder, tmp_path / "new", corpus("[0-4]/fear/*"))
    api.adapt(trained.folder, tmp_path / "new", corpus("[0-4]/fear/*", "[0-2]/anger/0.wav", "[0-2]/sadness/0.wav"))
    assert on_strangers(tmp_path / "new").emotion_scores.query("branch == 'fused'").recall.min() > 0.7


def test_each_site_is_scored_on_its_own_marked_rows_or_else_on_all(trained, study, root, tmp_path):
    subsets = {"0": "north,test", "1": "north,train", "2": "south,", "3": "west,test"}
    rows = [f"{p},{s},{p.parent.name},{cells}" for s, cells in subsets.items() for p in root.glob(f"lab/{s}/[af]*/*")]
    (tmp_path / "table.csv").write_text("\n".join(["path,speaker,emotion,client,subset", *rows]))
    corpus = "dataset=manifest", f"dataset.root={tmp_path}/table.csv"
    run = api.evaluate(trained.folder, study(*corpus))
    assert run.predictions.groupby("client").speaker.unique().map(list).tolist() == [["0"], ["2"], ["3"]]
    assert corpus_title(run) == "Corpus in table.csv"
    assert api.adapt(trained.folder, tmp_path / "a", study(*corpus, "split.folds=2"))["labelled"] == 20
    assert api.evaluate(trained.folder, study(*corpus, "dataset.speakers=[3]")).protocol["utterances"] == 10
    with pytest.raises(UserError, match="none is left to adapt to"):
        api.adapt(trained.folder, tmp_path / "b", study(*corpus, "dataset.speakers=[3]"))
