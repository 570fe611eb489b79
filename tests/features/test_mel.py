import numpy as np
import pytest
import torch

from fl_aver.features.mel import log_mel, mel_filters
from tests.clips import tone


@pytest.mark.parametrize(("rate", "fft", "hop", "bands"), [(16_000, 400, 160, 80), (22_050, 1024, 256, 64)])
def test_matches_pytorchs_transform(rate, fft, hop, bands):
    samples = np.random.default_rng(0).normal(0, 0.1, 5000).astype(np.float32)
    spectrum = torch.stft(torch.tensor(samples), fft, hop, window=torch.hann_window(fft), return_complex=True)
    expected = np.log10(mel_filters(rate, fft, bands) @ spectrum.abs().square().numpy())
    np.testing.assert_allclose(log_mel(samples, rate, fft=fft, hop=hop, bands=bands), expected, atol=1e-3)


def test_a_tone_of_one_kilohertz_peaks_at_fifteen_mel():
    levels = log_mel(tone(hertz=1000), 16_000, fft=400, hop=160, bands=80, decades=3)
    # 8 kHz is 45.2 mel, in 81 steps.
    assert levels.mean(axis=1).argmax() + 1 == round(15 / 45.2 * 81)
    assert np.ptp(levels) == pytest.approx(3)
