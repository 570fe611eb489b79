import numpy as np
import pytest

from fl_aver.features.front_end import NoSignal
from fl_aver.features.speech import levelled, trim_to_speech
from tests.clips import tone

RATE = 16_000


def hiss(seconds, level):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def two_words():
    """Sound from 1.0 to 2.3 s of 4 s, with a pause in it."""
    return np.concatenate([hiss(1, 0), tone(0.5), hiss(0.3, 0), tone(0.5, level=0.1), hiss(1.7, 0)])


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("gain", [1, 0.01])
@pytest.mark.parametrize("offset", [0, 0.2])
def test_keeps_the_speech_its_pause_and_a_margin(noise, gain, offset):
    samples = (two_words() + hiss(4, noise)) * gain + offset
    np.testing.assert_array_equal(trim_to_speech(samples, RATE), samples[round(0.9 * RATE) : round(2.4 * RATE)])


def test_a_sound_without_pauses_is_kept_whole():
    assert len(trim_to_speech(tone(1), RATE)) == RATE


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (hiss(1, 0), "silence"),
        (hiss(1, 1e-4), "silence"),
        (hiss(1, 0) + 0.5, "silence"),
        (tone(0.01), "silence"),
        (hiss(3, 3e-3), "background noise"),
        (np.concatenate([hiss(1, 0), hiss(2, 3e-3)]), "background noise"),
    ],
)
def test_a_recording_in_which_nobody_speaks_has_no_signal(samples, reason):
    with pytest.raises(NoSignal, match=reason):
        trim_to_speech(samples, RATE)


def test_levelling_undoes_gain_and_offset():
    np.testing.assert_allclose(levelled(two_words() * 0.05 + 0.1, RATE), levelled(two_words(), RATE), atol=1e-5)
