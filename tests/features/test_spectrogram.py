import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.features.spectrogram import RATE, pictures, segments


@pytest.mark.parametrize(
    ("seconds", "count"), [(0.01, 1), (0.69, 1), (1.0, 1), (1.19, 1), (1.2, 2), (1.5, 2), (1.7, 3), (3.0, 5)]
)
def test_a_last_segment_counts_from_seven_tenths_of_a_second(seconds, count):
    assert segments(np.ones(round(seconds * RATE), np.float32)).shape == (count, RATE)


def test_a_last_segment_is_filled_up_from_its_own_end():
    samples = np.arange(RATE * 13 // 10, dtype=np.float32)
    kept = RATE * 8 // 10
    assert np.array_equal(segments(samples)[1], np.concatenate([samples[-kept:], samples[kept - RATE :]]))


@given(st.integers(1, 6 * RATE))
def test_segments_start_every_half_second_and_lose_under_a_fifth_of_one(length):
    cut = segments(np.arange(length, dtype=np.float32))
    assert np.array_equal(cut[:, 0], np.arange(len(cut)) * RATE // 2)
    assert length - 1 - cut.max() < 0.2 * RATE


def test_a_picture_is_the_stft_in_decibels():
    noise = np.random.default_rng(0).normal(0, 0.02, (2, RATE)).astype(np.float32)
    stft = torch.stft(torch.tensor(noise), 256, 128, window=torch.hann_window(256), center=False, return_complex=True)
    magnitudes = stft.abs()[:, :128, :170]
    expected = (255 * (1 + 20 * torch.log10(magnitudes / magnitudes.amax((1, 2), keepdim=True)) / 80)).clip(0, 255)
    assert pictures(noise).dtype == np.uint8
    np.testing.assert_allclose(pictures(noise), expected.numpy(), atol=0.51)
    assert not pictures(0 * noise).any()
