"""transformers can download kernels and run them. Building a model must do neither, whatever its files ask for."""

import json
import socket

import numpy as np
import pytest

from fl_aver.branches.hub import HubAudio, HubText
from fl_aver.errors import UserError
from fl_aver.features.pretrained import pretrained_file
from fl_aver.features.recogniser import _FILES, _load, recognise

CODE = {
    "attn_implementation": "lab/attention",
    "_attn_implementation": "lab/attention",
    "quantization_config": {"quant_method": "eetq"},
    "auto_map": {"AutoProcessor": "lab/own--own.Processor"},
}


@pytest.fixture
def whisper():
    """The folder of a model that is in the hub's cache."""
    return [pretrained_file("openai/whisper-tiny", name) for name in (*_FILES, "model.safetensors")][-1].parent


@pytest.fixture
def offline(whisper, monkeypatch):
    asked = []

    def refuse(*address, **_):
        asked.append(address)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not asked


@pytest.mark.parametrize("asks_for_code", [False, True])
def test_a_model_that_is_here_opens_no_connection_and_uses_no_kernel(whisper, offline, tmp_path, asks_for_code):
    weights = str(tmp_path) if asks_for_code else "openai/whisper-tiny"
    for file in whisper.iterdir():
        if file.name in ("config.json", "preprocessor_config.json"):
            (tmp_path / file.name).write_text(json.dumps(json.loads(file.read_bytes()) | CODE))
        else:
            (tmp_path / file.name).symlink_to(file)
    front_end = HubAudio(weights=weights).front_end()
    front_end.weights_digest()
    assert not front_end.encoder().model.use_kernels
    recognise(np.zeros(1600, np.float32), 16_000, weights, "en")
    assert not _load(weights)[1].use_kernels


@pytest.mark.parametrize("kind", ["yoso", "mra", "rwkv"])
def test_a_kind_that_downloads_its_own_kernel_is_refused(offline, tmp_path, kind):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(UserError, match="never runs a model's own code"):
        HubText(weights=str(tmp_path)).network(2)
