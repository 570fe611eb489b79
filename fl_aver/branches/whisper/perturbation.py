"""Makes a take sound as if it had been recorded in another room, by another microphone, over another line."""

import numpy as np
import torch
from scipy import fft
from torch import Tensor
from torchaudio import functional

Random = np.random.Generator

# In seconds: long enough for the filters to ring out.
_SHORTEST_RESPONSE = 0.05


def perturbed(samples: np.ndarray, rate: int, random: Random) -> np.ndarray:
    """The same length of sound. Each kind of damage is drawn on its own, so that most copies have several."""
    sound = torch.tensor(samples - samples.mean(), dtype=torch.float32)
    sound = _convolved(sound / sound.abs().max(), _microphone(_room(rate, random), rate, random))
    if random.random() < 0.6:
        sound = functional.add_noise(sound, _noise(sound, rate, random), torch.tensor(random.uniform(5, 35)))
    if random.random() < 0.4:
        sound = _band_limited(sound, rate, random)
    if random.random() < 0.3:
        sound = _distorted(sound / sound.abs().max(), rate, random)
    return (sound / sound.abs().max().clamp(min=1e-9)).numpy()


def _convolved(sound: Tensor, response: Tensor) -> Tensor:
    # SciPy keeps a transform's tables, and PyTorch takes longer to make them than to use them.
    length = _round_length(len(sound) + len(response) - 1)
    spectrum = fft.rfft(sound.numpy(), length) * fft.rfft(response.numpy(), length)
    return torch.from_numpy(fft.irfft(spectrum)[: len(sound)])


def _round_length(least: int) -> int:
    """A transform is many times as quick at such a length."""
    return 4096 * fft.next_fast_len(-(-least // 4096), real=True)


def _white(count: int, random: Random) -> Tensor:
    return torch.from_numpy(random.standard_normal(count, np.float32))


def _room(rate: int, random: Random) -> Tensor:
    """An impulse response: the direct sound and, in most rooms, a tail that dies away by 60 dB."""
    seconds = random.uniform(0.15, 0.9) if random.random() < 0.55 else 0
    response = torch.zeros(round(rate * max(seconds, _SHORTEST_RESPONSE)))
    if seconds:
        tail = _white(len(response), random) * torch.logspace(0, -3, len(response))
        tail = functional.lowpass_biquad(tail / 8, rate, random.uniform(3000, 7900))
        response = tail / tail.norm() * 10 ** (random.uniform(-6, 20) / 20)
    response[0] = 1
    return response


def _microphone(response: Tensor, rate: int, random: Random) -> Tensor:
    # torchaudio's filters clip at 1.
    response = response / (100 * response.abs().max())
    for hertz in np.exp(random.uniform(np.log(150), np.log(6000), 2)):
        response = functional.equalizer_biquad(response, rate, hertz, random.uniform(-9, 9), random.uniform(0.4, 2))
    return response


def _noise(sound: Tensor, rate: int, random: Random) -> Tensor:
    """From hiss to rumble, steady or swelling, and sometimes with voices or a hum in it."""
    hertz = fft.rfftfreq(_round_length(len(sound)), 1 / rate).astype(np.float32).clip(min=50)
    spectrum = random.standard_normal(2 * len(hertz), np.float32).view(np.complex64) * hertz ** -random.uniform(0, 1)
    noise = torch.from_numpy(fft.irfft(spectrum)[: len(sound)])
    time, kind = torch.arange(len(sound)) / rate, random.random()
    if kind < 0.35:
        # The take itself, backwards and overlaid, stands in for a crowd. No other recording is ever mixed in.
        other = torch.stack([sound.flip(0).roll(int(shift)) for shift in random.integers(len(sound), size=5)]).sum(0)
    elif kind < 0.42:
        other = (time * random.uniform(50, 120)) % 1 - 0.5
    else:
        return noise * (1 + random.uniform(0, 1) ** 2 * torch.sin(time * random.uniform(2, 25) + random.uniform(0, 7)))
    return functional.add_noise(other, noise, torch.tensor(random.uniform(5, 25)))


def _band_limited(sound: Tensor, rate: int, random: Random) -> Tensor:
    """A line's edges, from gentle to as steep as a codec's."""
    hertz = torch.fft.rfftfreq(512, 1 / rate).clamp(min=1)
    low, high, order = random.uniform(50, 500), 2500 * 2.8 ** random.random(), 2 ** random.uniform(1, 6)
    gains = 1 / ((1 + (low / hertz) ** min(order, 8)) * (1 + (hertz / high) ** order))
    return _convolved(sound, torch.fft.irfft(gains).roll(256) * torch.hann_window(512))


def _distorted(sound: Tensor, rate: int, random: Random) -> Tensor:
    """An overdriven input, coarse samples, lost packets, or the holes that codecs and noise filters leave."""
    kind = random.integers(4)
    if kind == 0:
        return (sound * 10 ** random.uniform(0.2, 1.1)).clamp(-1, 1)
    if kind == 1:
        levels = 2 ** int(random.integers(5, 9))
        return functional.mu_law_decoding(functional.mu_law_encoding(sound, levels), levels)
    if kind == 2:
        kept = random.random(len(sound) // (rate // 50) + 1) > random.uniform(0.02, 0.1)
        return sound * torch.from_numpy(kept.repeat(rate // 50)[: len(sound)])
    window = torch.hann_window(512)
    spectrum = torch.stft(sound, 512, 256, window=window, pad_mode="constant", return_complex=True)
    sizes = spectrum.abs()
    rough = sizes * (0.4 * _white(sizes.numel(), random).view(sizes.shape)).exp()
    heard = rough > random.uniform(0.1, 0.8) * sizes.mean(dim=0)
    return torch.istft(spectrum.sgn() * rough * heard, 512, 256, window=window, length=len(sound))
