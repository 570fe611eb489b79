import numpy as np
import pytest

from fl_aver.features.media import FileRecording
from fl_aver.features.voice import RATE, speech_stretches
from tests.sounds import NOT_SPEECH, click, hush, speech


@pytest.mark.parametrize("gain", [1, 0.03])
def test_stretches_are_where_the_speech_is_however_long_the_recording(gain):
    samples = np.concatenate([hush(1), speech(), hush(1), click(), hush(14), speech(), hush(0.5)]) * gain
    assert np.array(speech_stretches(samples)) == pytest.approx(np.array([(1, 3.3), (18.3, 20.6)]), abs=0.25)


def test_a_short_pause_does_not_end_a_stretch():
    samples = np.concatenate([speech(), hush(1), speech()])
    assert [len(speech_stretches(samples, pause)) for pause in (0.3, 1.5)] == [2, 1]


@pytest.mark.parametrize("kind", NOT_SPEECH)
def test_other_sounds_are_no_speech(kind):
    assert speech_stretches(NOT_SPEECH[kind]) == []


@pytest.mark.parametrize("samples", [hush(0), hush(0.01), hush(1), np.ones(RATE, np.float32)])
def test_silence_of_any_length_is_no_speech(samples):
    assert speech_stretches(samples) == []


@pytest.mark.parametrize("takes", ["ravdess/*/*.mp4", "emodb/*.flac", "nemo/samples/*", "emospeech/*.opus"])
def test_real_takes_are_speech(shared_data, takes):
    paths = sorted(shared_data.glob(takes))[::47]
    assert paths
    assert [path.name for path in paths if not speech_stretches(FileRecording(path).sound(RATE))] == []
