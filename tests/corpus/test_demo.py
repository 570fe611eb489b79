import subprocess
import sys
from collections import Counter

import pytest

from fl_aver.corpus.demo import WORDS, Demo
from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording


def small(root):
    return Demo(root=root, speaker_count=2, takes=1)


def contents(corpus):
    return {utterance.id: utterance.audio.read_bytes() for utterance in corpus.read()}


def test_the_demo_is_balanced_real_media_and_says_it_is_synthetic(tmp_path):
    corpus = small(tmp_path)
    utterances = list(corpus.read())
    assert corpus.synthetic
    assert "synthetic" in corpus.title.lower()
    assert Counter(each.emotion for each in utterances) == dict.fromkeys(WORDS.keys() - {"neutral"}, 2)
    assert len(set(contents(corpus).values())) == 12
    for recording in map(FileRecording.of, utterances):
        assert 1.0 <= len(recording.sound(22_050)) / 22_050 <= 1.6
        assert len(list(recording.frames(0.32))) in (4, 5)
        assert recording.text().endswith(".")


def test_a_take_is_the_same_wherever_it_is_written_and_however_large_the_corpus(tmp_path):
    assert contents(small(tmp_path / "a")).items() < contents(Demo(root=tmp_path, speaker_count=2, takes=2)).items()


def test_only_lost_and_damaged_clips_are_written_again(tmp_path):
    corpus = small(tmp_path)
    before = contents(corpus)
    lost, damaged, kept, *_ = (each.audio for each in corpus.read())
    written = kept.stat().st_mtime_ns
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[::-1])
    assert contents(corpus) == before
    assert kept.stat().st_mtime_ns == written
    (corpus.folder / ".checksums.json").write_text("[1")
    assert contents(corpus) == before


def test_two_processes_write_it_once(tmp_path):
    code = "import sys; from fl_aver.corpus.demo import Demo; list(Demo(root=sys.argv[1], takes=1).read())"
    racers = [subprocess.Popen([sys.executable, "-c", code, tmp_path], stderr=subprocess.PIPE) for _ in range(2)]
    assert sum(b"Writing" in racer.communicate()[1] for racer in racers) == 1
    assert [racer.returncode for racer in racers] == [0, 0]
    assert len(list(tmp_path.rglob("*.mp4"))) == 36


def test_a_root_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write the demo corpus"):
        list(small(tmp_path / "file").read())
