import os
from dataclasses import replace

import numpy as np
import pytest

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.load import load_corpus
from fl_aver.features import shards
from fl_aver.features.cache import FeatureCache
from fl_aver.features.media import FileRecording
from fl_aver.features.spectrogram import Spectrograms
from tests.clips import write_sound


@pytest.fixture
def utterances(tmp_path):
    for number in range(5):
        write_sound(tmp_path / f"corpus/ann/joy/{number}.wav", seconds=1 + number / 2, hertz=200 + 90 * number)
    return load_corpus(Folder(root=tmp_path / "corpus"), tmp_path).utterances


def filled(tmp_path, utterances):
    cache = FeatureCache(Spectrograms(), tmp_path)
    assert cache.fill(utterances) == {}
    return cache


def assert_right(cache, utterances):
    for utterance in utterances:
        assert np.array_equal(cache.windows(utterance), next(Spectrograms().cut(FileRecording.of(utterance))))


def test_windows_span_shards(tmp_path, utterances, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TAKES", 2)
    cache = filled(tmp_path, utterances)
    assert len(list(cache.folder.glob("*.rows"))) == 3
    assert_right(cache, utterances)


def test_content_is_the_key_and_not_the_path(tmp_path, utterances):
    filled(tmp_path, utterances)
    moved = [replace(u, audio=tmp_path / "gone.wav") for u in utterances]
    assert len(filled(tmp_path, moved).windows(moved[2])) == 3

    write_sound(utterances[0].audio, seconds=3)
    changed = load_corpus(Folder(root=tmp_path / "corpus"), tmp_path).utterances
    assert_right(filled(tmp_path, changed), changed)


@pytest.mark.parametrize("suffix", ["rows", "index"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"1" + data[-8:], lambda _: b""])
def test_a_damaged_shard_is_extracted_again(tmp_path, utterances, suffix, damage):
    (path,) = filled(tmp_path, utterances).folder.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    os.utime(path, (1, 1))
    assert_right(filled(tmp_path, utterances), utterances)
