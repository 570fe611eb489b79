import tracemalloc

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import FileRecording, stretches
from tests.clips import number_of, numbered, tone, write_media, write_sound, write_video


@pytest.mark.parametrize(
    ("seconds", "edges"),
    [(0.2, [0, 0.2]), (2, [0, 2]), (2.4, [0, 2.4]), (6, [0, 2, 4, 6]), (6.5, [0, 2, 4, 6.5]), (7.2, [0, 2, 4, 6, 7.2])],
)
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_stretches_tile_the_sound(tmp_path, seconds, edges, rate):
    path = write_sound(tmp_path / "a.flac", seconds, 443, rate)
    starts, ends, parts = zip(*stretches(path, 2), strict=True)
    assert starts == pytest.approx(edges[:-1])
    assert ends == pytest.approx(edges[1:])
    assert [len(part.sound(rate)) for part in parts] == np.round(np.diff(edges) * rate).tolist()
    np.testing.assert_array_equal(np.concatenate([part.sound(rate) for part in parts]), FileRecording(path).sound(rate))


@pytest.mark.parametrize("hertz", [440, None])
@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".avi"])
def test_each_stretch_has_its_own_frames(tmp_path, suffix, hertz):
    walked = list(stretches(write_video(tmp_path / f"a{suffix}", 4.8, hertz), 1.6))
    for _ in range(2):
        seen = [[number_of(frame) for frame in part.frames(0.32)] for _, _, part in walked]
        assert seen == np.arange(0, 120, 8).reshape(3, 5).tolist()
    assert walked[-1][1] == pytest.approx(4.8, abs=0.07)


def test_a_stretch_says_what_it_lacks(tmp_path):
    samples = np.concatenate([tone(), 0 * tone(), tone()])
    pictures = [(time, numbered(1)) for time in (0, 0.04, 0.08, 2.5, 2.54)]
    _, middle, last = (part for *_, part in stretches(write_media(tmp_path / "a.mkv", samples, pictures=pictures), 1))
    with pytest.raises(NoSignal, match="silence"):
        middle.sound(16_000)
    with pytest.raises(NoSignal, match="no picture"):
        list(middle.frames(0.32))
    assert (len(last.sound(16_000)), len(list(last.frames(0.32)))) == (16_000, 1)


def test_memory_does_not_grow_with_the_recording(tmp_path):
    def peak(seconds):
        path = write_sound(tmp_path / "a.wav", seconds)
        tracemalloc.start()
        try:
            assert sum(len(part.sound(16_000)) for *_, part in stretches(path, 3)) == seconds * 16_000
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) < 1.5 * peak(30)


@pytest.mark.parametrize("seconds", [0, -1, 121, float("nan")])
def test_a_senseless_stretch_is_refused(tmp_path, seconds):
    with pytest.raises(UserError, match="A stretch must last"):
        next(stretches(write_sound(tmp_path / "a.wav"), seconds))
