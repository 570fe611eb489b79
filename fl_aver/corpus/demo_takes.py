"""The demo corpus's voices and cartoon faces.

A take is its emotion's prototype, plus the speaker's own way of showing it, plus chance. The prototypes overlap on
purpose: a client's few takes leave it something to gain from the others.
"""

import numpy as np
from PIL import Image, ImageDraw

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.corpus.utterance import Utterance
from fl_aver.hashing import random_stream

type Random = np.random.Generator

RATE = 22_050
FRAME_STEP = 0.16
SIDE = 112

# Each from -1 to 1: pitch, its rise over the take, tempo, brightness, breathiness, loudness.
VOICES = {
    "anger": (0.0, -0.5, 0.6, 1.0, -0.6, 1.0),
    "disgust": (-0.8, -0.8, -0.6, 0.3, 0.8, 0.0),
    "fear": (0.9, 0.0, 1.0, -0.3, 1.0, -0.5),
    "happiness": (0.4, 0.3, 0.3, 0.2, -1.0, 0.2),
    "sadness": (-0.7, -0.3, -1.0, -1.0, -0.3, -1.0),
    "surprise": (1.0, 1.0, -0.6, -0.6, -0.5, 0.6),
    "neutral": (-0.3, 0.0, 0.0, -0.2, 0.0, -0.3),
}
# Smile, open mouth, open eyes, height of the brows, and the height of their inner ends.
FACES = {
    "anger": (-0.3, -0.4, 0.0, -0.8, -1.0),
    "disgust": (-0.8, 0.1, -0.9, -0.6, -0.4),
    "fear": (-0.5, 0.4, 0.8, 0.4, 0.8),
    "happiness": (1.0, 0.0, -0.2, 0.1, 0.0),
    "sadness": (-0.9, -0.9, -0.5, 0.0, 0.9),
    "surprise": (0.0, 1.0, 1.0, 1.0, 0.0),
    "neutral": (0.0, -0.7, 0.0, 0.0, 0.0),
}
# How far a speaker's habit, and then one take, strays from the prototype.
VOICE_SPREAD, FACE_SPREAD = (0.12, 0.22), (0.2, 0.42)


def write_take(utterance: Utterance) -> None:
    take = random_stream("demo take", utterance.id)
    habit = random_stream("demo habit", utterance.speaker, utterance.emotion)
    manner, look = (
        take.normal(habit.normal(prototypes[utterance.emotion], by_habit), by_chance)
        for prototypes, (by_habit, by_chance) in ((VOICES, VOICE_SPREAD), (FACES, FACE_SPREAD))
    )
    seconds = take.uniform(1.0, 1.6)
    voice = _voice(manner, seconds, random_stream("demo voice", utterance.speaker), take)
    place = take.normal(0, 0.012, 2)
    pictures = [
        (time, _face(take.normal(look, 0.15), take.normal(place, 0.004), random_stream("demo face", utterance.speaker)))
        for time in np.arange(0, seconds, FRAME_STEP).tolist()
    ]
    write_clip(utterance.video[0], voice, RATE, pictures)


def _voice(manner: np.ndarray, seconds: float, speaker: Random, take: Random) -> np.ndarray:
    """A buzz at the pitch, with breath, through three formants and cut into syllables."""
    pitch, rise, tempo, brightness, breathiness, loudness = manner
    time = np.arange(round(seconds * RATE)) / RATE
    octaves = speaker.uniform(-0.15, 0.15) + 0.55 * pitch + 0.5 * rise * (time / seconds - 0.5)
    hertz = 210 * 2 ** (octaves + 0.015 * np.sin(2 * np.pi * 6 * time))
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    harmonics = int(0.48 * RATE / hertz.max())
    # The closed form of a sum of equally strong harmonics, which cannot alias.
    buzz = (np.sin((harmonics + 0.5) * phase) / np.sin(phase / 2) - 1) / np.sqrt(2 * harmonics)
    source = buzz + take.normal(0, 0.15 * 5**breathiness, len(time))

    length = 1 << len(time).bit_length()
    frequency = np.fft.rfftfreq(length, 1 / RATE)
    formants = np.array([[600], [1500], [2700]]) * speaker.uniform(0.88, 1.12) * take.uniform(0.92, 1.08, (3, 1))
    gain = (0.4 + (1 / (1 + ((frequency - formants) / 150) ** 2)).sum(axis=0)) * (1 + frequency / 500) ** (
        0.9 * brightness - 1.6
    )
    sound = np.fft.irfft(np.fft.rfft(source, length) * gain)[: len(time)]
    sound *= 0.1 + np.sin(np.pi * (4.5 * 1.7**tempo * time + take.random())) ** 2
    sound *= 0.03 * 2.2**loudness / sound.std()
    return np.clip(sound + take.normal(0, speaker.uniform(2e-4, 4e-4), len(time)), -1, 1)


def _face(look: np.ndarray, place: np.ndarray, speaker: Random) -> np.ndarray:
    smile, gape, stare, brow, worry = np.clip(look, -1.3, 1.3)
    wall, hair = (tuple(speaker.integers(*span, 3).tolist()) for span in ((150, 220), (20, 90)))
    skin = tuple((np.array([250, 205, 170]) * speaker.uniform(0.65, 1)).astype(int).tolist())
    width, gap = speaker.uniform(0.36, 0.42), speaker.uniform(0.15, 0.18)
    # Drawn at twice the size and then reduced, which smooths the edges.
    image = Image.new("RGB", (2 * SIDE, 2 * SIDE), wall)
    draw = ImageDraw.Draw(image)

    def points(*pairs: tuple[float, float]) -> list[float]:
        return ((np.array(pairs) + place + 0.5) * 2 * SIDE).ravel().tolist()

    def oval(x: float, y: float, across: float, down: float, colour: tuple[int, ...] | str) -> None:
        draw.ellipse(points((x - across, y - down), (x + across, y + down)), colour)

    oval(0, -0.07, width + 0.03, 0.42, hair)
    oval(0, 0.03, width, 0.44, skin)
    for side in (-1, 1):
        opening = 0.045 + 0.026 * stare
        oval(side * gap, -0.07, 0.085, opening, "white")
        oval(side * gap, -0.07, 0.03, min(opening, 0.03), "black")
        level = -0.2 - 0.045 * brow
        ends = (side * (gap - 0.1), level - 0.05 * worry), (side * (gap + 0.1), level + 0.03 * worry)
        draw.line(points(*ends), hair, 8)
    draw.line(points((0, -0.02), (-0.03, 0.08), (0.02, 0.08)), (90, 60, 50), 3)
    along = np.linspace(-1, 1, 13)
    middle, half = 0.26 + 0.11 * smile * (0.5 - along**2), 0.012 + 0.04 * (gape + 1.3) * np.sqrt(1 - along**2)
    lips = [*zip(0.18 * along, middle - half, strict=True), *zip(-0.18 * along, middle + half, strict=True)]
    draw.polygon(points(*lips), (120, 20, 30))
    return np.asarray(image.reduce(2))
