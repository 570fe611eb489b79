"""Makes a clip's face crops look as if a worse camera had taken them, in worse light, from further away."""

import cv2
import numpy as np

Random = np.random.Generator


def perturbed(crops: np.ndarray, random: Random) -> np.ndarray:
    """Crops [frames, side, side, 3] in and out. Each kind of damage is drawn on its own, for the whole clip."""
    side = crops.shape[1]
    small = round(side * 2 ** -random.uniform(0.5, 2.2)) if random.random() < 0.6 else side
    blur = random.uniform(0.5, 2.5) if random.random() < 0.4 else 0
    noise = random.uniform(1, 10) if random.random() < 0.4 else 0
    quality = int(random.integers(10, 70)) if random.random() < 0.5 else 0
    light = _light(random)
    # A finder places a damaged face a little differently, and less steadily.
    placing, shaking = random.normal(0, 0.015, 4), random.uniform(0, 0.004)
    frames = []
    for crop in crops:
        frame = _shifted(crop, placing + random.normal(0, shaking, 4))
        if blur:
            frame = cv2.GaussianBlur(frame, (0, 0), blur)
        frame = cv2.LUT(cv2.resize(frame, (small, small), interpolation=cv2.INTER_AREA), light)
        if noise:
            frame = cv2.add(frame, noise * random.standard_normal(frame.shape, np.float32), dtype=cv2.CV_8U)
        if quality:
            jpeg = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
            frame = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
        frames.append(cv2.resize(frame, (side, side)))
    return np.stack(frames)


def _light(random: Random) -> np.ndarray:
    """A table from each colour's levels to new ones: exposure, contrast, haze and a cast."""
    exposure = 2 ** random.uniform(-2.2, 0.5) if random.random() < 0.6 else 1
    levels = np.linspace(0, 1, 256)[:, None] ** (2 ** random.normal(0, 0.3))
    lit = (levels + random.uniform(0, 0.1)) * exposure * 2 ** random.normal(0, 0.1, 3)
    return np.rint(255 * lit.clip(0, 1)).astype(np.uint8)[None]


def _shifted(crop: np.ndarray, by: np.ndarray) -> np.ndarray:
    """Moved right and down by shares of its side, turned by radians, and enlarged by a share."""
    side = len(crop)
    matrix: np.ndarray = cv2.getRotationMatrix2D((side / 2, side / 2), np.degrees(by[2]), 1 + by[3])
    matrix[:, 2] += side * by[:2]
    return cv2.warpAffine(crop, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
