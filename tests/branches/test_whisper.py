import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fl_aver.branches.whisper import Whisper
from fl_aver.branches.whisper.front_end import whisper_input
from fl_aver.branches.whisper.perturbation import perturbed
from fl_aver.errors import UserError
from fl_aver.features.encoding import encode_with
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording, FileRecording
from tests.clips import tone, write_media
from tests.sounds import NOT_SPEECH, click, hush, speech


def test_matches_the_reference_implementation(tmp_path):
    transformers = pytest.importorskip("transformers")
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    torch.manual_seed(0)
    config = transformers.WhisperConfig(encoder_layers=3, max_source_positions=50, init_std=0.05)
    reference, hidden = WhisperEncoder(config).eval(), []
    for layer in reference.layers[1:]:
        layer.fc2.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0].mean(dim=1)))
    save_file(reference.state_dict(prefix="model.encoder."), tmp_path / "model.safetensors")
    samples = tone(1) + np.random.default_rng(0).normal(0, 0.01, 16_000).astype(np.float32)
    spectrogram = transformers.WhisperFeatureExtractor(chunk_length=1)(samples, sampling_rate=16_000).input_features

    np.testing.assert_allclose(whisper_input(samples), spectrogram[0], atol=1e-4)
    with torch.no_grad():
        reference(torch.tensor(np.array(spectrogram)))
        ours = Whisper(size="tiny", weights=str(tmp_path)).front_end().encoder()(torch.tensor(np.array(spectrogram)))
    torch.testing.assert_close(ours, torch.stack(hidden, dim=2).flatten(1), atol=1e-4, rtol=1e-4)
    with pytest.raises(UserError, match="width 512"):
        Whisper(weights=str(tmp_path)).front_end().encoder()


@pytest.mark.parametrize(("seconds", "windows"), [(0.02, 1), (8, 1), (8.1, 2)])
def test_speech_of_any_length_gives_windows_of_one_shape(seconds, windows):
    front_end = Whisper(size="tiny", weights="./absent", layers=1, pooled_layers=1).front_end()
    encode = encode_with(front_end.encoder(pretrained=False))
    features = front_end.windows(front_end.cut(BufferedRecording(tone(seconds))), encode)
    assert features.shape == (windows, front_end.features)
    assert np.isfinite(features).all()


def test_gain_and_surrounding_silence_change_nothing():
    speech = np.pad(tone(1) * np.hanning(16_000), 3200)
    cut = Whisper().front_end().cut
    (usual,), (other,) = cut(BufferedRecording(speech)), cut(BufferedRecording(np.pad(speech, 16_000) / 30))
    np.testing.assert_allclose(other, usual, atol=1e-2)


@pytest.mark.parametrize("fields", [{"size": "tiny", "layers": 5}, {"layers": 1}])
def test_layers_that_do_not_exist_are_refused(fields):
    with pytest.raises(UserError, match=r"audio\.layers"):
        Whisper(**fields)


@pytest.mark.parametrize("height", [0.05, 0.9])
def test_a_click_before_or_after_the_speech_changes_nothing(height):
    cut = Whisper(voice_detector=True).front_end().cut
    (clean,) = cut(BufferedRecording(np.concatenate([hush(1.28), speech(), hush(1)])))
    parts = [hush(0.255), click(height), hush(1), speech(), hush(0.8), click(height), hush(0.2)]
    (clicked,) = cut(BufferedRecording(np.concatenate(parts)))
    assert clicked.shape == clean.shape
    assert np.abs(clicked - clean).mean() < 0.01


def test_a_take_without_a_voice_is_not_trained_on():
    with pytest.raises(NoSignal, match="no voice"):
        list(Whisper(voice_detector=True).front_end().cut(BufferedRecording(NOT_SPEECH["keys"])))


def test_copies_follow_from_the_sound_and_not_from_its_name(tmp_path):
    front_end = Whisper(voice_detector=True, copies=3).front_end()
    paths = [
        write_media(tmp_path / name, gain * speech()) for name, gain in (("a.wav", 1), ("b.wav", 1), ("c.wav", 0.9))
    ]
    first, renamed, other = ([batch.tobytes() for batch in front_end.cut_copies(FileRecording(path))] for path in paths)
    assert first == renamed
    assert len({*first, *other, *(batch.tobytes() for batch in front_end.cut(FileRecording(paths[0])))}) == 7


@pytest.mark.parametrize("seconds", [0.02, 0.3, 2.3])
def test_every_perturbation_gives_finite_sound_of_the_same_length(seconds):
    samples = speech()[-round(seconds * 16_000) :]
    for seed in range(40):
        copy = perturbed(samples, 16_000, np.random.default_rng(seed))
        assert (copy.shape, copy.dtype) == (samples.shape, np.float32)
        assert np.abs(copy).max() <= 1


@pytest.mark.parametrize(("precision", "least", "most"), [("float32", 0, 1e-5), ("auto", 1e-3, 0.05)])
def test_the_cpu_kernels_stay_near_to_the_plain_layers(precision, least, most):
    front_end = Whisper(precision=precision).front_end()
    encoder, (batch,) = front_end.encoder(), front_end.cut(BufferedRecording(speech()))
    found = encode_with(encoder, front_end.arithmetic)(batch)
    exact = encoder(torch.tensor(batch)).detach().numpy()
    assert least <= np.linalg.norm(found - exact) / np.linalg.norm(exact) <= most
