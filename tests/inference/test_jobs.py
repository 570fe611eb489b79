import numpy as np
import pytest

from fl_aver.features import media
from fl_aver.features.media import FileRecording, stretches
from fl_aver.features.turns import turn_takes
from fl_aver.inference.answers import predict_files
from fl_aver.inference.predictor import load_model
from tests.clips import write_media


@pytest.fixture(scope="module")
def talk(clips, tmp_path_factory):
    """Sixteen seconds of changing pictures and speech, which is long enough for a timeline."""
    take = FileRecording(clip := clips["01/anger/take1"], (clip,))
    pictures = list(take.frames(0.04, (64, 64)))
    timed = [(index / 25, np.roll(pictures[index % len(pictures)], index // 10, axis=1)) for index in range(400)]
    sound = np.resize(np.pad(take.sound(16_000), (0, 32_000)), 16 * 16_000)
    return write_media(tmp_path_factory.mktemp("talk") / "talk.mp4", sound, pictures=timed)


@pytest.mark.parametrize("cut", [None, lambda path, modalities: turn_takes(path, modalities, voices_only=False)])
def test_jobs_change_neither_the_answers_nor_their_order(run, clips, talk, tmp_path, cut):
    first, second, third, *_ = clips.values()
    (table := tmp_path / "list.csv").write_text(f"path,start,end\n{talk},3,5\n{second},,\n{talk},0,2\n")
    files = [first, tmp_path / "missing.mp4", second, talk, third, table]
    model = load_model(run.folder)
    alone = list(predict_files(model, files, cut=cut))
    assert [answer.path for answer in alone] == [*files[:-1], talk, second, talk]
    assert [bool(answer.error) for answer in alone] == [False, True, *[False] * 6]
    assert list(predict_files(model, files, cut=cut, jobs=3)) == alone


@pytest.mark.parametrize(("stretch_bytes", "decodings"), [(media.STRETCH_BYTES, 1), (30_000, 2)])
def test_a_file_and_its_timeline_share_one_decoding_if_that_keeps_the_right_frames(
    run, talk, monkeypatch, stretch_bytes, decodings
):
    model, walks, chosen_frames = load_model(run.folder, checked=False), [], media.chosen_frames
    monkeypatch.setattr(media, "STRETCH_BYTES", stretch_bytes)
    whole = model.predict(FileRecording(talk, (talk,)))
    steps = [model.predict(part) for *_, part in stretches(talk, 3)]
    monkeypatch.setattr(media, "chosen_frames", lambda *given: walks.append(given) or chosen_frames(*given))
    (answer,) = predict_files(model, talk, jobs=2)
    assert (answer.prediction, [moment.prediction for moment in answer.timeline]) == (whole, steps)
    assert len(walks) == decodings
