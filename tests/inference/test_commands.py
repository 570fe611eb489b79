import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile
from typer.testing import CliRunner

from fl_aver.cli import app
from fl_aver.features.media import FileRecording
from fl_aver.inference.answers import predict_files
from fl_aver.inference.predictor import load_model
from tests.clips import write_media, write_picture

RATE = 8000
ROOT = Path(__file__).parents[2]
# Runs the command where the large packages cannot be imported, as on a small device.
SMALL_DEVICE = """
import os, sys
for name in "torch flwr hydra omegaconf pandas scipy sklearn timm onnx matplotlib huggingface_hub transformers".split():
    sys.modules[name] = None

def check(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    if event == "import" and arguments[0] == "numpy" and sys.argv[1] == "predict":
        assert os.environ["OPENBLAS_NUM_THREADS"]

sys.addaudithook(check)
from fl_aver.cli import main
main()
"""


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def on_a_small_device(*arguments):
    command = [sys.executable, "-c", SMALL_DEVICE, *map(str, arguments)]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0", "PYTHONPATH": str(ROOT)}
    environment.pop("OPENBLAS_NUM_THREADS", None)
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_each_file_gets_a_line_and_a_bad_one_fails_the_command(run, clip, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:5000])
    (tmp_path / "stub.mp4").write_text("version https://git-lfs.github.com/spec/v1\n")
    wavfile.write(tmp_path / "huge.wav", RATE, FileRecording(clip).sound(RATE) * np.float32(1e30))
    bad = [tmp_path / name for name in ("empty.wav", "cut.mp4", "stub.mp4", "absent.wav", "huge.wav")]
    silent = write_media(tmp_path / "silent.wav", np.zeros(RATE, np.float32), RATE)
    result = predict(run.folder, *bad, clip, silent, "--json")
    *errors, good, nothing = lines(result)
    assert result.exit_code == 1
    assert [(line["path"], list(line)) for line in errors] == [(str(path), ["path", "error"]) for path in bad]
    assert "LFS" in errors[2]["error"]
    assert (good["path"], good["modalities"]) == (str(clip), ["audio", "video"])
    assert good["probabilities"][good["emotion"]] == max(good["probabilities"].values())
    assert sum(good["probabilities"].values()) == pytest.approx(1)
    assert (nothing["emotion"], nothing["no_signal"]) == (None, {"audio": "silence", "video": "no picture"})
    assert predict(run.folder, clip, silent).exit_code == 0


def test_a_folder_is_searched_and_its_clutter_is_passed_over(run, clip, tmp_path):
    (tmp_path / "a b/__MACOSX").mkdir(parents=True)
    for name in ("a b/é.MP4", "a b/._é.MP4", "a b/__MACOSX/é.MP4", "Thumbs.db", "notes.txt"):
        shutil.copy(clip, tmp_path / name)
    write_picture(tmp_path / "still.png", 5)
    write_media(tmp_path / "word.flac", FileRecording(clip).sound(96_000)[:19_200], 96_000)
    found = [(Path(line["path"]).name, line["modalities"]) for line in lines(predict(run.folder, tmp_path, "--json"))]
    assert found == [("é.MP4", ["audio", "video"]), ("still.png", ["video"]), ("word.flac", ["audio"])]
    (tmp_path / "none").mkdir()
    assert "holds no" in lines(predict(run.folder, tmp_path / "none", "--json"))[0]["error"]


def test_a_path_that_cannot_be_looked_at_does_not_stop_the_rest(run, clip):
    bad, good = predict_files(load_model(run.folder), ["long" * 100, clip])
    assert bad.error.startswith("cannot be read")
    assert good.prediction.emotion


def test_one_path_needs_no_list(run, clip, monkeypatch):
    monkeypatch.chdir(clip.parent)
    for path in (clip.name, clip):
        assert next(predict_files(load_model(run.folder), path)).path == Path(path)


def test_words_that_the_model_cannot_use_are_not_dropped_in_silence(run, clip):
    assert "--text is not used" in predict(run.folder, clip, "--text", "Hello").stderr
    assert "--text" not in predict(run.folder, clip).stderr


def test_the_default_client_is_stated_and_another_can_be_chosen(run, clip):
    default, chosen = predict(run.folder, clip, "--json"), predict(run.folder, clip, "--json", "--client", "2")
    assert "client '1'" in default.stderr
    assert "client" not in chosen.stderr
    first, second = lines(default)[0]["branches"], lines(chosen)[0]["branches"]
    assert first["audio"] == second["audio"]
    assert first["video"] != second["video"]


def test_a_name_cannot_send_codes_to_the_terminal(run, clip, tmp_path):
    result = predict(run.folder, shutil.copy(clip, tmp_path / "a\x1b[2J\nb.mp4"))
    assert len(result.stdout.splitlines()) == 1
    assert r"a\x1b[2J\nb.mp4: " in result.stdout


def test_a_timeline_follows_the_recording(run, clip, tmp_path):
    speech = np.resize(FileRecording(clip).sound(RATE), 3 * RATE)
    path = write_media(tmp_path / "talk.wav", np.concatenate([speech, 0 * speech] * 3), RATE)
    (line,) = lines(predict(run.folder, path, "--json"))
    assert [(step["start"], step["end"]) for step in line["timeline"]] == [(s, s + 3) for s in range(0, 18, 3)]
    assert [step["emotion"] is None for step in line["timeline"]] == [False, True] * 3
    assert len(lines(predict(run.folder, path, "--json", "--every", "9"))[0]["timeline"]) == 2
    assert "0:03.0  no signal (audio: silence; video: no picture)" in predict(run.folder, path).stdout


@pytest.mark.parametrize(("every", "steps"), [(0.3, 10), (0.6, 5)])
def test_a_model_of_real_voices_refuses_hiss_in_steps_of_any_length(model_copy, tmp_path, every, steps):
    manifest = model_copy / "model.json"
    manifest.write_text(manifest.read_text().replace('"synthetic": true', '"synthetic": false'))
    hiss = write_media(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, 3 * RATE), RATE)
    (answer,) = lines(predict(model_copy, hiss, "--every", every, "--json"))
    assert [step["emotion"] for step in answer["timeline"]] == [None] * steps


def test_a_long_recording_takes_no_more_memory_and_pauses_do_not_vote(run, clip, tmp_path):
    model, speech = load_model(run.folder), np.resize(FileRecording(clip).sound(RATE), 3 * RATE)
    peaks = []
    for minutes in (3, 12):
        path = write_media(tmp_path / "long.wav", np.tile(np.pad(speech, (0, 27 * RATE)), 2 * minutes), RATE)
        tracemalloc.start()
        (answer,) = predict_files(model, [path])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(answer.timeline) == 20 * minutes
        assert answer.prediction.probabilities == pytest.approx(answer.timeline[0].prediction.probabilities)
        assert answer.prediction.no_signal == {"video": "no picture"}
    assert peaks[1] < 1.2 * peaks[0]


def test_a_short_file_too_large_for_a_take_is_read_in_steps(run, clip, tmp_path):
    path = shutil.copy(clip, tmp_path / "large.mp4")
    # The rest of the file is a box of free space, which takes no room on the disk.
    with path.open("ab") as file:
        file.write(b"\0\0\0\0free")
        file.truncate(4_100_000_000)
    (answer,) = predict_files(load_model(run.folder), path)
    path.unlink()
    assert answer.prediction.modalities == ["audio", "video"]
    assert answer.prediction == answer.timeline[0].prediction


def test_an_export_needs_no_large_package_and_sends_no_telemetry(run, clip, tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.inference.untrained import export_untrained

    export = export_untrained(tmp_path, "audio=mel_cnn", "video=fer_lstm", "video.cropped=true", "text=cnn_lstm")
    result = on_a_small_device("predict", export, clip, "--json", "--text", "Hello")
    assert result.returncode == 0, result.stderr
    assert lines(result)[0]["modalities"] == ["audio", "video", "text"]
    refused = on_a_small_device("predict", tmp_path / "model", clip)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "use a folder from 'fl-aver export'" in refused.stderr


def test_a_text_model_reads_text_files(tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.inference.untrained import export_untrained

    export = export_untrained(tmp_path / "made", "audio=none", "video=none", "text=cnn_lstm")
    texts = b"So glad, caf\xc3\xa9", b"\xef\xbb\xbfSo glad, caf\xc3\xa9\r\n", b"caf\xe9", b"word " * 30_000, b" "
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_bytes(text)
    clean, marked, legacy, long, blank = lines(predict(export, tmp_path, "--json"))
    assert clean["modalities"] == ["text"]
    assert clean["probabilities"] == marked["probabilities"]
    assert ("UTF-8" in legacy["error"], "limit" in long["error"], blank["emotion"]) == (True, True, None)


def test_the_small_install_finds_each_of_its_packages_among_the_projects_requirements():
    script = (ROOT / "scripts/setup-edge").read_text()
    names = "|".join(re.findall(r"required '?([\w|-]+)", script)).split("|")
    lookup = f"{re.search(r'^required.*', script, re.MULTILINE)[0]}; required '{'|'.join(names)}'"
    found = subprocess.check_output(["sh", "-c", lookup], cwd=ROOT, text=True).split()
    assert len(found) == len(names) > 5
    assert set(found) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
