"""The key of a training, from both sides: what must train again, and what must not."""

import errno
import shutil
import time
from itertools import count
from pathlib import Path

import pytest

from fl_aver import tensors
from fl_aver.errors import UserError
from fl_aver.study import housekeeping
from fl_aver.study.housekeeping import cache_sizes, clear_cache, using_cache
from fl_aver.study.run import run_study
from tests.clips import write_sound
from tests.tiny import WITH_VIDEO

# Three clients alone, the federation and the pooled client; a frozen video branch has no federated training.
AUDIO, VIDEO = 5, 4
RETRAINED = {
    ("fusion.weights.audio=0.9", "fusion.rule=product", "voting=max", "arms=[federated]", "federation.timeout=5"): 0,
    ("video.mode=federated",): 1,
    ("strategy=median",): 1,
    ("strategy=fedprox",): 1,
    ("strategy=fedprox", "strategy.mu=1"): 1,
    ("federation.fraction=0.5",): 1,
    ("federation.upload=int8",): 1,
    ("personalisation.private=[head]",): 1,
    ("conditions.faulty_clients=1", "conditions.flip_labels=false", "conditions.update_scale=5"): 1,
    ("audio.lr=0.02",): AUDIO,
    ("video.batch_size=5",): VIDEO,
    ("federation.clients=1",): 3,
    ("federation.rounds=1",): AUDIO + VIDEO,
    ("federation.local_epochs=2",): AUDIO + VIDEO,
    ("stopping.rule=validation_loss",): AUDIO + VIDEO,
    ("seeds=[0,1]",): AUDIO + VIDEO,
    ("split.validation=0",): AUDIO + VIDEO,
    ("conditions.label_noise=0.5",): AUDIO + VIDEO,
    ("dataset.emotions=[anger,sadness]",): AUDIO + VIDEO,
}


def trained(study):
    return run_study(study).summary["trainings"]["trained"]


def test_a_setting_retrains_just_what_it_affects(tiny_study):
    assert trained(tiny_study(*WITH_VIDEO)) == AUDIO + VIDEO
    assert {changes: trained(tiny_study(*WITH_VIDEO, *changes)) for changes in RETRAINED} == RETRAINED


def test_data_counts_by_its_content(tiny_study, tmp_path):
    for number in range(24):
        write_sound(tmp_path / f"a/s{number % 2}/{'xy'[number // 12]}/{number}.wav", 0.5, 200 + 50 * number)

    def study(root):
        return tiny_study("dataset=folder", f"dataset.root={tmp_path / root}", "federation.clients=2")

    first = run_study(study("a"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert trained(study("b")) == 0

    tested = {Path(name).stem for name in first.predictions.utterance}
    files = sorted((tmp_path / "b").rglob("*.wav"), key=lambda path: path.stem in tested)
    write_sound(files[-1], 0.5, 5000)
    second = run_study(study("b"))
    assert second.summary["trainings"]["trained"] == 0
    assert not second.predictions.equals(first.predictions)
    write_sound(files[0], 0.5, 6000)
    assert trained(study("b")) == 3


def test_a_full_disk_at_any_write_loses_nothing(tiny_study, tmp_path, monkeypatch):
    """Each attempt may finish two more files than fail it, so the study ends only if it goes on where it stopped."""
    hard = (
        "strategy=fedadam",
        "personalisation.private=[head]",
        "stopping.rule=validation_loss",
        "federation.rounds=4",
    )
    settings = (*hard, "federation.clients=2", "stopping.patience=2", "audio.lr=0.2")
    expected = run_study(tiny_study(*settings, f"cache_dir={tmp_path}/other"))
    study, replace = tiny_study(*settings), Path.replace

    def filling_up(scratch, target):
        if "trainings" in target.parts and next(writes) >= 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", filling_up)
    for attempt in range(30):
        writes = count(attempt % 3)
        try:
            run = run_study(study)
            break
        except OSError:
            continue
    assert 5 < attempt < 29
    assert run.predictions.equals(expected.predictions)
    assert run.rounds.drop(columns="seconds").equals(expected.rounds.drop(columns="seconds"))


@pytest.mark.parametrize("name", ["model.safetensors", "scores-*", "history.jsonl", "*.index", "in-use.lock"])
def test_a_damaged_cache_gives_the_same_result(tiny_study, tmp_path, name):
    expected = run_study(tiny_study("arms=[federated,centralized]"))
    paths = list((tmp_path / "cache").rglob(name))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[:-3] + b"\xff" * 200)
    run = run_study(tiny_study("arms=[federated,centralized]"))
    assert run.predictions.equals(expected.predictions)
    assert run.rounds.drop(columns="seconds").equals(expected.rounds.drop(columns="seconds"))


def test_a_damaged_checkpoint_is_named_and_its_training_begins_again(tiny_study, tmp_path, capsys):
    expected = run_study(tiny_study("arms=[federated]"))
    (model,) = (tmp_path / "cache").rglob("model.safetensors")
    model.rename(model.with_stem("checkpoint")).write_bytes(b"junk")
    assert run_study(tiny_study("arms=[federated]")).predictions.equals(expected.predictions)
    assert "checkpoint.safetensors is damaged" in capsys.readouterr().err


def test_an_entry_that_another_study_has_removed_is_done_again(tmp_path):
    entry = tmp_path / "trainings" / ("0" * 32)
    with pytest.raises(housekeeping.DamagedEntry) as found, using_cache(tmp_path, 1):
        tensors.load_tensors(entry / "model.safetensors")
    assert found.value.entry == entry


def test_a_disk_that_spoils_every_file_ends_the_study(tiny_study, monkeypatch):
    monkeypatch.setattr(tensors, "save_file", lambda _tensors, path, _metadata: path.write_bytes(b"junk"))
    with pytest.raises(UserError, match="is damaged"):
        run_study(tiny_study("arms=[federated]"))


def test_the_limit_removes_what_the_last_study_did_not_use(tiny_study, tmp_path):
    run_study(tiny_study())
    time.sleep(1.1)
    run_study(tiny_study("audio.lr=0.02", "cache_limit_gb=1e-9"))
    assert trained(tiny_study("audio.lr=0.02")) == 0
    assert trained(tiny_study()) == AUDIO


def test_only_entries_that_were_used_are_measured_again(tiny_study, tmp_path, monkeypatch):
    run_study(tiny_study())
    measured = []
    monkeypatch.setattr(
        housekeeping, "_size", lambda entry, size=housekeeping._size: measured.append(entry) or size(entry)
    )
    run_study(tiny_study("arms=[federated]"))
    assert sorted(entry.parent.name for entry in measured) == ["features", "trainings"]


def test_clearing_spares_a_cache_in_use_and_files_of_the_user(tiny_study, tmp_path):
    cache = tmp_path / "cache"
    run_study(tiny_study())
    (cache / "features/mine").mkdir()
    with using_cache(cache, 50), pytest.raises(UserError, match="A study is using"):
        clear_cache(cache)
    assert all(cache_sizes(cache).values())
    clear_cache(cache)
    assert not any(cache_sizes(cache).values())
    assert (cache / "features/mine").exists()
    assert trained(tiny_study()) == AUDIO
