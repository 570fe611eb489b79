import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.branches.cnn_lstm import CnnLstm
from fl_aver.branches.fer_lstm import FerLstm
from fl_aver.branches.minilm import MiniLm
from fl_aver.errors import UserError
from fl_aver.features import recognition
from fl_aver.features.face_sequences import distinct_sequences, perceptual_hash
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording, FileRecording
from fl_aver.features.mel_segments import MelSegments


def windows(front_end, **recording):
    return front_end.windows(front_end.cut(BufferedRecording(**recording)), None)


def hum(seconds):
    return 0.3 * np.sin(np.arange(round(seconds * 16_000)) * 0.1)


def picture(seed):
    return np.random.default_rng(seed).integers(200, size=(8, 8), dtype=np.uint8).repeat(6, 0).repeat(6, 1)


@pytest.mark.parametrize(("seconds", "count"), [(0.2, 1), (1.0, 1), (1.5, 2), (3.0, 5)])
def test_speech_of_any_length_gives_square_segments(seconds, count):
    assert windows(MelSegments(), samples=hum(seconds)).shape == (count, 64, 64)


def test_a_perceptual_hash_ignores_brightness_but_not_content():
    first = perceptual_hash(picture(0))
    assert (first != perceptual_hash(picture(0) + 40)).sum() <= 1
    assert (first != perceptual_hash(picture(1))).sum() > 15


def test_the_first_sequence_holds_the_faces_that_differ():
    pictures = [(0.32 * time, np.dstack([picture(seed)] * 3)) for time, seed in enumerate([0, 0, 0, 1, 1, 1, 1, 2])]
    found = windows(FerLstm(cropped=True).front_end(), pictures=pictures)
    assert found.shape == (2, 3, 48, 48)
    np.testing.assert_array_equal(found[0], [picture(0), picture(1), picture(2)])


@given(st.integers(1, 20), st.integers(2, 6))
def test_sequences_are_in_time_order_and_share_no_frame(frames, length):
    sequences = list(distinct_sequences(np.random.default_rng(frames).random((frames, 64)) < 0.5, length))
    assert len(sequences) == max(frames // length, 1)
    assert all(len(sequence) == length and sequence == sorted(sequence) for sequence in sequences)
    assert len(set().union(*sequences)) == min(frames, len(sequences) * length)


def test_a_real_clip_gives_face_sequences(shared_data):
    clip = next((shared_data / "ravdess" / "Actor_01").glob("*.mp4"))
    (found,) = FerLstm(size=96, length=5, sequences=1).front_end().cut(FileRecording(video=(clip,)))
    assert found.shape == (1, 5, 96, 96)


def test_words_have_the_same_rows_however_they_were_typed_and_whatever_else_was_read():
    front_end = CnnLstm().front_end()
    rows = windows(front_end, transcript="I can't wait!")
    np.testing.assert_array_equal(rows, windows(front_end, transcript="i  CAN\u2019T\nwait !"))
    assert (rows[0, :, 0] > 0).sum() == 4
    np.testing.assert_array_equal(rows[0, 2], windows(front_end, transcript="wait")[0, 0])


def test_no_word_of_a_long_text_is_lost():
    rows = windows(CnnLstm().front_end(), transcript="word " * 70)
    assert (len(rows), (rows[..., 0] > 0).sum()) == (3, 70)
    batches = list(MiniLm().front_end().cut(BufferedRecording(transcript="word " * 600)))
    assert sum(batch.shape[1] - 2 for batch in batches) == 600
    assert max(batch.shape[1] for batch in batches) <= 128


def test_minilm_agrees_with_the_reference_implementation():
    import torch

    from fl_aver.features.pretrained import pretrained_file

    transformers = pytest.importorskip("transformers")
    front_end = MiniLm().front_end()
    ids = torch.tensor(next(front_end.cut(BufferedRecording(transcript="What a lovely surprise, thank you!"))))
    pretrained_file(front_end.weights)
    reference = transformers.BertModel.from_pretrained(pretrained_file(front_end.weights, "config.json").parent)
    with torch.no_grad():
        layers = torch.cat(reference.eval()(ids, output_hidden_states=True).hidden_states[::2], dim=2)
        found = front_end.encoder().eval()(ids)
    torch.testing.assert_close(found, torch.cat([layers.mean(1), layers.amax(1)], dim=1), atol=1e-4, rtol=1e-4)


def test_a_file_that_is_no_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(UserError, match=r"tokenizer\.json is not a tokenizer\. Set text\.tokenizer"):
        windows(MiniLm(tokenizer=str(tmp_path)).front_end(), transcript="Hello")


@pytest.mark.parametrize(("recogniser", "samples"), [(None, hum(1)), ("./never-opened", np.zeros(16_000))])
def test_nothing_is_recognised_when_it_is_turned_off_or_in_silence(recogniser, samples):
    with pytest.raises(NoSignal):
        windows(CnnLstm(recogniser=recogniser).front_end(), samples=samples)


def test_a_model_goes_on_without_words_where_recognition_is_not_installed(monkeypatch):
    monkeypatch.setattr(recognition, "find_spec", lambda name: None)
    with pytest.raises(NoSignal, match=r"\[speech\]"):
        windows(CnnLstm().front_end(), samples=hum(1))
