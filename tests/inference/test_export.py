import json
import shutil

import numpy as np
import pytest
import torch

pytest.importorskip("onnxruntime")

from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording
from fl_aver.inference.export import export_model
from fl_aver.inference.graphs import traced
from fl_aver.inference.int8 import quantised
from fl_aver.inference.onnx_engine import runner
from fl_aver.inference.predictor import load_model
from tests.clips import write_media
from tests.inference.untrained import export_untrained
from tests.portrait import portrait


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


@pytest.fixture
def person(clip, tmp_path):
    pictures = [(step / 3, portrait(turned=step, scale=0.25)) for step in range(5)]
    path = write_media(tmp_path / "person.mp4", FileRecording(clip).sound(16_000), pictures=pictures)
    return FileRecording(path, (path,), "Nobody has said these words before.")


# minilm and the learned fusions are exported in tests/branches/test_mmer.py.
@pytest.mark.parametrize(
    ("overrides", "most_megabytes", "weights"),
    [
        (
            ["experiment=best", "audio.precision=float32"],
            15,
            "openai/whisper-base: Apache-2.0",
        ),
        (["audio=cnn", "video=mobilenet", "video.mode=federated", "video.trainable_blocks=1"], 10, "timm/mobilenetv2"),
        (["audio=mel_cnn", "video=fer_lstm", "text=cnn_lstm"], 6, ""),
        (
            ["experiment=best_descent", "audio=none", "video.trainable_blocks=1"],
            2,
            "timm/mobilenetv2",
        ),
    ],
)
def test_shipped_branches_give_the_same_answers_in_onnx(overrides, most_megabytes, weights, person, tmp_path):
    export = export_untrained(tmp_path, *overrides)
    model = load_model(tmp_path / "model")
    expected = model.predict(person).branches
    assert tuple(expected) == model.modalities
    for precision, tolerance in (("float", 1e-4), ("int8", 0.02)):
        found = load_model(export / precision).predict(person).branches
        assert found == {name: pytest.approx(row, abs=tolerance) for name, row in expected.items()}
    assert megabytes(export / "int8") < most_megabytes
    assert weights in (export / "MODEL_CARD.md").read_text().replace("\\", "")


@pytest.mark.parametrize("shape", [(5, 600), (2, 7, 600)], ids=["stored in 8 bits", "multiplied in 8 bits"])
def test_int8_is_a_quarter_of_the_size_and_keeps_small_outputs_exact(shape):
    torch.manual_seed(0)
    layer, batch = torch.nn.Linear(600, 600, bias=len(shape) == 2), torch.randn(shape)
    with torch.no_grad():
        layer.weight *= torch.logspace(0, 3, 600)[:, None]
        layer.weight[0] = 0
        expected = layer(batch).numpy()
    graph = traced(layer, [batch.numpy()], "A layer")
    assert len(small := quantised(graph)) < 0.26 * len(graph)
    assert (abs(runner(small)(batch.numpy()) - expected) <= 0.04 * np.logspace(0, 3, 600)).all()


def test_a_network_that_tracing_would_change_is_refused():
    class Branching(torch.nn.Module):
        def forward(self, rows):
            return rows if len(rows) > 1 else -rows

    with pytest.raises(UserError, match=r"The own network .* must not branch"):
        traced(Branching(), [np.ones((2, 3), np.float32), np.ones((1, 3), np.float32)], "The own network")


def test_the_card_states_data_protocol_scores_licences_and_limits(run, exported):
    card = (exported / "MODEL_CARD.md").read_text()
    (fused,) = [score for score in run.summary["scores"] if score["branch"] == "fused"]
    assert f"| federated | fused | {fused['accuracy']:.1%} | {fused['uar']:.1%} | {fused['f1']:.1%} |" in card
    for fact in ("Synthetic demo corpus: MIT", "fl-aver: MIT", "speaker-dependent", "The default is 1", "consent"):
        assert fact in card
    assert (exported / "int8/MODEL_CARD.md").read_text() == card


def test_one_client_can_be_exported_alone_and_labels_stay_text(model_copy, clip, tmp_path):
    fields = json.loads((model_copy / "model.json").read_text())
    fields["classes"][0] = "<img src=x>\n# [a](b)"
    (model_copy / "model.json").write_text(json.dumps(fields))
    export_model(model_copy, tmp_path / "out", client="3")
    assert sorted(path.name for path in tmp_path.glob("out/int8/*.onnx")) == ["audio-0.onnx", "video-0.onnx"]
    assert r"Classes: \<img src=x\> # \[a\](b), " in (tmp_path / "out/MODEL_CARD.md").read_text()
    found, own = (
        load_model(*given).predict(FileRecording(None, (clip,))) for given in ([tmp_path / "out"], [model_copy, "3"])
    )
    assert found.probabilities == pytest.approx(own.probabilities, abs=1e-5)


def test_only_an_earlier_export_is_ever_replaced(run, exported, tmp_path):
    again = shutil.copytree(exported, tmp_path / "again")
    for clutter in (".DS_Store", "._model.json", "Thumbs.db"):
        (again / "int8" / clutter).touch()
    export_model(run.folder, again, client="2")
    assert load_model(again).bundle.clients == ("2",)
    (again / "int8/notes.txt").write_text("mine")
    (tmp_path / "MODEL_CARD.md").write_text("mine")
    for taken in (again, tmp_path, tmp_path / "MODEL_CARD.md", run.folder, run.folder / "model"):
        with pytest.raises(UserError, match="Give a new folder"):
            export_model(run.folder, taken)
    with pytest.raises(UserError, match="an export already"):
        export_model(exported, tmp_path / "twice")


@pytest.mark.parametrize("name", ["int8/.git/HEAD", "float/.notes", "MODEL_CARD.md", "int8/MODEL_CARD.md"])
def test_what_a_user_added_to_an_export_is_never_lost(run, exported, name, tmp_path):
    own = shutil.copytree(exported, tmp_path / "again") / name
    own.parent.mkdir(exist_ok=True)
    own.write_text("mine")
    with pytest.raises(UserError, match="Give a new folder"):
        export_model(run.folder, tmp_path / "again")
    assert own.read_text() == "mine"
