"""Made-up sites whose recordings differ, and linear heads on features that cost nothing."""

from typing import ClassVar

import numpy as np
import yaml

from fl_aver.branches.linear import LinearBranch
from fl_aver.features.front_end import FrontEnd
from fl_aver.hashing import random_stream
from fl_aver.settings import settings
from tests.clips import write_media

BANDS = 24


@settings
class Bands(FrontEnd):
    modality: ClassVar = "audio"

    def cut(self, recording):
        power = np.abs(np.fft.rfft(recording.sound(16_000))) ** 2
        yield np.log([[band.mean() + 1e-9 for band in np.array_split(power, BANDS)]]).astype(np.float32)


@settings
class Stripes(FrontEnd):
    modality: ClassVar = "video"

    def cut(self, recording):
        yield np.mean([picture[:, :, 0].mean(axis=0) for picture in recording.frames(0.32, (BANDS, 8))], axis=0)[None]


@settings
class LinearAudio(LinearBranch):
    group: int = 12

    def front_end(self):
        return Bands()

    def network(self, classes, pretrained=True):
        return self.linear_head(BANDS, classes)


@settings
class LinearVideo(LinearAudio):
    def front_end(self):
        return Stripes()


def linear(modality):
    name = f"tests.consortium.Linear{modality.capitalize()}"
    return f"{modality}=none", f"++{modality}._target_={name}"


def _pattern(*name):
    return random_stream(*name).normal(size=BANDS)


def write_take(path, site, speaker, emotion, meaning=None, noise=1.0, at_rest=None):
    """Its spectrum, and its picture if the suffix has one, is the sum of a pattern for each of these."""

    def shape(modality):
        parts = _pattern(modality, meaning or emotion), _pattern(modality, site), _pattern(modality, site, speaker)
        own = _pattern(modality, site, speaker, emotion, path.name)
        # Some people sound angry, say, whatever they feel.
        resting = _pattern(modality, at_rest) if at_rest else np.zeros(BANDS)
        return np.array([0.25, 0.5, 0.2, 0.4 * noise, 0.25]) @ [*parts, own, resting]

    spectrum = np.fft.rfft(random_stream(site, speaker, emotion, path.name).normal(size=9600))
    samples = np.fft.irfft(spectrum * np.exp(shape("audio"))[np.arange(len(spectrum)) * BANDS // len(spectrum)])
    stripes = (128 + 35 * shape("video")).clip(0, 255).astype(np.uint8).repeat(4)
    pictures = [(time, np.broadcast_to(stripes[None, :, None], (32, len(stripes), 3))) for time in (0, 0.4)]
    return write_media(path, 0.02 * samples, pictures=pictures if path.suffix == ".mkv" else ())


def write_site(root, site, emotions, speakers=4, takes=3, suffix=".wav", meanings=None, noise=1.0):
    for speaker in map(str, range(speakers)):
        for emotion in emotions:
            for take in range(takes):
                path = root / site / speaker / emotion / f"{take}{suffix}"
                write_take(path, site, speaker, emotion, (meanings or {}).get(emotion), noise)
    return root / site


def list_sites(root, *sites, name="sites.yaml"):
    (root / name).write_text(yaml.safe_dump({site: {"dataset": "folder", "root": site} for site in sites}))
    return "dataset=sites", f"dataset.root={root / name}"
