"""Whole studies on corpora that are not folders of labelled clips."""

import numpy as np
import pytest

from fl_aver.corpus.demo import Demo
from fl_aver.corpus.load import load_corpus
from fl_aver.features.media import FileRecording
from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from tests.clips import write_media
from tests.conftest import TINY

RATE = 16_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each speaker's takes as files, and joined into one recording."""
    folder = tmp_path_factory.mktemp("annotations")
    corpus = Demo(root=folder, speaker_count=3, takes=3, emotions=("anger", "sadness"))
    files, spans, joined = [], [], {}
    for take in load_corpus(corpus, folder).utterances:
        sound, before = FileRecording.of(take).sound(RATE), joined.get(take.speaker, np.zeros(10 * RATE, np.float32))
        joined[take.speaker] = np.concatenate([before, sound])
        labels = f'{take.speaker},{take.emotion},"{take.text}"'
        files.append(f"{write_media(folder / f'{take.id}.wav', sound)},{labels},,")
        spans.append(f"{take.speaker}.wav,{labels},{len(before) / RATE},{len(joined[take.speaker]) / RATE}")
    for speaker, sound in joined.items():
        write_media(folder / f"{speaker}.wav", sound)
    header = "path,speaker,emotion,text,start,end"
    (folder / "files.csv").write_text("\n".join([header, *files]))
    votes = [f"{row},{who}" for row in spans for who in "AB"] + [f"{row.replace('anger', 'sad')},C" for row in spans]
    (folder / "spans.csv").write_text("\n".join([f"{header},annotator", *votes]))
    return folder


def run(folder, table, *overrides):
    tiny = [override for override in TINY if not override.startswith("dataset")]
    places = f"dataset.root={folder / table}.csv", f"cache_dir={folder}/cache", f"output_dir={folder / table}"
    return run_study(load_study([*tiny, "dataset=manifest", "arms=[centralized]", *places, *overrides]))


def test_spans_with_votes_give_the_predictions_of_the_cut_clips(folder):
    cut, spans = run(folder, "files"), run(folder, "spans")
    np.testing.assert_array_equal(*(each.predictions.select_dtypes("floating") for each in (cut, spans)))
    assert (cut.protocol["agreement"], spans.protocol["agreement"]["pairs"]) == (None, pytest.approx(2 / 3))
    assert any("any two agree on 66.7%" in caveat for caveat in spans.protocol["caveats"])


def test_a_line_whose_clip_is_broken_keeps_its_text(folder):
    (folder / "broken.wav").write_text("no sound")
    (folder / "lines.csv").write_text((folder / "files.csv").read_text() + "\nbroken.wav,01,anger,Never,,")
    assert run(folder, "lines", "text=cnn_lstm").protocol["utterances"] == 19
