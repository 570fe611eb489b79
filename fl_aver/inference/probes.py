"""Made-up recordings. Cutting them shows which shapes a front end makes, so an export needs nobody's data."""

import numpy as np

from fl_aver.features.media import BufferedRecording

_RATE = 16_000
_SIDE = 160
_WORDS = "what a surprise this is and how very glad I am to see you all here again today".split()  # noqa: SIM905
# Centre, half-width, half-height and grey level: the head, the brows, the eyes, the nostrils and the mouth.
_OVALS = (
    (0, 0, 0.3, 0.4, 200),
    *((side * 0.12, -0.15, 0.08, 0.015, 90) for side in (-1, 1)),
    *((side * 0.12, -0.08, 0.06, 0.035, 60) for side in (-1, 1)),
    (0, 0.09, 0.05, 0.015, 130),
    (0, 0.19, 0.1, 0.022, 90),
)


def probes() -> list[BufferedRecording]:
    """Each has a voice, a face and a sentence, of another length than the others'."""
    return [_probe(seconds, words) for seconds, words in ((2.3, 9), (1.1, 4), (0.3, 1), (4.7, len(_WORDS)))]


def _probe(seconds: float, words: int) -> BufferedRecording:
    random = np.random.default_rng(words)
    time = np.arange(round(seconds * _RATE)) / _RATE
    samples = _voice(time, 110 + 5 * words) + random.normal(0, 1e-4, len(time))
    pictures = [(float(moment), _face(random)) for moment in np.arange(0, seconds, 0.16)]
    return BufferedRecording(samples, _RATE, pictures, " ".join(_WORDS[:words]))


def _voice(time: np.ndarray, pitch: float) -> np.ndarray:
    """Syllables whose pitch and formants glide, since the voice detector refuses a plain buzz."""
    harmonics = np.arange(1, 25)[:, None] * pitch * (1 + 0.2 * np.sin(7 * time))
    formants = (550 + 250 * np.sin(25 * time), 1500 + 550 * np.sin(17 * time + 1), 2600)
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) / rank for rank, formant in enumerate(formants, 1))
    buzz = (gains * np.sin(2 * np.pi * harmonics.cumsum(axis=1) / _RATE)).sum(axis=0)
    return 0.1 * buzz * np.sin(4 * np.pi * time) ** 2


def _face(random: np.random.Generator) -> np.ndarray:
    down, across = np.mgrid[:_SIDE, :_SIDE] / _SIDE - 0.5
    grey = np.full((_SIDE, _SIDE), 80.0)
    for x, y, width, height, level in _OVALS:
        distance = np.hypot((across - x) / width, (down - y) / (height * random.uniform(0.9, 1.1)))
        grey += (level - grey) * np.exp(-(distance**4))
    return (grey[..., None] * (1.1, 0.9, 0.8)).astype(np.uint8)
