import math
import struct
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from fl_aver.features import decoding
from fl_aver.features.front_end import BrokenMedia, NoSignal
from fl_aver.features.media import BufferedRecording, FileRecording, duration, stretches
from tests.clips import CODECS, number_of, numbered, tone, write_media, write_picture, write_sound, write_video

VIDEO_SUFFIXES = [suffix for suffix, (_, picture_codec) in CODECS.items() if picture_codec]
SILENCE = 0 * tone()


def sound(path, rate=16_000):
    return FileRecording(path).sound(rate)


def frames(path, every=0.32, size=None):
    return list(FileRecording(video=(path,)).frames(every, size))


def numbers(path, every=0.32):
    return [number_of(frame) for frame in frames(path, every)]


def assert_is_the_tone(samples, seconds=1.0):
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[50:-50], tone(seconds)[50:-50], atol=0.01)


@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 44_100, 96_000])
@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_f64le"])
def test_every_rate_and_depth_gives_the_same_sound(tmp_path, rate, codec):
    assert_is_the_tone(sound(write_media(tmp_path / "a.wav", tone(rate=rate), rate, sound_codec=codec)))


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
@pytest.mark.parametrize(
    "gains",
    [(1, 1), (1, 0), (0, 1), (1, -1), (1, 0.003), (0, 0, 1, 0, 0, 0), (0, 0, 0, 0, 0, 0, 1, -1)],
    ids=str,
)
def test_every_channel_layout_gives_the_same_sound(tmp_path, gains, suffix):
    assert_is_the_tone(sound(write_media(tmp_path / f"a{suffix}", np.outer(gains, tone()))))


def test_channels_that_differ_are_averaged(tmp_path):
    channels = np.stack([tone(hertz=300), tone(hertz=700)])
    np.testing.assert_allclose(sound(write_media(tmp_path / "a.wav", channels)), channels.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("seconds", [0.2, 2])
def test_every_format_keeps_pitch_and_length(tmp_path, suffix, seconds):
    path = write_sound(tmp_path / f"Ä b%d{suffix.upper()}", seconds)
    samples = sound(path)
    assert seconds <= len(samples) / 16_000 < seconds + 0.13
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == pytest.approx(440, abs=2)
    assert duration(path) == pytest.approx(seconds, abs=0.15)


def test_a_sound_shorter_than_the_resampling_filter_is_kept():
    assert len(BufferedRecording(tone(rate=48_000)[:12], 48_000).sound(16_000)) == 4


def test_mp3_files_may_be_joined_and_end_in_tags(tmp_path):
    first, second = (write_sound(tmp_path / f"{rate}.mp3", rate=rate).read_bytes() for rate in (44_100, 32_000))
    (tmp_path / "a.mp3").write_bytes(first + second + b"TAG" + bytes(125))
    assert len(sound(tmp_path / "a.mp3")) / 16_000 == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_read_whole(tmp_path, size):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((tone() * 32767).astype("<i2").tobytes())
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = size.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(data)
    assert_is_the_tone(sound(tmp_path / "a.wav"))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_samples_that_are_not_finite_are_refused(tmp_path, value):
    samples = tone()
    samples[99] = value
    for recording in (
        FileRecording(write_media(tmp_path / "a.wav", samples, sound_codec="pcm_f32le")),
        BufferedRecording(samples),
    ):
        with pytest.raises(BrokenMedia, match="not finite"):
            recording.sound(16_000)


@pytest.mark.parametrize("samples", [SILENCE, SILENCE + 0.1, np.sign(tone()) / 32768], ids=["zero", "offset", "dither"])
def test_silence_is_no_signal(tmp_path, samples):
    with pytest.raises(NoSignal, match="silence"):
        sound(write_media(tmp_path / "a.wav", samples))


def test_a_very_quiet_take_is_a_signal(tmp_path):
    assert sound(write_media(tmp_path / "a.wav", tone(level=3e-4))).any()


def test_what_is_absent_is_no_signal(tmp_path):
    lacking = FileRecording(write_video(tmp_path / "a.mp4", hertz=None), (write_sound(tmp_path / "a.wav"),), " \n")
    for recording in (lacking, FileRecording(), BufferedRecording(), BufferedRecording(np.zeros(0))):
        with pytest.raises(NoSignal, match="no sound"):
            recording.sound(16_000)
        with pytest.raises(NoSignal, match="no picture"):
            list(recording.frames(0.32))
        with pytest.raises(NoSignal, match="no text"):
            recording.text()


def test_cover_art_is_not_video(tmp_path):
    picture = b"\0image/png\0\3\0" + write_picture(tmp_path / "a.png").read_bytes()
    tag = b"APIC" + len(picture).to_bytes(4, "big") + bytes(2) + picture
    size = bytes(len(tag) >> shift & 127 for shift in (21, 14, 7, 0))
    path = write_media(tmp_path / "a.mp3", tone(), options={"id3v2_version": "0"})
    without_cover = sound(path)
    path.write_bytes(b"ID3\3\0\0" + size + tag + path.read_bytes())
    with av.open(path) as container:
        assert container.streams.video
    np.testing.assert_array_equal(sound(path), without_cover)
    with pytest.raises(NoSignal):
        frames(path)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mov", ".mkv", ".avi"])
def test_tags_need_not_be_utf8(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with av.open(path, "w") as output:
        track = output.add_stream("flac" if suffix == ".flac" else "pcm_s16le", 16_000, layout="mono")
        output.metadata["title"] = track.metadata["title"] = "Gr??e"
        frame = av.AudioFrame.from_ndarray(tone()[None], format="flt", layout="mono")
        frame.sample_rate = 16_000
        output.mux([*track.encode(frame), *track.encode(None)])
    assert b"Gr??e" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Gr??e", "Grüße".encode("latin-1")))
    assert_is_the_tone(sound(path))


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_every_eighth_frame_is_taken_at_25_a_second(tmp_path, suffix):
    assert numbers(write_video(tmp_path / f"a{suffix}", 10, hertz=None)) == list(range(0, 250, 8))


def test_an_avi_with_reordered_frames_is_sampled_in_order(tmp_path):
    assert numbers(write_video(tmp_path / "a.avi", 2, picture_codec="libx264")) == list(range(0, 50, 8))


def test_a_low_frame_rate_repeats_no_frame(tmp_path):
    assert numbers(write_video(tmp_path / "a.mp4", 3, fps=2)) == list(range(6))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
def test_a_variable_frame_rate_is_sampled_by_time(tmp_path, suffix, seed):
    ticks = np.cumsum([0, *np.random.default_rng(seed).choice([1, 2, 3, 5, 70], 59)])
    pictures = [(0.5 + tick / 100, numbered(index)) for index, tick in enumerate(ticks.tolist())]
    expected = sorted(set(np.searchsorted(ticks, range(0, ticks[-1] + 1, 32)).tolist()))
    assert numbers(write_media(tmp_path / f"a{suffix}", pictures=pictures)) == expected
    assert [number_of(frame) for frame in BufferedRecording(pictures=pictures).frames(0.32)] == expected


def test_a_browser_webm_without_a_duration_is_read_whole(tmp_path):
    path = write_video(tmp_path / "a.webm", 2, options={"live": "1"})
    with av.open(path) as container:
        assert container.duration is None
    assert numbers(path) == list(range(0, 50, 8))
    assert len(sound(path)) / 16_000 == pytest.approx(2, abs=0.03)
    assert duration(path) == pytest.approx(2, abs=0.03)


def test_a_file_without_a_duration_lasts_as_long_as_its_longest_track(tmp_path):
    pictures = [(second, numbered(second)) for second in range(9)]
    assert duration(write_media(tmp_path / "a.webm", tone(), pictures=pictures, options={"live": "1"})) >= 8


def test_stretches_of_sound_alone_have_the_same_sound_and_no_pictures(tmp_path):
    path = write_video(tmp_path / "a.mkv", seconds=3)
    for (*_, whole), (*_, heard) in zip(stretches(path, 1), stretches(path, 1, sound_only=True), strict=True):
        np.testing.assert_array_equal(heard.samples, whole.samples)
        assert whole.pictures
        assert not heard.pictures


@pytest.mark.parametrize(("sound", "starts"), [(None, [0]), (tone(), [0, 1])], ids=["none", "short"])
def test_stretches_of_sound_alone_last_as_long_as_the_file(tmp_path, sound, starts):
    path = write_media(tmp_path / "a.mkv", sound, pictures=[(second, numbered(second)) for second in range(9)])
    parts = list(stretches(path, 1, sound_only=True))
    assert [start for start, *_ in parts] == pytest.approx(starts, abs=0.05)
    assert parts[-1][1] == pytest.approx(duration(path))
    with pytest.raises(NoSignal):
        parts[-1][2].sound(16_000)


def test_many_channels_are_never_in_memory_whole(tmp_path, monkeypatch):
    channels = np.tile(tone(10), (8, 1))
    recording = FileRecording(write_media(tmp_path / "a.wav", channels))
    monkeypatch.setattr(decoding, "BLOCK_SAMPLES", 50_000)
    tracemalloc.start()
    try:
        sound, (_, peak) = recording.sound(16_000), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(sound, tone(10), atol=1e-4)
    assert peak < channels.nbytes / 2


def write_h264(path, pictures, x264="", pixel_shape=None):
    with av.open(path, "w") as output:
        track = output.add_stream("libx264", 25, options={"preset": "fast", "x264-params": x264})
        track.cctx.height, track.cctx.width = pictures[0].shape[:2]
        if pixel_shape:
            track.cctx.sample_aspect_ratio = pixel_shape
        for picture in pictures:
            output.mux(track.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))))
        output.mux(track.encode(None))
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
@pytest.mark.parametrize(
    "x264",
    ["bframes=0", "bframes=5:b-adapt=0", "open-gop=1:b-adapt=0", "intra-refresh=1", "tff=1", "keyint=1", "slices=3"],
)
def test_skipping_frames_changes_no_pixel_of_the_chosen_ones(tmp_path, suffix, x264):
    texture = np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    pictures = [np.roll(texture, step, axis=1) for step in range(70)]
    path = write_h264(tmp_path / f"a{suffix}", pictures, f"keyint=13:scenecut=0:{x264}")
    with av.open(path) as container:
        every_frame = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    for threads in (1, 3):
        np.testing.assert_array_equal(
            list(FileRecording(video=(path,), threads=threads).frames(0.32)), every_frame[::8]
        )


def marked():
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:16, :16], picture[:16, 48:] = (255, 0, 0), (0, 255, 0)
    return picture


def assert_alike(picture, expected):
    assert picture.shape == expected.shape
    assert np.abs(picture.astype(int) - expected).mean() < 5


@pytest.mark.parametrize("turns", range(4))
def test_phone_video_is_turned_upright(tmp_path, turns):
    path = write_media(tmp_path / "a.mov", pictures=[(0, np.rot90(marked(), turns))])
    cosine, sine = (round(65536 * part(turns * math.pi / 2)) for part in (math.cos, math.sin))
    data = bytearray(path.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = np.array([cosine, sine, 0, -sine, cosine], ">i4").tobytes()
    path.write_bytes(data)
    assert_alike(frames(path)[0], marked())
    assert_alike(frames(path, size=(32, 24))[0], marked()[::2, ::2])


@pytest.mark.parametrize("suffix", [".mp4", ".mts"])
def test_pixels_that_are_not_square_are_shown_as_a_player_shows_them(tmp_path, suffix):
    squeezed = marked()[:, np.arange(48) * 4 // 3]
    path = write_h264(tmp_path / f"a{suffix}", [squeezed] * 5, pixel_shape=Fraction(4, 3))
    assert_alike(frames(path)[0], marked())
    assert_alike(next(next(stretches(path, 1))[2].frames(1)), marked())
    assert_alike(frames(path, size=(32, 24))[0], marked()[::2, ::2])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(marked()).save(tmp_path / "a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "a.jpg") as image:
        assert_alike(frames(tmp_path / "a.jpg")[0], np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "1"])
def test_every_colour_mode_gives_rgb(tmp_path, mode):
    Image.fromarray(numbered(77, (65, 47))).convert(mode).save(tmp_path / "a.png")
    assert_alike(frames(tmp_path / "a.png")[0], numbered(77, (65, 47)))


def test_a_colour_space_that_cannot_be_converted_is_explained():
    frame = av.VideoFrame(64, 48, "yuv420p")
    frame.colorspace = 8  # YCgCo
    with pytest.raises(BrokenMedia, match="colours"):
        list(BufferedRecording(pictures=[(0, frame)]).frames(0.32))


def test_each_still_picture_is_one_frame(tmp_path):
    suffixes = ["png", "jpg", "bmp", "webp", "tif"]
    paths = tuple(write_picture(tmp_path / f"a.{suffix}", n, (64 + 8 * n, 48)) for n, suffix in enumerate(suffixes))
    pictures = list(FileRecording(video=paths).frames(0.32, (80, 40)))
    assert [number_of(picture) for picture in pictures] == [0, 1, 2, 3, 4]
    assert {picture.shape for picture in pictures} == {(40, 80, 3)}
    assert duration(paths[0]) == 0


def test_memory_and_file_give_the_same_sound(tmp_path):
    samples = np.outer([1, -1], tone(rate=44_100))
    path = write_media(tmp_path / "a.wav", samples, 44_100, sound_codec="pcm_f32le")
    np.testing.assert_array_equal(BufferedRecording(samples, 44_100).sound(16_000), sound(path))


def test_threads_share_a_recording(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    recording = FileRecording(path, (path,))

    def read(_):
        return recording.sound(22_050).tobytes(), np.stack(list(recording.frames(0.32))).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, range(12))) == {read(0)}


def test_released_files_decode(shared_data):
    released = shared_data / "as-released"
    flash = released / "cremad/VideoFlash/1001_DFA_ANG_XX.flv"
    assert (len(sound(flash)), len(frames(flash))) == (36_363, 7)
    with pytest.raises(NoSignal, match="silence"):
        sound(released / "ravdess/Actor_05/02-01-03-01-01-02-05.mp4")
    assert frames(released / "ravdess/Actor_05/01-01-03-01-01-02-05.mp4", 10)[0].shape == (720, 1280, 3)


def test_a_wav_whose_header_understates_its_length_is_read_whole(tmp_path):
    data = bytearray(write_sound(tmp_path / "a.wav").read_bytes())
    at = data.index(b"data")
    data[4:8], data[at + 4 : at + 8] = (at + 10_000).to_bytes(4, "little"), (10_000).to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(data)
    assert_is_the_tone(sound(tmp_path / "a.wav"))


@pytest.mark.parametrize("trailer", [b"LIST\xf4\x01\0\0" + b"x" * 500, b"ID3" + b"x" * 500, bytes(500)], ids=range(3))
def test_what_follows_a_wavs_samples_is_not_taken_for_more(tmp_path, trailer):
    path = write_sound(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + trailer)
    assert len(sound(path)) == 16_000


def test_a_telephone_wav_with_an_odd_number_of_blocks_is_read(tmp_path):
    blocks = np.random.default_rng(0).bytes(25 * 65) + b"\0"
    form = struct.pack("<HHIIHHHH", 0x31, 1, 8000, 1625, 65, 0, 2, 320)
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"data" + struct.pack("<I", len(blocks)) + blocks
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert len(sound(tmp_path / "a.wav")) == 16_000


@pytest.mark.parametrize(
    ("first", "second"),
    [(tone(hertz=50, level=0), tone()), (tone(hertz=50, level=0.002), tone()), (tone(), tone(hertz=50, level=0.9))],
    ids=["silent", "hum", "both in use"],
)
def test_an_unused_sound_track_is_passed_over(tmp_path, first, second):
    with av.open(tmp_path / "a.mkv", "w") as output:
        tracks = [output.add_stream("flac", 16_000, layout="mono") for _ in range(2)]
        for track, samples in zip(tracks, (first, second), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 16_000, 0
            output.mux([*track.encode(frame), *track.encode(None)])
    assert_is_the_tone(sound(tmp_path / "a.mkv"))
