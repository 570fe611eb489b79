from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from fl_aver.features.face_finder import Face, crop_face, face_crops, find_face
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import FileRecording
from tests.portrait import NOSE, portrait


def scene(*placed):
    picture = np.full((720, 1280, 3), 128, np.uint8)
    for left, part in placed:
        picture[: part.shape[0], left : left + part.shape[1]] = part
    return picture


@pytest.mark.parametrize("scale", [0.4, 1.0])
def test_finds_a_face_anywhere_in_a_wide_picture(scale):
    face = find_face(scene((700, portrait(scale=scale))))
    assert (face.x, face.y) == pytest.approx((700 + NOSE[0] * scale, NOSE[1] * scale), abs=12 * scale)
    assert face.box[2] == pytest.approx(225 * scale, rel=0.15)


def test_takes_the_largest_face_but_stays_with_one_that_it_follows():
    picture = scene((0, portrait(scale=0.6)), (700, portrait()))
    assert find_face(picture).x > 700
    assert find_face(picture, near=Face(160, 130, 135)).x < 300
    assert find_face(picture, near=Face(500, 600, 135)).x > 700


def test_a_head_that_tilts_is_cropped_upright():
    upright, *tilted = face_crops([portrait(turned) for turned in (0, 10, 20, 30, 15, 0, -15)], 32)
    assert len(tilted) == 6
    assert min(np.corrcoef(upright.ravel(), crop.ravel())[0, 1] for crop in tilted) > 0.8


@pytest.mark.parametrize("span", [0.8, 1.0])
def test_finds_a_small_face_that_is_already_cropped(span):
    face = find_face(crop_face(portrait(), Face(*NOSE, 225), 48, span))
    assert (face.x, face.y) == pytest.approx((24, 24), abs=3)


def test_a_crop_is_the_faces_box():
    picture = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    np.testing.assert_array_equal(crop_face(picture, Face(30, 20, 16), 16), picture[12:28, 22:38])
    np.testing.assert_array_equal(crop_face(picture, Face(30, 20, 16, 90), 16), np.rot90(picture[12:28, 22:38]))


def test_pictures_without_a_face_have_no_signal():
    random = np.random.default_rng(0)
    noise = [random.integers(0, 256, (*shape, 3), np.uint8) for shape in [(1, 1), (2, 900), (48, 48), (480, 640)]]
    parts = [image[top:, left:] for image in load_sample_images().images for top in (0, 150) for left in (0, 150, 300)]
    with pytest.raises(NoSignal, match="no face"):
        list(face_crops([scene(), *noise, *parts], 32))


def test_threads_get_the_same_answers():
    pictures = [portrait(turned, 0.5) for turned in range(-8, 8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(find_face, pictures)) == [find_face(picture) for picture in pictures]


@pytest.mark.parametrize(
    "clips", ["as-released/ravdess/*/01-*", "as-released/cremad/*/*.flv", "ravdess/*/*8-02-02-02-?2.*"]
)
def test_every_frame_of_real_clips_has_a_face(shared_data, clips):
    frames = [list(FileRecording(video=(path,)).frames(0.64)) for path in shared_data.glob(clips)]
    assert frames
    assert [len(list(face_crops(clip, 32))) for clip in frames] == [len(clip) for clip in frames]
