import shutil
import subprocess
import sys

from fl_aver.corpus.demo import Demo
from fl_aver.study.run import run_study


def test_a_finished_run_is_not_replaced_once_the_corpus_has_changed(tiny_overrides, tiny_study, demo_root, tmp_path):
    for take in Demo(root=demo_root, speaker_count=3, emotions=("anger", "sadness")).read():
        if take.emotion in ("anger", "sadness"):
            (folder := tmp_path / "data" / take.speaker / take.emotion).mkdir(parents=True, exist_ok=True)
            last = shutil.copy(take.audio, folder)
    same = "dataset=folder", f"dataset.root={tmp_path}/data", f"output_dir={tmp_path}/out", "arms=[local]"
    run_study(tiny_study(*same))
    out = run_study(tiny_study(*same)).folder
    before = {path: path.read_bytes() for path in out.rglob("*.*")}

    shutil.move(last, folder.with_name("sadness" if folder.name == "anger" else "anger") / "relabelled.mp4")
    again = subprocess.run([sys.executable, "-m", "fl_aver.simulate", *tiny_overrides(*same)], capture_output=True)
    assert again.returncode == 1
    assert b"the recordings or their labels have changed since" in again.stderr
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
