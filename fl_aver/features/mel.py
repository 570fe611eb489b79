"""Log-mel spectrograms in NumPy, so that an exported model needs nothing else."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_KNEE_HERTZ = 1000.0
_KNEE_MEL = 15.0
_LOG_STEP = np.log(6.4) / 27


@cache
def mel_filters(rate: int, fft: int, bands: int) -> np.ndarray:
    """Triangles of equal area, one band per row, from zero to half the sampling rate."""
    top = _KNEE_MEL + np.log(rate / 2 / _KNEE_HERTZ) / _LOG_STEP
    mels = np.linspace(0, top, bands + 2)
    edges = _KNEE_HERTZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp(_LOG_STEP * (mels - _KNEE_MEL)))
    hertz = np.fft.rfftfreq(fft, 1 / rate)
    triangles = np.array([np.interp(hertz, corners, (0, 1, 0)) for corners in sliding_window_view(edges, 3)])
    return (triangles * (2 / (edges[2:] - edges[:-2]))[:, None]).astype(np.float32)


def log_mel(samples: np.ndarray, rate: int, *, fft: int, hop: int, bands: int, decades: float = 8.0) -> np.ndarray:
    """Log10 of power as (bands, 1 + len(samples) // hop), at most `decades` below the loudest cell."""
    frames = sliding_window_view(np.pad(samples, fft // 2, mode="reflect"), fft)[::hop]
    spectrum = np.fft.rfft(frames * np.hanning(fft + 1)[:-1].astype(np.float32))
    power = mel_filters(rate, fft, bands) @ (spectrum.real**2 + spectrum.imag**2).T
    levels = np.log10(np.maximum(power, 1e-10))
    return np.maximum(levels, levels.max() - decades).astype(np.float32, copy=False)
