"""Three real site processes with no rules file, whose recordings lie in three ways, and `experiment=best`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

from fl_aver.corpus.demo import Demo
from fl_aver.deploy import terms
from fl_aver.errors import UserError
from fl_aver.federation.transport.server import listen
from fl_aver.inference.predictor import load_model
from fl_aver.overrides import load_study
from fl_aver.results.folder import find_runs, read_run
from fl_aver.results.verdict import verdict
from fl_aver.study.run import run_study
from fl_aver.tensors import load_tensors
from tests.deploy.test_commands import invoke

EMOTIONS = ("anger", "happiness", "sadness")
STUDY = ("experiment=best", "audio.size=tiny", "audio.group=128", "video=none", "split.folds=3", "device=cpu")
SITES = {
    "a": {"dataset": "folder", "root": "a"},
    "b": {"dataset": "folder", "root": "b", "pattern": "{emotion}_{speaker}_*", "labels": {"cheer": "happiness"}},
    "c": {"dataset": "manifest", "root": "c.csv", "media": "c", "columns": {"path": "clip", "speaker": "who"}},
}
JOIN = {
    "a": ["a"],
    "b": ["b", "dataset.pattern={emotion}_{speaker}_*", "dataset.labels={cheer: happiness}"],
    "c": ["sites.yaml"],
}


def lay_out(folder):
    """Three speakers a site, with five takes of each emotion: the least at which three folds withhold nothing."""
    rows = ["clip,who,emotion"]
    for number, take in enumerate(Demo(root=folder / "demo", speaker_count=9).read()):
        if take.emotion not in EMOTIONS:
            continue
        site, word = "abc"[int(take.speaker) % 3], {"anger": "Angry", "happiness": "cheer"}.get(take.emotion, "sad")
        name = {"a": f"{take.speaker}/{take.emotion}/", "b": f"{word}_{take.speaker}_", "c": ""}[site] + f"{number}.mp4"
        (folder / site / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(take.audio, folder / site / name)
        rows += [f"{name},{take.speaker},{take.emotion}"] * (site == "c")
    (folder / "c.csv").write_text("\n".join(rows))
    (folder / "sites.yaml").write_text(yaml.safe_dump(SITES))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    lay_out(folder := tmp_path_factory.mktemp("defaults"))
    federation = f"--folder={folder}/federation"
    with listen("127.0.0.1", 0) as free:
        invoke("server", "init", f"127.0.0.1:{free.getsockname()[1]}", federation)

    def start(log, *arguments):
        code = f"import sys; sys.path[0] = {str(Path(__file__).parents[2])!r}; from fl_aver.cli import main; main()"
        with (folder / log).open("w") as file:
            return subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=folder, stdout=file, stderr=file)

    def run(output, *extra):
        chosen = {override.partition("=")[0]: override for override in (*STUDY, *extra)}.values()
        invoke("server", "run", federation, *chosen, f"cache_dir={folder}/cache", f"output_dir={folder}/{output}")
        return read_run(folder / output)

    # It also fills the feature cache, which the sites then share.
    simulation = ["dataset=sites", f"dataset.root={folder}/sites.yaml", "arms=[local,federated]"]
    places = [f"cache_dir={folder}/sites-cache", f"output_dir={folder}/simulated"]
    simulated = run_study(load_study([*STUDY, *simulation, *places]))
    processes = []
    try:
        for site, data in JOIN.items():
            invoke("server", "invite", site, f"--out={folder}/{site}.json", federation)
            own = "device=cpu", f"--folder=site-{site}", "cache_dir=sites-cache", "--stay"
            processes.append(start(f"{site}.log", "client", "join", f"{site}.json", *data, *own))
        processes.append(start("server.log", "server", "run", *STUDY, "cache_dir=cache", "output_dir=first"))
        assert processes[-1].wait(600) == 0, [(log.name, log.read_text()) for log in folder.glob("*.log")]
        sites = {site: find_runs((folder / f"site-{site}" / "runs").iterdir())[0] for site in SITES}
        first = read_run(folder / "first")
        yield SimpleNamespace(folder=folder, simulated=simulated, first=first, sites=sites, run=run)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def sent_by(real, site):
    return [json.loads(line) for line in (real.folder / f"site-{site}" / "sent.jsonl").read_text().splitlines()]


def test_the_sites_predict_what_their_simulation_does(real):
    keys, shares = ["fold", "arm", "branch", "utterance"], [f"p_{emotion}" for emotion in EMOTIONS]
    for site, run in real.sites.items():
        own = run.predictions.assign(utterance=f"{site}/" + run.predictions["utterance"]).set_index(keys).sort_index()
        simulated = real.simulated.predictions.query("client == @site").set_index(keys).sort_index()
        # Masked sums are rounded.
        pd.testing.assert_frame_equal(own[shares], simulated[shares], atol=1e-3, rtol=0)
        assert not np.allclose(*(own.xs(arm, level="arm")[shares] for arm in ("local", "federated")), 0, 1e-9)


def test_every_array_leaves_masked_and_the_coordinator_still_has_each_sites_gain(real):
    assert real.first.summary["privacy"]["mechanism"] == "secure aggregation"
    arrays = [array for entry in sent_by(real, "a") for array in entry.get("tensors", {}).values()]
    assert arrays
    assert all(array.startswith("uint") for array in arrays)
    assert real.first.gain().gain == pytest.approx(real.simulated.gain().gain)
    for site, run in real.sites.items():
        assert real.first.gain(site=site) == run.gain()
    assert len(real.first.counts)


def test_the_verdict_names_a_site_that_loses(real):
    run = read_run(real.first.folder)
    for row in run.summary["site_scores"]:
        row["uar"] = 0.5 if (row["client"], row["arm"]) == ("b", "federated") else 0.75
    assert "b loses 25.0 points" in " ".join(verdict(run).details)


def test_each_site_has_its_own_refitted_head_and_all_have_the_general_one(real):
    def heads(run):
        bundle = load_model(run.folder).bundle
        assert bundle.provenance["seen"]["refit"]
        files = bundle.branches["audio"].weights
        return {name: load_tensors(run.folder / "model" / files[name][-1])[0]["head.weight"] for name in bundle.clients}

    general, simulated = heads(real.first), heads(real.simulated)
    assert list(general) == ["general"]
    for site, run in real.sites.items():
        own = heads(run)
        assert list(own) == [site, "general"]
        np.testing.assert_array_equal(own["general"], general["general"])
        for name, head in own.items():
            np.testing.assert_allclose(head, simulated[name], atol=1e-2 * abs(head).max())


def test_a_site_is_told_once_what_will_leave_and_both_reports_warn_of_shared_recordings(real):
    before, _, _ = (real.folder / "a.log").read_text().partition("Taking part")
    assert before.count("What this study will send") == 1
    told = "audio: for each emotion", "leave masked", "mean features", "under 5 takes", "scores"
    assert all(words in before for words in told)
    for run in (real.first, real.sites["a"]):
        assert "If two hold the same takes or speakers" in (run.folder / "report.html").read_text()


def test_an_unmasked_study_is_declined_with_the_line_that_opts_in(real):
    with pytest.raises(UserError, match=r"Site a does not take part: .*`privacy: \{secure_aggregation: false\}`"):
        real.run("unmasked", "privacy=none")


def test_a_site_with_other_encoder_weights_declines(real, monkeypatch):
    monkeypatch.setattr(terms, "encoder_digests", lambda _: {"audio": "0" * 32})
    with pytest.raises(UserError, match="Its audio encoder has other weights than the coordinator's"):
        real.run("other")


def test_under_dp_a_split_and_classes_that_do_not_fit_are_not_refused(real):
    pytest.importorskip("dp_accounting")
    before = len(sent_by(real, "a"))
    probe = "dataset.emotions=[anger,fear]", "split.folds=4", "arms=[federated]"
    assert real.run("probe", "privacy=dp", "privacy.head_rounds=1", *probe).counts.empty
    assert not any("error" in entry for entry in sent_by(real, "a")[before:])
    assert "The site sends only noise" in (real.folder / "a.log").read_text()


def test_two_new_takes_neither_replace_the_finished_run_nor_reach_any_sum(real):
    """One is the only fear take of all. The other would be the difference between this study's sums and the last's."""
    speaker = next((real.folder / "a").iterdir())
    (speaker / "fear").mkdir()
    extra = Demo(root=real.folder / "demo", speaker_count=9).read()
    for emotion, take in zip(("fear", "anger"), (t for t in extra if t.emotion == "fear"), strict=False):
        shutil.copy(take.audio, speaker / emotion / "new.mp4")
    with pytest.raises(UserError, match="holds a finished run, and the recordings or their labels have changed"):
        real.run("first")
    assert read_run(real.first.folder).summary == real.first.summary

    def counts():
        found = (load_tensors(path)[0]["counts"] for path in real.folder.glob("cache/trainings/*/totals.safetensors"))
        return {tuple(np.rint(each)) for each in found}

    # Each take comes with its two perturbed copies.
    assert counts() == {(90, 90, 90), (135, 135, 135)}
    second = real.run("second")
    assert counts() == {(90, 90, 90), (135, 135, 135), (90, 0, 90, 90), (135, 0, 135, 135)}
    assert set(second.counts["client"]) == {"b", "c"}
    assert "Some takes of a stayed out of the sums" in " ".join(second.protocol["caveats"])
    (own,) = (run for run in find_runs((real.folder / "site-a" / "runs").glob("*")) if "sadness" in run.classes[3:])
    assert own.predictions.query("arm == 'federated'")["p_fear"].any()
