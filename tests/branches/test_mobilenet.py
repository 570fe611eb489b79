import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from fl_aver.branches.mobilenet import MobileNet
from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording
from fl_aver.features.pretrained import pretrained_file
from tests.clips import write_video


def test_the_head_has_the_published_size():
    assert sum(parameter.numel() for parameter in MobileNet().network(6).parameters()) == 376_326


@pytest.mark.parametrize("blocks", [0, 2])
def test_front_end_and_network_together_are_the_pretrained_model(tmp_path, blocks):
    branch = MobileNet(mode="federated", trainable_blocks=blocks)
    recording = FileRecording(video=(write_video(tmp_path / "clip.mp4", seconds=0.8),))
    frames = torch.tensor(np.concatenate(list(branch.front_end().cut(recording))))
    assert frames.shape == (3, 224, 224, 3)

    whole = timm.create_model("mobilenetv2_100").eval()
    whole.load_state_dict(load_file(pretrained_file(branch.weights)))
    mean, deviation = (torch.tensor(whole.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = whole.forward_features(((frames / 255 - mean) / deviation).permute(0, 3, 1, 2)).flatten(1)
        found = branch.network(6).eval().embed(branch.front_end().encoder().eval()(frames))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("content", "message"), [(None, "No pretrained weights"), (b"junk", "is not a safetensors")])
def test_missing_weights_are_an_error_and_never_random(tmp_path, content, message):
    if content:
        (tmp_path / "w.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        MobileNet(weights=str(tmp_path / "w.safetensors")).front_end().encoder()
