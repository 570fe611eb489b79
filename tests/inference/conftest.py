import shutil

import pytest

from fl_aver.corpus.load import load_corpus
from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from tests.conftest import TINY
from tests.tiny import WITH_VIDEO


@pytest.fixture(scope="session")
def study(demo_root, tmp_path_factory):
    """A shared audio network, and a video network for each client."""
    folder = tmp_path_factory.mktemp("inference")
    folders = f"dataset.root={demo_root}", f"cache_dir={folder}/cache", f"output_dir={folder}/run"
    tiny = [override for override in TINY if override != "video=none"]
    return load_study([*tiny, *WITH_VIDEO, "arms=[federated]", *folders])


@pytest.fixture(scope="session")
def run(study):
    return run_study(study)


@pytest.fixture(scope="session")
def clips(study):
    return {utterance.id: utterance.audio for utterance in load_corpus(study.dataset, study.cache_dir).utterances}


@pytest.fixture
def clip(clips):
    return clips["01/anger/take1"]


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    from fl_aver.inference.export import export_model

    export_model(run.folder, folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture
def model_copy(run, tmp_path):
    return shutil.copytree(run.folder / "model", tmp_path / "copy")
