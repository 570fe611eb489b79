import codecs
import csv
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fl_aver.errors import UserError
from fl_aver.overrides import load_study
from fl_aver.report import svg
from fl_aver.report.error_sections import by_emotion, reliability
from fl_aver.report.page import write_report
from fl_aver.report.panels import Rows, Series
from fl_aver.report.projections import principal_components
from fl_aver.report.tensorboard import write_events
from fl_aver.results.folder import read_run
from fl_aver.results.tables import COLUMNS
from fl_aver.settings import plain
from tests.results import made_up
from tests.results.made_up import HOSTILE

SVG = "{http://www.w3.org/2000/svg}"


def reported(*runs):
    path = write_report(runs, runs[0].folder / "report.html")
    return path.read_text(encoding="utf-8"), path.with_name("report_files")


def figures(files):
    return {path.stem.removeprefix("figure-") for path in files.glob("*.svg")}


def words(path):
    return [text.text for text in ElementTree.parse(path).iter(f"{SVG}text")]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return made_up.write(
        tmp_path_factory.mktemp("usual"), made_up.tables(seeds=2, branches=["audio", "middle", "fused"])
    )


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    frames = made_up.tables(HOSTILE, HOSTILE, speakers=2) | {"embeddings": made_up.embeddings(HOSTILE)}
    skipped = [{"path": name, "reason": "<img src=x>\x07"} for name in HOSTILE]
    run = made_up.write(tmp_path_factory.mktemp("hostile"), frames, HOSTILE, {"name": "</pre><img>"}, skipped=skipped)
    reported(run)
    return run


def test_exported_tables_hold_the_runs_numbers(usual):
    page, files = reported(usual)
    assert "Middle fusion" in page
    scores = pd.read_csv(files / "table-scores.csv")
    np.testing.assert_allclose(scores[["Accuracy", "UAR", "Macro-F1"]], 100 * usual.scores[["accuracy", "uar", "f1"]])
    assert scores["Accuracy per window"][0] == 45
    np.testing.assert_allclose(pd.read_csv(files / "table-gains.csv")["95% low"], 100 * usual.gains["low"], atol=1e-5)
    assert pd.read_csv(files / "table-clients.csv")["Gain"].is_monotonic_increasing
    sent = pd.read_csv(files / "table-costs.csv").query("Branch == 'Audio' and Arm == 'Federated'").iloc[0]
    assert list(sent.filter(like="(MB)")) == [0.001, 0.005, 0.03]
    assert {"branches", "clients", "confusion", "calibration", "learning", "holdings"} <= figures(files)
    for path in files.glob("*.svg"):
        assert any("Made-up (synthetic), 6 classes, speaker-dependent" in text for text in words(path))


def test_every_caption_and_file_says_what_was_run(tmp_path):
    config = plain(load_study(["experiment=best_descent", "strategy=fedprox", "conditions.label_noise=0.4"]))
    privacy = {"epsilon": 1.0, "delta": 1e-5, "unit": "speaker"}
    page, files = reported(made_up.write(tmp_path, config=config, privacy=privacy))
    captions = re.findall(r"<(?:figcaption|summary)><b>.*?</(?:figcaption|summary)>", page)
    exported = [" ".join(words(path)) if path.suffix == ".svg" else path.read_text("utf-8") for path in files.iterdir()]
    assert len(captions) > 10 and len(exported) > 20
    for text in (*captions, *exported):
        for fact in ("audio=whisper base", "fedprox (mu 0.01)", "of the training labels made wrong", "epsilon 1 "):
            assert fact in text
    assert "under simulated conditions: 40% of the training labels" in page


def test_a_branch_that_is_never_federated_says_so(tmp_path):
    frames = made_up.tables(branches=["audio", "fused"])
    alone = frames["predictions"].query("branch == 'audio' and arm == 'local'").assign(branch="video")
    frames["predictions"] = pd.concat([frames["predictions"], alone, alone.assign(arm="federated")])
    page, files = reported(made_up.write(tmp_path, frames))
    assert "Never federated: video." in page and "+0.0 to +0.0" not in page
    assert words(files / "figure-branches.svg").count("not federated") == 1


def test_clients_that_change_with_the_seed_are_flagged_and_listed(tmp_path):
    held = [(0, 0, "1", "10", 4), (0, 0, "1", "9", 4), (1, 0, "1", "Zoë", 4)]
    frames = made_up.tables(seeds=2) | {"speakers": pd.DataFrame(held, columns=COLUMNS["speakers"])}
    page, files = reported(read_run(made_up.write(tmp_path, frames).folder))
    assert "Client 3 holds different speakers each time" in page
    assert list(pd.read_csv(files / "table-speakers.csv")["Speakers"]) == ["9, 10", "Zoë"]
    assert (files / "table-speakers.csv").read_bytes().startswith(codecs.BOM_UTF8)


def test_a_report_from_the_folder_is_the_same(hostile):
    first = (hostile.folder / "report.html").read_text(encoding="utf-8")
    assert reported(read_run(hostile.folder))[0] == first


def test_confusion_rows_are_the_true_emotions(usual):
    rows = usual.predictions.query("arm == 'local' and branch == 'fused'")
    predicted = rows.filter(regex="^p_").idxmax(axis=1).str[2:]
    expected = confusion_matrix(rows["label"], predicted, labels=usual.classes, normalize="true")
    np.testing.assert_allclose(by_emotion(usual).blocks[0].panels[0].values, 100 * expected)


def test_reliability_by_hand():
    bands = reliability(pd.DataFrame({"confidence": [0.52, 0.58, 1], "label": [0, 0, 1], "predicted": [0, 1, 1]}))
    np.testing.assert_allclose(bands.query("size > 0"), [[0.55, 0.5, 2], [1, 1, 1]])


def test_principal_components_equal_scikit_learns():
    vectors = np.random.default_rng(0).normal(size=(20, 50))
    np.testing.assert_allclose(abs(principal_components(vectors)[:, :2]), abs(PCA(2).fit_transform(vectors)))


def test_an_interval_is_drawn_between_its_ticks():
    panel = Rows("", [Series("", [3], [0], svg.Style("red"), [-2], [8])], names=["a"])
    drawing = ElementTree.fromstring(svg.Drawing([panel], 1, "").whole(""))
    ticks = {text.text: text.get("x") for text in drawing.iter(f"{SVG}text")}
    ends = drawing.find(f".//{SVG}polyline[@stroke='red']").get("points").split()
    assert [end.split(",")[0] for end in ends] == [ticks["-2"], ticks["8"]]


def test_in_a_browser_hostile_names_stay_text_and_nothing_is_fetched(hostile, page):
    address, events = (hostile.folder / "report.html").as_uri(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(address)
    assert events == [address]
    assert page.locator("script, img").count() == 0
    assert page.locator("#table-emotions td:first-child").all_text_contents()[:-1] == HOSTILE[:-1]
    assert page.locator(".verdict p").inner_text().startswith("Federation helps")


def test_hostile_names_stay_text_in_csv_latex_and_svg(hostile):
    files = hostile.folder / "report_files"
    for path in files.glob("*.csv"):
        with path.open(newline="", encoding="utf-8-sig") as file:
            assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)
    latex = (files / "table-emotions.tex").read_text(encoding="utf-8")
    assert r"a\&b\_\$\%\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}input\{x\}" in latex.replace(r"\\", "")
    assert {"<script>alert(1)</script>", "Video, federated: t-SNE"} <= set(words(files / "figure-embeddings.svg"))


@pytest.mark.parametrize(
    "options",
    [
        {"skill": {"centralized": 1}},
        {"skill": {"local": 1, "federated": 2}, "clients": ["site"], "speakers": 1},
        {"skill": {"local": 50, "federated": 50}, "branches": ["fused"]},
    ],
)
def test_any_arms_and_clients_give_a_report(tmp_path, options):
    page, files = reported(made_up.write(tmp_path, made_up.tables(**options)))
    assert {"branches", "clients", "confusion"} <= figures(files)
    assert not re.search(r"\bnan\b", page)


def test_many_clients_keep_the_page_short_and_the_files_whole(tmp_path):
    page, files = reported(made_up.write(tmp_path, made_up.tables(clients=list(map(str, range(60))), speakers=1)))
    assert "The first 24 of 60 rows" in page
    assert len(pd.read_csv(files / "table-clients.csv")) == 60


def test_many_classes_get_a_table_and_no_matrices(tmp_path):
    classes = [f"class {number}" for number in range(100)]
    page, files = reported(made_up.write(tmp_path, made_up.tables(classes, speakers=1), classes))
    assert len(page) < 1_000_000
    assert len(pd.read_csv(files / "table-emotions.csv")) == 100


def test_a_folder_of_format_1_gives_a_report(tmp_path):
    page, _ = reported(read_run(shutil.copytree(Path(made_up.__file__).with_name("format_1"), tmp_path / "run")))
    assert "against training alone" in page


def test_a_coordinators_report_from_counts_or_from_nothing(usual, tmp_path):
    page, files = reported(made_up.write(tmp_path, {"counts": made_up.as_counts(usual)}))
    assert "over the 3 sites" in page
    assert {"branches", "clients", "confusion"} <= figures(files)
    assert "calibration" not in figures(files)

    privacy = {"epsilon": 8.0, "delta": 1e-5, "unit": "utterance", "trust": "the server"}
    rounds = usual.rounds.assign(loss=np.nan, validation_score=np.nan)
    page, files = reported(made_up.write(tmp_path, {"rounds": rounds}, privacy=privacy))
    assert "holds no test scores" in page
    assert "adding or removing one utterance makes no outcome more than 2,980.96 times as likely" in page
    assert "a chance of 1e-05 (delta). What must be trusted: the server." in page
    assert figures(files) == set()


def test_a_sweep_shows_each_setting_and_the_price_of_privacy(tmp_path):
    runs = [
        made_up.write(
            tmp_path / str(job),
            made_up.tables(skill={"local": 1, "federated": job}, branches=["fused"]),
            config={"privacy": {"epsilon": epsilon}, "speaker": ["007", "=1"][job % 2], "same": 1},
            membership=[{"arm": "federated", "branch": "audio", "auc": 0.5 + job / 10}],
            **({"privacy": {"epsilon": epsilon, "unit": "utterance"}} if epsilon else {}),
        )
        for job, epsilon in enumerate([10, 2, None])
    ]
    _, files = reported(*runs)
    assert figures(files) == {"differences", "privacy", "setting-privacy.epsilon", "setting-speaker"}
    assert "Without noise (run 2)" in words(files / "figure-privacy.svg")
    assert list(pd.read_csv(files / "table-differences.csv")["Baseline"]) == [2, 2]
    table = pd.read_csv(files / "table-comparison.csv")
    assert list(table["speaker"]) == ["007", "'=1", "007"]
    assert list(table["Membership AUC"]) == [0.5, 0.6, 0.7]
    assert list(table["Gain"]) == pytest.approx([100 * run.gain().gain for run in runs], abs=1e-5)
    assert list(table["Validation UAR"]) == pytest.approx([100 * run.validation_score for run in runs])


def test_a_search_over_many_values_gets_a_scale(tmp_path):
    runs = [made_up.write(tmp_path / str(job), {}, config={"lr": 2.0**-job}) for job in range(13)]
    assert "lr (log scale)" in words(reported(*runs)[1] / "figure-setting-lr.svg")


def test_mistakes_are_named(usual, tmp_path):
    with pytest.raises(UserError, match="no finished run"):
        write_report([], tmp_path / "report.html")
    with pytest.raises(UserError, match="is a folder"):
        write_report([usual], tmp_path)


def test_tensorboard_reads_each_curve_once(usual):
    write_events(usual)
    events = EventAccumulator(str(write_events(usual) / "local")).Reload()
    curve = {event.step: event.value for event in events.Scalars("audio/loss")}
    assert curve == pytest.approx({number: 2 / (1 + number * 1.2) for number in range(1, 6)})
    assert [event.value for event in events.Scalars("fused/test_uar")] == pytest.approx([usual.score("local")])


def test_a_saved_models_report_does_not_speak_of_federation(tmp_path):
    frames = made_up.tables(skill={"model": 2})
    frames = {"predictions": frames["predictions"], "holdings": frames["holdings"].assign(subset="test")}
    page, _ = reported(made_up.write(tmp_path, frames, config={"model": "/labs/mine/model"}))
    assert "The saved model scores a UAR" in page and "saved in mine/model" in page
    assert not re.search("federat|not trained", page, re.IGNORECASE)


def test_sites_come_first(tmp_path):
    protocol = {"corpus": "Sites", "classes": made_up.EMOTIONS, "own_test_sets": True}
    page, _ = reported(made_up.write(tmp_path, protocol=protocol))
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", page)[:2] == ["Sites", "Branches and fusion"]
    assert "3 of 3 clients score higher than alone" in page
