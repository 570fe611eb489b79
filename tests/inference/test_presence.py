import numpy as np
import pytest

from fl_aver.branches.face import Face
from fl_aver.branches.mobilenet import MobileNet
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording, FileRecording
from fl_aver.features.spectrogram import Spectrograms
from fl_aver.inference.presence import needs_of, require
from fl_aver.inference.probes import probes
from tests.clips import numbered, tone, write_media, write_video
from tests.portrait import portrait
from tests.sounds import NOT_SPEECH

RATE = 16_000


def noise(seconds, slope):
    white = np.fft.rfft(np.random.default_rng(slope).normal(size=round(seconds * RATE)))
    coloured = np.fft.irfft(white / np.linspace(0, RATE / 2, len(white)).clip(20) ** (slope / 2))
    return coloured / coloured.std()


def hum(seconds, hertz):
    return sum(tone(seconds, hertz * harmonic, level=1 / harmonic) for harmonic in range(1, 8))


def showing(*pictures):
    return BufferedRecording(pictures=[(0.4 * place, picture) for place, picture in enumerate(pictures)])


@pytest.mark.parametrize("level", [1e-4, 1e-2, 0.2])
@pytest.mark.parametrize("seconds", [1, 10])
def test_hiss_rumble_and_hum_are_no_voice_at_any_level(seconds, level):
    for steady in (*(noise(seconds, slope) for slope in range(3)), hum(seconds, 50), hum(seconds, 60)):
        with pytest.raises(NoSignal, match=r"silence|noise"):
            require(["voice"], BufferedRecording(level * steady))


def test_a_click_a_muted_start_or_a_codecs_onset_makes_no_voice(tmp_path):
    clicked = 0.01 * noise(3, 1)
    clicked[RATE] = 1
    muted = np.pad(0.1 * hum(2, 50), (2 * RATE, 0))
    for recording in (
        BufferedRecording(clicked),
        BufferedRecording(muted),
        FileRecording(write_video(tmp_path / "a.mp4", 2)),
    ):
        with pytest.raises(NoSignal, match="steady noise"):
            require(["voice"], recording)


def test_real_speech_is_a_voice_in_noise_and_in_a_long_pause(shared_data):
    takes = [FileRecording(path).sound(RATE) for path in sorted(shared_data.glob("ravdess/*/*.mp4"))[::120]]
    noisy = [take + take.std() / 2 * noise(6, 0)[: len(take)] for take in takes]
    paused = np.concatenate([takes[0], takes[0].std() / 10 * noise(60, 1)])
    assert len(takes) == 12
    assert needs_of(Spectrograms(), [BufferedRecording(each) for each in (*takes, *noisy, paused)]) == ("voice",)


@pytest.mark.parametrize("kind", NOT_SPEECH)
def test_sounds_that_rise_and_fall_are_no_voice_unless_the_model_was_trained_on_made_up_ones(kind):
    recording = BufferedRecording(NOT_SPEECH[kind])
    for check in ("voice", "words"):
        with pytest.raises(NoSignal):
            require([check], recording)
    if kind != "siren":
        require(["voice"], recording, synthetic=True)


@pytest.mark.parametrize("frames", [1, 4])
def test_a_still_picture_shows_no_motion_however_long_it_lasts(frames, tmp_path):
    path = write_media(
        tmp_path / "a.mp4", tone(), pictures=[(0.4 * step, portrait(scale=0.5)) for step in range(frames)]
    )
    with pytest.raises(NoSignal, match="a still picture"):
        require(["motion"], FileRecording(video=(path,)), Face(tracking=True).front_end())


def test_speech_recognition_is_kept_from_noise():
    require(["words"], BufferedRecording(0.1 * noise(2, 0), transcript="Hello"))
    with pytest.raises(NoSignal, match="steady noise"):
        require(["words"], BufferedRecording(0.1 * noise(2, 0)))


def test_one_frame_with_a_face_is_enough():
    require(["face"], showing(numbered(5), portrait(scale=0.4)))
    with pytest.raises(NoSignal, match="no face"):
        require(["face"], showing(numbered(5), numbered(6)))


def test_a_model_asks_only_for_what_its_training_takes_had():
    frames, face = MobileNet().front_end(), showing(portrait(scale=0.4))
    assert needs_of(frames, [face]) == ("face",)
    assert needs_of(frames, [face], synthetic=True) == ("detail",)
    assert needs_of(frames, [face, showing(numbered(5))]) == ("detail",)
    assert needs_of(frames, [face, showing(numbered(0))]) == ()
    assert needs_of(frames, [*[face] * 9, showing(numbered(5))]) == ("face",)
    assert needs_of(Face().front_end(), [face]) == ()
    assert needs_of(Face().front_end(), probes()[:2]) == ("motion",)
    assert needs_of(Spectrograms(), probes()) == ("voice",)
    assert needs_of(Spectrograms(), [*probes(), BufferedRecording(tone())]) == ("sound",)
