"""Finds where somebody speaks, with Silero's voice detector. It runs on ONNX Runtime, and needs no PyTorch."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.remembering import remembered
from fl_aver.features.speech import SILENCE, Stretch, frame_levels, levelled

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

RATE = 16_000
# In seconds. A shorter pause does not end a stretch of speech.
PAUSE = 0.3

# The detector judges steps of 32 ms, each with the end of the step before it.
_STEP, _CONTEXT = 512, 64
_STEPS_PER_CALL = 512
# It takes any sound for a voice while its state is fresh, so it starts on silence.
_WARM_UP_STEPS = 4
# A stretch lasts while a voice is possible, and counts if one is likely in enough of its steps.
_POSSIBLE, _LIKELY, _LEAST_STEPS = 0.2, 0.5, 2
# The detector also hears voices in beeps, notes and knocks. A step of those has the spectrum of its neighbour, or
# nearly all its power within 160 Hz of one frequency, or is the faint end of one that has.
_HELD_SIMILARITY = 0.96
_PURE_SHARE, _PURE_BINS = 0.99, 10
_FAINT_SHARE = 0.003


class Voice(NamedTuple):
    speech: list[Stretch]
    # Where there is no speech: what comes closest to it.
    doubtful: list[Stretch]


def speech_stretches(samples: np.ndarray, pause: float = PAUSE) -> list[Stretch]:
    """The start and end, in seconds, of each stretch of speech in mono sound at `RATE`."""
    return _listen(samples, pause).speech


@remembered
def voice_in(recording: Recording) -> Voice:
    return _listen(recording.sound(RATE), PAUSE)


def likeliest_speech(recording: Recording) -> list[Stretch]:
    """For a take that somebody has labelled, which gets the benefit of the doubt."""
    voice = voice_in(recording)
    if not (voice.speech or voice.doubtful):
        raise NoSignal("no voice was found")
    return voice.speech or voice.doubtful


def _listen(samples: np.ndarray, pause: float) -> Voice:
    if frame_levels(samples, RATE).max(initial=SILENCE) <= SILENCE:
        return Voice([], [])
    doubtful = []
    # Sobs and muffled speech are often found only once their high frequencies are raised.
    for prepare in (np.asarray, _emphasised):
        chances = _chances(levelled(prepare(samples), RATE))
        runs = _runs(np.flatnonzero(chances > _POSSIBLE), pause * RATE / _STEP)
        judged = [(run, chances[run][~_tonal(_spectra(samples, run))]) for run in runs]
        if speech := [run for run, left in judged if np.count_nonzero(left > _LIKELY) >= _LEAST_STEPS]:
            return Voice(_in_seconds(speech, len(samples)), [])
        doubtful += _in_seconds([run for run, left in judged if (left > _POSSIBLE).any()], len(samples))
    return Voice([], sorted(doubtful))


def _emphasised(samples: np.ndarray) -> np.ndarray:
    return np.diff(samples, prepend=samples[:1])


@cache
def _detector() -> InferenceSession:
    from fl_aver.features.onnx_session import open_session

    # Importing the package would load PyTorch.
    package = find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModuleNotFoundError(name="silero-vad")
    return open_session((Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx").read_bytes())


def _chances(samples: np.ndarray) -> np.ndarray:
    """The probability of a voice in each step."""
    padded = np.pad(samples.astype(np.float32), (_CONTEXT + _WARM_UP_STEPS * _STEP, -len(samples) % _STEP))
    steps = sliding_window_view(padded, _CONTEXT + _STEP)[::_STEP]
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    chances = []
    for start in range(0, len(steps), _STEPS_PER_CALL):
        inputs = {"input": steps[start : start + _STEPS_PER_CALL].copy(), "h": hidden, "c": cell}
        block, hidden, cell = _detector().run(["speech_probs", "hn", "cn"], inputs)
        chances.append(block.ravel())
    return np.concatenate(chances)[_WARM_UP_STEPS:]


def _runs(steps: np.ndarray, longest_gap: float) -> list[slice]:
    groups = np.split(steps, np.flatnonzero(np.diff(steps) - 1 > longest_gap) + 1)
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]


def _in_seconds(runs: list[slice], length: int) -> list[Stretch]:
    return [(run.start * _STEP / RATE, min(run.stop * _STEP, length) / RATE) for run in runs]


def _spectra(samples: np.ndarray, run: slice) -> np.ndarray:
    """The magnitudes of each step, in a window of twice its length."""
    sound = samples[run.start * _STEP : run.stop * _STEP]
    padded = np.pad(sound - sound.mean(), (_STEP // 2, _STEP // 2 + -len(sound) % _STEP))
    windows = sliding_window_view(padded, 2 * _STEP)[::_STEP] * np.hanning(2 * _STEP).astype(np.float32)
    return np.abs(np.fft.rfft(windows)) + 1e-9


def _tonal(magnitudes: np.ndarray) -> np.ndarray:
    """Which of these spectra, one a step, belong to a tone."""
    bins, power = np.arange(magnitudes.shape[1]), magnitudes**2
    # With the high harmonics raised, since there even a steady voice wavers.
    shapes = magnitudes * np.sin(np.pi / 2 * bins / bins[-1])
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    alike = np.pad((shapes[1:] * shapes[:-1]).sum(axis=1) > _HELD_SIMILARITY, 1)
    totals = power.sum(axis=1)
    pure = power.sum(axis=1, where=abs(bins - power.argmax(axis=1)[:, None]) <= _PURE_BINS) > _PURE_SHARE * totals
    return alike[1:] | alike[:-1] | pure | (totals < _FAINT_SHARE * totals.max())
