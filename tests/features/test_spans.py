import tracemalloc

import av
import numpy as np
import pytest

from fl_aver.corpus.utterance import Span, Utterance
from fl_aver.features.front_end import BrokenMedia, NoSignal
from fl_aver.features.media import FileRecording, recordings_of
from tests.clips import number_of, write_media, write_sound, write_video

# Out of order, overlapping, one inside another, and up to the very end.
SPANS = [Span(6.5, 8.0), Span(0.0, 1.0), Span(1.0, 4.25), Span(1.53, 2.0), Span(3.9, 5.0)]


def walked(path, spans, **options):
    takes = [Utterance(id="", speaker="", emotion="", audio=path, video=(path,), span=span) for span in spans]
    return ((take.span, recording) for take, recording in recordings_of(takes, **options))


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".m4a", ".ogg"])
def test_a_span_is_exactly_its_part_of_the_sound(tmp_path, suffix):
    path = write_media(tmp_path / f"a{suffix}", np.random.default_rng(0).normal(0, 0.1, 8 * 48_000), 48_000)
    whole, cut = FileRecording(path).sound(48_000), dict(walked(path, SPANS))
    for span in SPANS:
        expected = whole[round(span.start * 48_000) : round(span.end * 48_000)]
        np.testing.assert_array_equal(cut[span].sound(48_000), expected)
        np.testing.assert_array_equal(FileRecording(path, span=span).sound(48_000), expected)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(("every", "step"), [(0.32, 8), (0.64, 16), (0.08, 2)])
def test_a_span_has_the_frames_of_a_clip_cut_to_it(tmp_path, suffix, every, step):
    path = write_video(tmp_path / f"a{suffix}", 8, hertz=None)
    for span, recording in walked(path, SPANS):
        first, last = (int(np.ceil(25 * edge)) for edge in span)
        assert [number_of(frame) for frame in recording.frames(every)] == list(range(first, last, step))
        with pytest.raises(NoSignal, match="no sound"):
            recording.sound(16_000)


def test_each_track_is_read_once_for_all_spans(tmp_path, monkeypatch):
    path, opens, real = write_video(tmp_path / "a.mp4", 9), [], av.open
    monkeypatch.setattr(av, "open", lambda *args, **options: opens.append(args) or real(*args, **options))
    for _, recording in walked(path, SPANS):
        assert len(recording.sound(16_000)) and list(recording.frames(0.32))
    # The third is for the length in its header.
    assert len(opens) <= 3


def test_a_bad_span_spoils_no_other(tmp_path):
    cut = dict(
        walked(write_sound(tmp_path / "a.wav", 3), [Span(0, 500), Span(1, 2), Span(2, 3.5), Span(2.5, 9), Span(4, 5)])
    )
    assert [len(cut[span].sound(16_000)) for span in ((1, 2), (2, 3.5))] == [16_000, 16_000]
    for span, reason in {(0, 500): "2 minutes", (2.5, 9): "ends at 3.0 s", (4, 5): "ends at 3.0 s"}.items():
        with pytest.raises(BrokenMedia, match=reason):
            cut[span].sound(16_000)


def test_every_span_of_a_broken_file_says_why(tmp_path):
    (tmp_path / "a.wav").write_text("no sound at all")
    for _, recording in walked(tmp_path / "a.wav", SPANS):
        with pytest.raises(BrokenMedia, match="damaged"):
            recording.sound(16_000)


def test_memory_does_not_grow_with_the_recording(tmp_path):
    def peak(seconds):
        path = write_sound(tmp_path / "a.wav", seconds)
        tracemalloc.start()
        try:
            cut = walked(path, [Span(start, start + 3) for start in range(0, seconds, 5)])
            assert sum(len(recording.sound(16_000)) for _, recording in cut) == seconds * 9600
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) < 1.5 * peak(30)
