import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from fl_aver.branches.hub import HubAudio, HubText
from fl_aver.branches.whisper import Whisper
from fl_aver.errors import UserError
from fl_aver.features.cache import FeatureCache
from fl_aver.features.encoding import encode_with
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording
from fl_aver.inference.probes import probes

SOUND = np.random.default_rng(0).normal(0.02, 0.1, 9000).astype(np.float32)


def encoded(branch, batch):
    return encode_with(branch.front_end().encoder())(batch)[0]


def means(*layers):
    """Two layers of one width take turns."""
    return torch.stack([layer.flatten(0, -2).mean(0) for layer in layers], dim=1).flatten().detach().numpy()


@pytest.mark.parametrize("family", ["wav2vec2", "hubert", "wavlm"])
def test_speech_features_are_those_of_transformers(branch_of, family):
    branch = branch_of(family, layers=[2, 1], pooling="mean")
    inputs = hf.AutoFeatureExtractor.from_pretrained(branch.weights)(SOUND, sampling_rate=16000, return_tensors="pt")
    states = hf.AutoModel.from_pretrained(branch.weights)(**inputs, output_hidden_states=True).hidden_states
    found = encoded(branch, branch.front_end().prepared(SOUND)[None])
    np.testing.assert_allclose(found, means(states[1], states[2]), atol=1e-5)


def test_whisper_features_are_those_of_transformers_on_30_seconds(branch_of):
    branch, sound = branch_of("whisper", layers=2, pooling="mean"), np.resize(SOUND, 30 * 16000)
    inputs = hf.AutoFeatureExtractor.from_pretrained(branch.weights)(sound, sampling_rate=16000, return_tensors="pt")
    states = hf.AutoModel.from_pretrained(branch.weights).encoder(**inputs, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(encoded(branch, branch.front_end().prepared(sound)[None]), means(states[2]), atol=1e-4)


def test_whispers_units_by_name_are_those_of_the_whisper_branch():
    own = Whisper(size="tiny", layers=2, pooled_layers=2)
    named = HubAudio(weights="openai/whisper-tiny", layers=[1, 2], reads="units", pooling="mean", precision="float32")
    batch = next(own.front_end().cut(probes()[0]))
    np.testing.assert_allclose(encoded(named, batch), encoded(own, batch), atol=2e-3)


@pytest.mark.parametrize("family", ["vit", "dinov2", "resnet", "test_resnet", "test_vit"])
def test_picture_features_are_those_of_the_library(branch_of, family):
    branch = branch_of(family, layers=2, pooling="mean")
    # Smooth, so that the way of resizing does not matter.
    picture = (np.add.outer(np.arange(128), np.arange(128))[..., None] * (0.3, 0.6, 0.9)).round().astype(np.uint8)
    if family.startswith("test_"):
        model = timm.create_model(f"local-dir:{branch.weights}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
        inputs = prepare(torch.tensor(picture).permute(2, 0, 1) / 255)[None]
        state = model.blocks[:2](model._pos_embed(model.patch_embed(inputs))) if family == "test_vit" else None
        state = model.forward_intermediates(inputs)[1][1] if state is None else state
    else:
        inputs = hf.AutoImageProcessor.from_pretrained(branch.weights)(picture, return_tensors="pt")
        state = hf.AutoModel.from_pretrained(branch.weights)(**inputs, output_hidden_states=True).hidden_states[2]
    expected = means(state.movedim(1, -1) if state.ndim == 4 else state)
    assert np.linalg.norm(encoded(branch, picture[None, None]) - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_text_features_are_those_of_transformers(branch_of, family):
    branch = branch_of(family, pooling="mean")
    (ids,) = branch.front_end().cut(BufferedRecording(transcript="i am so glad"))
    assert ids.tolist() == [[1, 3, 4, 5, 7, 2]]
    expected = hf.AutoModel.from_pretrained(branch.weights)(torch.tensor(ids)).last_hidden_state
    np.testing.assert_allclose(encoded(branch, ids), means(expected), atol=1e-5)


def test_a_long_text_is_read_whole_and_an_empty_one_not_at_all(branch_of):
    front_end = branch_of("roberta").front_end()
    batches = list(front_end.cut(BufferedRecording(transcript="glad " * 100)))
    assert sum(np.count_nonzero(batch == 7) for batch in batches) == 100
    assert len(front_end.windows(batches, encode_with(front_end.encoder()))) == 3
    with pytest.raises(NoSignal):
        list(branch_of("roberta", recogniser=None).front_end().cut(BufferedRecording(transcript=" ")))


@pytest.mark.parametrize("family", ["wavlm", "resnet"])
def test_chosen_layers_come_out_of_the_cached_ones(branch_of, family):
    front_end = branch_of(family, layers=[1, 3], pooling=["mean", "deviation", "trend"]).front_end()
    own, whole = (f.windows(f.cut(probes()[0]), encode_with(f.encoder())) for f in (front_end, front_end.cached_as()))
    np.testing.assert_array_equal(front_end.from_cached(whole), own)


@pytest.mark.parametrize("family", ["wavlm", "whisper", "vit", "bert"])
def test_bfloat16_gives_nearly_the_same_features(branch_of, family):
    front_end = branch_of(family).front_end()
    batch, encoder = next(front_end.cut(probes()[0])), front_end.encoder()
    exact, rounded = (encode_with(encoder, arithmetic)(batch) for arithmetic in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


def test_processors_share_features_only_if_they_compute_alike(branch_of, tmp_path, monkeypatch):
    def keys(offered):
        monkeypatch.setattr("fl_aver.branches.hub.reading.offers_bfloat16", lambda: offered)
        return [FeatureCache(branch_of("bert", precision=p).front_end(), tmp_path).key for p in ("auto", "float32")]

    assert [one == other for one, other in zip(keys(True), keys(False), strict=True)] == [False, True]


@pytest.mark.parametrize("library", ["transformers", "timm", "tokenizers", "peft"])
def test_the_cache_key_follows_the_libraries(branch_of, library, tmp_path, monkeypatch):
    front_end = branch_of("bert").front_end()
    before = front_end.weights_digest()
    (info := tmp_path / f"{library}-99.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {library}\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert front_end.weights_digest() != before


@pytest.fixture
def folder(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model("wavlm"), tmp_path / "model"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("layout", ["shards", "pickle"])
def test_weights_may_be_in_shards_or_in_pytorchs_format(branch_of, folder, layout):
    usual = branch_of("wavlm")
    (folder / "model.safetensors").unlink()
    model = hf.AutoModel.from_pretrained(usual.weights)
    if layout == "shards":
        model.save_pretrained(folder, max_shard_size="10KB")
    else:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    found = encoded(branch_of("wavlm", weights=str(folder)), SOUND[None])
    np.testing.assert_array_equal(found, encoded(usual, SOUND[None]))


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_models_own_code_is_never_run(folder):
    mark = folder / "ran"
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    edit(folder / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    HubAudio(weights=str(folder)).front_end().encoder()
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Touching(mark)}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="holds more than tensors"):
        HubAudio(weights=str(folder)).front_end().encoder()
    edit(folder / "config.json", model_type="own")
    with pytest.raises(UserError, match="never runs a model's own code"):
        HubAudio(weights=f"{folder}/").front_end().encoder()
    assert not mark.exists()


def without_a_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["encoder.layers.0.attention.q_proj.weight"]
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_a_tensor, "lack 1 of the tensors"),
        (lambda folder: edit(folder / "config.json", intermediate_size=32), "Cannot use"),
        (lambda folder: edit(folder / "preprocessor_config.json", sampling_rate=8000), "16 kHz"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "has no preprocessor_config.json"),
        (lambda folder: (folder / "config.json").write_text("["), "is damaged"),
        (lambda folder: (folder / "model.safetensors").write_text("cut short"), "is damaged"),
        (shutil.rmtree, "Check the name"),
    ],
)
def test_a_spoilt_folder_is_explained(folder, spoil, message):
    spoil(folder)
    with pytest.raises(UserError, match=message):
        HubAudio(weights=str(folder)).front_end().encoder()


def test_wrong_settings_are_explained(branch_of, tiny_model):
    with pytest.raises(UserError, match=r"audio\.layers from 1 to 3"):
        branch_of("wavlm", layers=[4]).front_end().cached_as()
    with pytest.raises(UserError, match="with audio=hub"):
        HubText(weights=str(tiny_model("wavlm"))).network(2)
    with pytest.raises(UserError, match="no feed-forward units"):
        branch_of("resnet", reads="units").network(2)
    with pytest.raises(UserError, match="use audio=hub"):
        Whisper(weights=str(tiny_model("wav2vec2"))).front_end().encoder()
