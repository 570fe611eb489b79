import numpy as np
import pytest
import torch

from fl_aver.branches.face import Face
from fl_aver.branches.face.encoder import BothViews, OverTime, split_face_encoder
from fl_aver.branches.face.front_end import FEATURES
from fl_aver.branches.mobilenet.encoder import FrozenTrunk, split_mobilenet
from fl_aver.branches.whisper import Whisper
from fl_aver.errors import UserError
from fl_aver.features.encoding import encode_with
from fl_aver.features.media import BufferedRecording
from fl_aver.features.remembering import Remembering
from tests.portrait import portrait

CROPS = torch.randint(256, (1, 8, 128, 128, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.fixture(scope="module")
def encoder():
    return Face().front_end().encoder()


@pytest.mark.parametrize(("frames", "windows"), [(1, 1), (26, 2)])
def test_frames_without_a_face_are_left_out(encoder, frames, windows):
    face, front_end = portrait(scale=0.3), Face().front_end()
    recording = BufferedRecording(pictures=list(enumerate([np.zeros_like(face), *[face] * frames])))
    batches = list(front_end.cut(recording))
    assert sum(batch.shape[1] for batch in batches) == frames
    features = front_end.windows(batches, encode_with(encoder))
    assert features.shape == (windows, FEATURES)
    assert np.isfinite(features).all()


@torch.no_grad()
def test_a_mirrored_camera_gives_the_same_features(encoder):
    torch.testing.assert_close(encoder(CROPS.flip(3)), encoder(CROPS), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_the_cpu_kernels_change_nothing(encoder):
    crops = CROPS[:, :2]
    np.testing.assert_allclose(encode_with(encoder)(crops.numpy()), encoder(crops), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_folding_the_normalisation_changes_nothing(encoder):
    unfolded = BothViews(FrozenTrunk(split_mobilenet(Face().weights, 3)[0])).eval()
    torch.testing.assert_close(encoder(CROPS), OverTime()(unfolded(CROPS)), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("blocks", [1, 2])
@torch.no_grad()
def test_trainable_blocks_start_as_the_frozen_ones(encoder, blocks):
    frozen, trainable = split_face_encoder(Face().weights, blocks)
    torch.testing.assert_close(trainable(frozen(CROPS)), encoder(CROPS), atol=1e-3, rtol=1e-3)
    assert frozen(CROPS[:, :1]).shape == frozen(CROPS[:, :5]).shape == frozen(CROPS).shape


def test_a_saved_encoder_loads_without_the_pretrained_weights(encoder):
    blank = Face(weights="./absent").front_end().encoder(pretrained=False)
    blank.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(blank(CROPS[:, :2]), encoder(CROPS[:, :2]))


def test_trainable_blocks_need_gradient_descent():
    with pytest.raises(UserError, match=r"video\.solver=descent"):
        Face(trainable_blocks=1)


def test_copies_repeat_differ_and_need_no_second_search():
    class Counted(BufferedRecording):
        def frames(self, every, size=None):
            walks.append(every)
            return super().frames(every, size)

    walks, front_end = [], Face(copies=8, tracking=True, levelling=True).front_end()
    recording = Remembering(Counted(pictures=[(step, portrait(turned=step, scale=0.3)) for step in range(3)]))
    batches = [*front_end.cut(recording), *front_end.cut_copies(recording)]
    assert {(batch.shape, batch.dtype.name) for batch in batches} == {((1, 3, 128, 128, 3), "uint8")}
    assert len({batch.tobytes() for batch in batches}) == 9
    np.testing.assert_array_equal(list(front_end.cut_copies(recording)), batches[1:])
    assert len(walks) == 1


def test_levelling_undoes_dim_light():
    cut = Face(levelling=True).front_end().cut
    (usual,), (dim,) = (cut(BufferedRecording(pictures=[(0, portrait() // gain)])) for gain in (1, 3))
    assert (dim.mean(), dim.std()) == pytest.approx((usual.mean(), usual.std()), abs=3)


def test_a_model_that_names_no_newer_setting_gets_the_front_end_that_it_was_trained_with():
    face, speech = Face().front_end(), Whisper().front_end()
    assert not any((face.tracking, face.levelling, speech.voice_detector))
    assert speech.arithmetic == "float32"
