import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.features import recognition
from fl_aver.features.media import FileRecording
from fl_aver.overrides import load_study
from fl_aver.study.preparation import prepare_corpus
from fl_aver.training.client_state import Workspace
from tests.clips import write_sound


def manifest_study(folder, rows, *overrides):
    (folder / "takes.csv").write_text("\n".join(["path,speaker,emotion,text", *rows]))
    corpus = ["dataset=manifest", f"dataset.root={folder}/takes.csv", f"cache_dir={folder}/cache"]
    return load_study([*corpus, "audio=none", "video=none", "text=cnn_lstm", *overrides])


def texts(study):
    return {u.emotion: u.text for u in prepare_corpus(study, Workspace(study.cache_dir, "cpu")).utterances}


def test_recordings_without_text_are_transcribed_once_and_as_in_prediction(shared_data, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    said, written = (shared_data / f"ravdess/Actor_01/01-01-0{emotion}-01-01-01-01.mp4" for emotion in (1, 3))
    rows = [f"{said},a,neutral,", f"{written},a,happiness,As written"]
    study = manifest_study(tmp_path, rows, "text.recogniser=openai/whisper-tiny")
    found = texts(study)
    assert "talking by the door" in found["neutral"].lower()
    assert found["happiness"] == "As written"

    front_end = study.text.front_end()
    heard, read = (next(front_end.cut(r)) for r in (FileRecording(said), FileRecording(transcript=found["neutral"])))
    np.testing.assert_array_equal(heard, read)
    with pytest.raises(UserError, match=r"text\.language"):
        texts(manifest_study(tmp_path, rows, "text.recogniser=openai/whisper-tiny", "text.language=klingon"))

    monkeypatch.setattr(recognition.Transcripts, "transcribe", None)
    assert texts(study) == found


def test_a_study_that_needs_recognition_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "find_spec", lambda name: None)
    write_sound(tmp_path / "one.wav", 1, 200)
    write_sound(tmp_path / "two.wav", 1, 300)
    rows = ["one.wav,a,anger,", "two.wav,a,fear,Help"]
    with pytest.raises(UserError, match=r"\[speech\].*text\.recogniser=null"):
        texts(manifest_study(tmp_path, rows))
    assert texts(manifest_study(tmp_path, rows, "text.recogniser=null")) == {"fear": "Help"}
