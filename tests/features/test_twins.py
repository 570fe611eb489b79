import numpy as np
import pytest
from PIL import Image

from fl_aver.corpus.demo import Demo
from fl_aver.corpus.folder import Folder
from fl_aver.corpus.load import load_corpus
from fl_aver.corpus.sites import Sites
from fl_aver.errors import UserError
from fl_aver.features import twins
from fl_aver.features.likeness import LENGTH, SOUND
from fl_aver.features.media import FileRecording
from fl_aver.features.signals import resampled
from fl_aver.features.twins import load_distinct
from tests.clips import write_media, write_sound


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    """Three performances of each emotion by one actor."""
    folder = tmp_path_factory.mktemp("demo")
    corpus = Demo(root=folder, speaker_count=1, takes=3, emotions=("anger", "sadness"))
    return {u.id: FileRecording.of(u) for u in load_corpus(corpus, folder).utterances}


def write_takes(root, takes):
    for name, take in takes.items():
        write_media(root / f"{name}.wav", take.sound(16_000))
    return root


def kept(root, tmp_path):
    return [u.id for u in load_distinct(Folder(root=root), tmp_path / "cache").utterances]


def test_a_copy_is_known_whatever_its_name_format_loudness_or_lead_in(takes, tmp_path):
    root = write_takes(tmp_path / "data", takes)
    for name, take in takes.items():
        sound = take.sound(16_000)
        write_media(root / f"{name} quiet.mp3", 0.1 * sound)
        write_media(root / f"{name} late.m4a", np.pad(resampled(sound, 16_000, 44_100), (12_345, 0)), 44_100)
        write_media(root / f"{name}_phone.wav", resampled(sound, 16_000, 8000), 8000, sound_codec="pcm_mulaw")
    assert kept(root, tmp_path) == [f"{name}.wav" for name in takes]


def test_takes_that_share_a_room_a_hum_or_a_tone_stay_apart(takes, tmp_path):
    room = np.random.default_rng(0).normal(0, 0.02, 4000) * np.exp(-np.arange(4000) / 800)
    for number, (name, take) in enumerate(takes.items()):
        sound = take.sound(16_000)
        hum = sum(np.sin(2 * np.pi * hertz * np.arange(len(sound)) / 16_000) for hertz in range(50, 2000, 50))
        write_media(tmp_path / "room" / f"{name}.wav", np.convolve(sound, room))
        write_media(tmp_path / "hum" / f"{name}.wav", sound + 0.005 * hum)
        write_sound(tmp_path / "tone" / f"{name}.wav", hertz=300 + 10 * number)
    assert [len(kept(tmp_path / kind, tmp_path)) for kind in ("room", "hum", "tone")] == [6, 6, 6]


def test_a_silent_copy_of_a_clip_is_known_by_its_look(takes, tmp_path):
    random = np.random.default_rng(0)
    for name, take in takes.items():
        coarse = random.integers(0, 255, (5, 6, 8, 3), np.uint8)
        pictures = [(0.32 * n, np.asarray(Image.fromarray(frame).resize((96, 64)))) for n, frame in enumerate(coarse)]
        write_media(tmp_path / "data" / f"{name}.mp4", take.sound(16_000), pictures=pictures)
        write_media(tmp_path / "data" / f"{name} mute.mkv", pictures=[(time, each // 2) for time, each in pictures])
    assert kept(tmp_path / "data", tmp_path) == [f"{name}.mp4" for name in takes]


def test_silent_clips_that_fade_in_alike_stay_apart(takes, tmp_path):
    for name, take in takes.items():
        pictures = [(0.32 * n, frame // (1 if n else 20)) for n, frame in enumerate(take.frames(0.32))]
        write_media(tmp_path / "data" / f"{name}.mp4", pictures=pictures)
    assert kept(tmp_path / "data", tmp_path) == [f"{name}.mp4" for name in takes]


def test_a_picture_is_known_at_another_size_and_two_expressions_stay_two(takes, tmp_path):
    names = ["01/anger/take1", "01/sadness/take1"]
    for name in names:
        picture = Image.fromarray(list(takes[name].frames(0.32))[2])
        (tmp_path / "data" / name).parent.mkdir(parents=True)
        picture.save(tmp_path / "data" / f"{name}.png")
        picture.resize((2 * picture.width, 2 * picture.height)).save(tmp_path / "data" / f"{name}_large.jpg")
    assert kept(tmp_path / "data", tmp_path) == [f"{name}.png" for name in names]


def test_the_same_recordings_at_two_sites_are_found(takes, tmp_path):
    write_takes(tmp_path / "north", takes)
    for number, take in enumerate(list(takes.values())[:2]):
        write_media(tmp_path / f"south/ann/anger/{number}.mp3", take.sound(16_000))
    (tmp_path / "sites.yaml").write_text("".join(f"{s}: {{dataset: folder, root: {s}}}\n" for s in ("north", "south")))
    with pytest.raises(UserError, match=r"2 recording.*more than one site.*'south' has no others"):
        load_distinct(Sites(root=tmp_path / "sites.yaml"), tmp_path)
    write_sound(tmp_path / "south/ann/anger/own.wav")
    listing = load_distinct(Sites(root=tmp_path / "sites.yaml"), tmp_path)
    assert (len(listing.utterances), len(listing.skipped)) == (5, 4)
    assert "held by more than one site (north, south)" in listing.notes[-1]


def test_only_new_files_are_decoded(takes, tmp_path, monkeypatch):
    root = write_takes(tmp_path / "data", takes)
    before, heard, real = kept(root, tmp_path), [], twins._signature
    monkeypatch.setattr(twins, "_signature", lambda *args: heard.append(args[1].id) or real(*args))
    write_media(root / "01/anger/new.mp3", takes["01/anger/take1"].sound(16_000))
    assert (kept(root, tmp_path), heard) == (before, ["01/anger/new.mp3"])
    for memo in (tmp_path / "cache" / "digests").iterdir():
        memo.write_bytes(memo.read_bytes()[:40])
    assert kept(root, tmp_path) == before


def test_faint_copies_are_found_among_thousands():
    signatures = np.random.default_rng(0).normal(0, 20, (3000, LENGTH))
    signatures[-50:] = 0.7 * (signatures[:50] + signatures[-50:])
    assert sorted(twins._matches(SOUND, signatures.astype(np.int8))) == [(n, 2950 + n) for n in range(50)]
