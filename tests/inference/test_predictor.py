import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.features.media import BufferedRecording, FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.inference.probes import probes
from fl_aver.tensors import save_tensors


def edit(folder, change):
    fields = json.loads((folder / "model.json").read_text())
    change(fields)
    (folder / "model.json").write_text(json.dumps(fields))


@pytest.mark.parametrize("kind", ["run", "export"])
def test_a_runs_test_clips_get_the_runs_own_predictions(run, clips, kind, request):
    path = run.folder if kind == "run" else request.getfixturevalue("exported") / "float"
    assert run.predictions["client"].nunique() == 3
    for client, rows in run.predictions.groupby("client"):
        model = load_model(path, client)
        for name, own in rows.groupby("utterance"):
            prediction = model.predict(FileRecording(clips[name], (clips[name],)))
            found = prediction.branches | {"fused": prediction.probabilities}
            assert list(found) == list(own["branch"]) == ["audio", "video", "fused"]
            expected = own[[f"p_{emotion}" for emotion in model.classes]]
            np.testing.assert_allclose([list(row.values()) for row in found.values()], expected, atol=1e-5)


def test_the_model_folder_stands_alone(run, model_copy, clip):
    recording = FileRecording(clip, (clip,))
    expected = load_model(run.folder).predict(recording)
    assert load_model(model_copy).predict(recording) == expected
    assert load_model(model_copy / "model.json").predict(recording) == expected


def test_a_missing_modality_leaves_the_decision_to_the_other(run, clip):
    prediction = load_model(run.folder).predict(FileRecording(audio=clip))
    assert (prediction.modalities, prediction.no_signal) == (["audio"], {"video": "no picture"})
    assert prediction.probabilities == pytest.approx(prediction.branches["audio"])
    assert load_model(run.folder).predict(FileRecording(clip, (clip,)), absent={"video": "no picture"}) == prediction


def test_hiss_before_a_covered_lens_is_no_signal(run):
    random = np.random.default_rng(0)
    dark = [(step / 3, random.integers(0, 20, (120, 160, 3), np.uint8)) for step in range(6)]
    recording = BufferedRecording(random.normal(0, 0.1, 32_000), 16_000, dark)
    prediction = load_model(run.folder).predict(recording)
    assert (prediction.emotion, prediction.probabilities, prediction.modalities) == (None, {}, [])
    assert prediction.no_signal == {"audio": "only a steady noise", "video": "a blank picture"}
    assert load_model(run.folder, checked=False).predict(recording).modalities == ["audio", "video"]


def test_the_default_client_is_the_first_that_has_every_branch(model_copy, clip):
    assert load_model(model_copy).client == "1"
    edit(model_copy, lambda fields: fields["branches"]["video"]["weights"].pop("1"))
    assert load_model(model_copy).client == "2"
    assert load_model(model_copy, "1").predict(FileRecording(clip, (clip,))).modalities == ["audio"]
    with pytest.raises(UserError, match=r"no client 'nobody'\. Choose from: 1, 2, 3"):
        load_model(model_copy, "nobody")


@pytest.mark.parametrize("name", ["../audio-0.safetensors", "/audio-0.safetensors", "..", "a\\b", "C:a", "", "a\n"])
def test_file_names_cannot_leave_the_folder(model_copy, name):
    shutil.copy(model_copy / "audio-0.safetensors", model_copy.parent)
    edit(model_copy, lambda fields: fields["branches"]["audio"]["weights"].update({"1": [name]}))
    with pytest.raises(UserError, match=r"has a bad branches\.audio\.weights"):
        load_model(model_copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.update(format=99, novelty=True), "has format 99.*Upgrade"),
        (lambda fields: fields.pop("format"), "damaged"),
        (lambda fields: fields.update(classes=[]), "bad classes"),
        (lambda fields: fields["classes"].pop(), "do not fit"),
        (lambda fields: fields["clients"].insert(0, "4") or fields["branches"].clear(), "bad branches"),
        (lambda fields: fields["branches"]["audio"].update(branch=3), "damaged"),
        (lambda fields: fields["branches"]["audio"]["branch"].update(_target_="pathlib.Path"), "must be a subclass"),
        (lambda fields: fields["branches"]["audio"]["branch"].update(_target_="lab.Own"), "package installed"),
    ],
)
def test_a_bad_manifest_is_explained(model_copy, change, message):
    edit(model_copy, change)
    with pytest.raises(UserError, match=message):
        load_model(model_copy)


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.parametrize("pattern", ["model.json", "audio-0.*"])
@pytest.mark.parametrize("damage", ["cut", "changed", "removed"])
def test_a_damaged_file_is_explained(run, kind, pattern, damage, request, tmp_path):
    source = run.folder / "model" if kind == "run" else request.getfixturevalue("exported") / "int8"
    (path,) = shutil.copytree(source, tmp_path / "copy").glob(pattern)
    content = path.read_bytes()
    path.unlink()
    if damage != "removed":
        path.write_bytes(content[:-9] + (b"" if damage == "cut" else b"\xff" + content[-8:]))
    with pytest.raises(UserError, match=r"The model is damaged|No model in"):
        load_model(path.parent)


def test_a_model_of_format_1_still_opens(tmp_path):
    """The fixture keeps the tensors' names and shapes. All are zero here but the bias, which is therefore the score."""
    folder = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "model")
    for name, shapes in json.loads((folder / "shapes.json").read_text()).items():
        tensors = {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}
        if "head.bias" in tensors:
            tensors |= {"head.bias": np.log([1, 3], dtype=np.float32)}
            tensors["standardiser.scale"] += 1
        save_tensors(folder / name, tensors)
    assert load_model(folder).predict(probes()[0]).probabilities == pytest.approx({"anger": 0.25, "fear": 0.75})
