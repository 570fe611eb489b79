"""Small real media files for tests. Each writer makes its folders and returns the path."""

import numpy as np
from PIL import Image

from fl_aver.corpus.clip_writer import write_clip

# The sound codec and the picture codec that each suffix usually holds.
CODECS = {
    ".wav": ("pcm_s16le", None),
    ".flac": ("flac", None),
    ".mp3": ("libmp3lame", None),
    ".ogg": ("libopus", None),
    ".m4a": ("aac", None),
    ".mp4": ("aac", "libx264"),
    ".mov": ("aac", "libx264"),
    ".mkv": ("flac", "libx264"),
    ".flv": ("aac", "libx264"),
    ".avi": ("pcm_s16le", "mpeg4"),
    ".webm": ("libopus", "libvpx"),
}


def tone(seconds=1.0, hertz=440, rate=16_000, level=0.3):
    return (level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def numbered(number, size=(64, 48)):
    """A picture that shows its number, up to 255, as black and white bars which survive lossy codecs."""
    bits = (number >> (np.arange(size[0]) * 8 // size[0])) & 1
    return np.broadcast_to((255 * bits).astype(np.uint8)[None, :, None], (size[1], size[0], 3))


def number_of(picture):
    width = picture.shape[1]
    return sum(1 << bit for bit in range(8) if picture[:, (2 * bit + 1) * width // 16].mean() > 127)


def write_media(path, samples=None, rate=16_000, pictures=(), **overrides):
    """Any samples and (seconds, RGB array) pictures, in the codecs usual for the suffix."""
    sound_codec, picture_codec = CODECS[path.suffix.lower()]
    settings = {"sound_codec": sound_codec, "picture_codec": picture_codec, **overrides}
    return write_clip(path, samples, rate, pictures, **settings)


def write_sound(path, seconds=1.0, hertz=440, rate=16_000):
    """A tone. Give files different `hertz` to make their bytes differ."""
    return write_media(path, tone(seconds, hertz, rate), rate)


def write_video(path, seconds=1.0, hertz=440, fps=25, size=(64, 48), **overrides):
    """Numbered frames with a tone, or with no sound track if `hertz` is None."""
    pictures = [(index / fps, numbered(index, size)) for index in range(round(seconds * fps))]
    return write_media(path, None if hertz is None else tone(seconds, hertz), pictures=pictures, **overrides)


def write_picture(path, number=0, size=(64, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(numbered(number, size)).save(path)
    return path
