from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from fl_aver.features.face_finder import DEFAULT_FINDER, FaceFinder, find_face
from fl_aver.features.face_tracking import Template
from fl_aver.features.faces import Face, crop_face
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording, FileRecording
from fl_aver.features.people import follow
from fl_aver.overrides import load_study
from fl_aver.settings import settings
from tests.portrait import NOSE, portrait


def person(pictures, tracking=True, finder=DEFAULT_FINDER):
    return follow(BufferedRecording(pictures=list(enumerate(pictures))), finder, 32, tracking)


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


@pytest.mark.parametrize("tracking", [False, True])
def test_a_head_that_tilts_is_cropped_upright(tracking):
    upright, *tilted = person([portrait(turned) for turned in (0, 10, 20, 30, 15, 0, -15)], tracking).crops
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
        person([scene(), *noise, *parts])


def test_a_face_is_found_in_dim_light():
    face = find_face(scene((700, portrait())) // 8)
    assert (face.x, face.y) == pytest.approx((700 + NOSE[0], NOSE[1]), abs=12)


@pytest.mark.parametrize("tracking", [False, True])
def test_a_small_face_that_is_alone_for_a_moment_does_not_take_over(tracking):
    small, main = (0, portrait(scale=0.45)), (700, portrait())
    found = person([scene(small), scene(small, main), scene(small, main), scene(small), scene(small, main)], tracking)
    assert (len(found.crops), found.faces) == (3, 2)
    left, top, width, height = found.box
    assert (1280 * (left + width / 2), 720 * (top + height / 2)) == pytest.approx((700 + NOSE[0], NOSE[1]), abs=12)


def test_a_large_face_that_passes_by_does_not_take_over():
    main, passing = (0, portrait(scale=0.6)), (700, portrait())
    found = person([scene(main, passing), *[scene(main)] * 3])
    assert (len(found.crops), found.faces) == (4, 2)
    assert found.box[0] < 0.2


def test_somebody_who_jumps_across_the_picture_is_still_one_person():
    found = person([scene((0, portrait())), scene((700, portrait())), scene(), scene((300, portrait(scale=0.9)))])
    assert (len(found.crops), found.faces) == (3, 1)


def test_tracking_follows_a_shift_and_a_turn_and_lets_go_of_a_face_that_has_left():
    first = find_face(portrait())
    template = Template(portrait(), first)
    face = template.find_near(np.roll(portrait(turned=8), (12, -20), axis=(0, 1)), first)
    assert (face.x, face.y, face.roll) == pytest.approx((first.x - 20, first.y + 12, first.roll + 8), abs=2.5)
    assert template.find_near(scene(), first) is None
    assert template.find_near(portrait()[::-1], first) is None


@settings
class Middle(FaceFinder):
    share: float

    def find(self, picture, smallest=0.0):
        yield Face(picture.shape[1] / 2, picture.shape[0] / 2, self.share * len(picture))


def test_a_finder_is_a_plug_in():
    study = load_study(["video=face", f"video.finder._target_={__name__}.Middle", "+video.finder.share=0.5"])
    pictures = list(enumerate(np.random.default_rng(0).integers(0, 256, (2, 256, 256, 3), np.uint8)))
    found = study.video.front_end().person(BufferedRecording(pictures=pictures))
    np.testing.assert_array_equal(found.crops, [picture[64:192, 64:192] for _, picture in pictures])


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
    assert [len(person(clip).crops) for clip in frames] == [len(clip) for clip in frames]
