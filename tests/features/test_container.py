import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fl_aver.features.container import TooLong
from fl_aver.features.front_end import BrokenMedia, NoSignal
from fl_aver.features.media import FileRecording, duration, stretches
from tests.clips import CODECS, number_of, numbered, tone, write_media, write_picture, write_sound, write_video
from tests.local_server import serving

READERS = {
    "sound": lambda path: FileRecording(path).sound(16_000),
    "frames": lambda path: list(FileRecording(video=(path,)).frames(0.32)),
    "stretches": lambda path: list(stretches(path, 1)),
}


def assert_refused(path, reason=None, readers=READERS):
    for name in readers:
        with pytest.raises(BrokenMedia, match=reason):
            READERS[name](path)


def noisy_clip(path, **overrides):
    random = np.random.default_rng(0)
    pictures = [(n / 10, random.integers(0, 255, (32, 32, 3), np.uint8)) for n in range(30)]
    has_picture = CODECS[path.suffix][1]
    return write_media(path, random.normal(0, 0.1, 48_000), pictures=pictures if has_picture else (), **overrides)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_cut_file_is_never_a_shorter_take(tmp_path, suffix):
    index_first = {"movflags": "faststart"} if suffix in (".mp4", ".m4a") else {}
    path = noisy_clip(tmp_path / f"a{suffix}", options=index_first)
    data = path.read_bytes()
    assert len(READERS["sound"](path)) >= 48_000
    for share in (0.001, 0.1, 0.3, 0.5, 0.7, 0.9):
        path.write_bytes(data[: int(share * len(data))])
        assert_refused(path, readers=READERS if CODECS[suffix][1] else ["sound", "stretches"])


def test_a_cut_browser_webm_is_refused(tmp_path):
    path = noisy_clip(tmp_path / "a.webm", options={"live": "1"})
    path.write_bytes(path.read_bytes()[:-5000])
    assert_refused(path, "cut short")


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp"])
def test_a_cut_picture_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_refused(path, readers=["frames"])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize(("heard", "seen"), [(1, 3), (3, 1)])
def test_tracks_of_different_lengths_are_not_a_cut(tmp_path, suffix, heard, seen):
    path = write_media(tmp_path / f"a{suffix}", tone(heard), pictures=[(n / 25, numbered(n)) for n in range(25 * seen)])
    assert len(READERS["sound"](path)) // 16_000 == heard
    assert [number_of(frame) for frame in READERS["frames"](path)] == list(range(0, 25 * seen, 8))


@pytest.mark.parametrize("suffix", CODECS)
def test_damage_anywhere_gives_a_result_or_a_reason(tmp_path, suffix):
    path = noisy_clip(tmp_path / f"a{suffix}")
    data, random = np.fromfile(path, np.uint8), np.random.default_rng(1)
    for trial in range(12):
        damaged = data.copy()
        low, high = [(0, 400), (0, len(data)), (-1500, 0)][trial % 3]
        damaged[random.integers(low, high, 4)] = random.integers(0, 256, 4)
        damaged.tofile(path)
        for name in ("sound", "frames"):
            with suppress(BrokenMedia, NoSignal):
                assert np.isfinite(READERS[name](path)[0]).all()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<html>Not found</html>" * 50, "not a sound, video or picture"),
    ],
    ids=["empty", "pointer", "page"],
)
def test_a_file_that_is_not_media_says_what_it_is(tmp_path, content, reason):
    (tmp_path / "a.mp3").write_bytes(content)
    assert_refused(tmp_path / "a.mp3", reason)


def test_paths_that_are_not_files_are_refused(tmp_path):
    assert_refused(tmp_path / "absent.wav", "No such file")
    assert_refused(tmp_path, "not a regular file")
    os.mkfifo(tmp_path / "pipe.wav")
    assert_refused(tmp_path / "pipe.wav", "not a regular file")


@pytest.mark.parametrize(("suffix", "options"), [(".wav", {}), (".flac", {}), (".mkv", {"live": "1"})])
def test_a_long_take_is_refused_but_can_be_walked(tmp_path, suffix, options):
    path = write_media(tmp_path / f"a{suffix}", tone(125, rate=8000), 8000, options=options)
    with pytest.raises(TooLong, match="2 minutes"):
        READERS["sound"](path)
    assert duration(path) == pytest.approx(125, abs=0.1)
    assert len(list(stretches(path, 25))) == 5


def test_a_recording_past_twelve_hours_is_refused(tmp_path):
    path = write_media(tmp_path / "a.mkv", pictures=[(hour * 3600, numbered(0)) for hour in (0, 1e-5, 2e-5, 13)])
    assert_refused(path, "12 hours", ["stretches"])


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    data = bytearray(write_picture(tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 10_000, 10_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert_refused(tmp_path / "a.png", "50 megapixels", ["frames"])


def test_rates_and_channels_past_the_limits_are_refused(tmp_path):
    assert_refused(write_sound(tmp_path / "a.wav", rate=1000), "1000 Hz", ["sound"])
    assert_refused(write_media(tmp_path / "b.wav", np.outer(np.ones(16), tone())), "16 channels", ["sound"])


def playlist(address):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"


def test_a_file_cannot_make_us_open_a_url(tmp_path):
    write_sound(tmp_path / "served" / "a.mp3")
    with serving(tmp_path / "served") as server:
        for name in ("list.m3u8", "list.mp4"):
            (tmp_path / name).write_text(playlist(f"{server.url}a.mp3"))
            assert_refused(tmp_path / name)
        assert_refused(Path(f"{server.url}a.mp3"))
        assert server.requests == []
        # The same playlist does lead a permissive FFmpeg to the server.
        av.open(tmp_path / "list.m3u8", options={"protocol_whitelist": "file,http,tcp"}).close()
        assert server.requests == ["/a.mp3"]


@pytest.mark.parametrize(
    ("name", "content"), [("list.m3u8", playlist("other.mp3")), ("list.mp4", "ffconcat version 1.0\nfile other.mp3\n")]
)
def test_a_file_cannot_make_us_open_another(tmp_path, monkeypatch, name, content):
    monkeypatch.chdir(tmp_path)
    write_sound(tmp_path / "other.mp3")
    Path(name).write_text(content)
    with av.open(name) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    assert_refused(Path(name))


@pytest.mark.parametrize("name", ["a%d.png", "concat:a1.png|a2.png", "file:a1.png", "a*.png"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "a1.png", 1)
    write_picture(tmp_path / "a2.png", 2)
    write_picture(tmp_path / name, 9)
    assert [number_of(frame) for frame in READERS["frames"](Path(name))] == [9]


def test_a_quicktime_reference_is_not_followed(tmp_path):
    data = write_video(tmp_path / "other.mov", hertz=None).read_bytes()
    target = b"/folder/other.mov\0"
    alias = (
        bytes(130)
        + struct.pack(">HH", 1, 1)
        + bytes(16)
        + struct.pack(">hH", 2, len(target))
        + target
        + b"\xff\xff\0\0"
    )
    entry = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    at = data.rindex(b"url ") - 4
    pointing = bytearray(data[:at] + entry + data[at + 12 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        start = data.index(box, data.rindex(b"moov")) - 4
        struct.pack_into(">I", pointing, start, struct.unpack_from(">I", data, start)[0] + len(alias))
    first, last = data.index(b"mdat") + 4, data.rindex(b"moov") - 4
    pointing[first:last] = bytes(last - first)
    (tmp_path / "a.mov").write_bytes(pointing)
    with av.open(tmp_path / "a.mov", options={"enable_drefs": "1"}) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 25
    assert_refused(tmp_path / "a.mov", readers=["frames"])


def box(kind, *parts):
    content = b"".join(parts)
    return struct.pack(">I4s", 8 + len(content), kind) + content


def test_one_tile_does_not_pass_for_a_photograph(tmp_path):
    """A HEIF file, as phones write it: item 3 is a grid of the tiles 1 and 2."""
    tile = write_picture(tmp_path / "tile.jpg").read_bytes()
    items = [(b"jpeg", tile), (b"jpeg", tile), (b"grid", struct.pack(">4B2H", 0, 0, 0, 1, 128, 48))]
    ftyp, version = box(b"ftyp", b"mif1", bytes(4), b"mif1"), bytes(4)
    places = [
        struct.pack(">3H2I", index + 1, 0, 1, len(ftyp) + 8 + index * len(tile), len(data))
        for index, (_, data) in enumerate(items)
    ]
    names = [box(b"infe", struct.pack(">B3x2H4sx", 2, index + 1, 0, kind)) for index, (kind, _) in enumerate(items)]
    size = box(b"ipco", box(b"ispe", version, struct.pack(">2I", 64, 48)))
    sized = box(b"ipma", version, struct.pack(">IH2BH2B", 2, 1, 1, 1, 2, 1, 1))
    meta = box(
        b"meta",
        version,
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", version, b"\0\3"),
        box(b"iloc", version, b"\x44\0\0\3", *places),
        box(b"iinf", version, b"\0\3", *names),
        box(b"iref", version, box(b"dimg", struct.pack(">4H", 3, 2, 1, 2))),
        box(b"iprp", size, sized),
    )
    (tmp_path / "a.heic").write_bytes(ftyp + box(b"mdat", *(data for _, data in items)) + meta)
    assert_refused(tmp_path / "a.heic", "in tiles", readers=["frames"])
