import subprocess
import sys
from pathlib import Path

import hydra
import pytest

from fl_aver.errors import UserError
from fl_aver.overrides import completed, load_study, swept_values
from fl_aver.overrides.grammar import parse
from fl_aver.settings import plain
from fl_aver.study.config import Study

CONF = Path(__file__).parents[1] / "conf"
CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml"))


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_survives_json(choice):
    study = load_study([choice])
    assert Study(**plain(study)) == study


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["federation.clents=3"], "Did you mean 'federation.clients'"),
        (["strategy=fedprox", "strategy.muu=3"], "Did you mean 'strategy.mu'"),
        (["datset=ravdess"], "Did you mean 'dataset'"),
        (["dataset=ravdes"], "Did you mean 'ravdess'"),
        (["experiment=papr"], "Did you mean 'paper'"),
        (["video.mode=frozn"], "video.mode cannot be 'frozn'. Did you mean 'frozen'"),
        (["arms=[local,federatd]"], "Did you mean 'federated'"),
        (["federation.clients=0"], "federation.clients cannot be 0: it must be greater than or equal to 1"),
        (["federation.rounds=true"], "federation.rounds cannot be True"),
        (["federation.fraction=1.5"], "federation.fraction cannot be 1.5"),
        (["audio.lr=nan"], "audio.lr cannot be nan"),
        (["fusion.weights.audio=-1"], "fusion.weights.audio cannot be -1"),
        (["fusion.weights.audio=0", "fusion.weights.video=0"], "fusion.weights is zero"),
        (["seeds=3"], r"Write seeds=\[3\]"),
        (["seeds=[1,1]"], "twice"),
        (["seeds=[9223372036854775808]"], "seeds cannot be"),
        (["video=null"], "such as video=none"),
        (["device=gpu"], "Choose from: auto, cpu, cuda"),
        (["experiment=paper", "stopping.rule=accuracy"], "need validation data"),
        (["experiment=best", "strategy=median"], "experiment=best_descent"),
        (["+rounds=3"], "no setting 'rounds'"),
        (["audio=none", "video=none"], "all none"),
        (["federation.clients=2,3"], "Add -m"),
        (["clients 3"], "Cannot read the override"),
        (["audio._target_=os.system"], "must be a subclass"),
        (["audio._target_=nowhere.Thing"], "Cannot import"),
        (["audio.lr=${nothing}"], "nothing"),
        (["output_dir="], "output_dir is empty"),
        (["cache_dir=null"], "it must be a path"),
        (["audio=3"], "Choose by name"),
        (["audio=é"], "no audio called 'é'"),
        (["experiment=null"], "needs a choice"),
        (["~audio._target_"], "names no class"),
        (["seeds=[1,2"], "Cannot read the override"),
    ],
)
def test_a_mistake_is_named_in_a_line(overrides, message):
    with pytest.raises(UserError, match=message) as caught:
        load_study(overrides)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("path", ["/data/José's (new) takes", "/data/a, b", "2024", r"C:\data\a=b"])
def test_paths_are_taken_as_typed(path):
    study = load_study([f"dataset.root={path}", f"output_dir={path}"])
    assert study.dataset.root == study.output_dir == Path(path)


def test_names_are_taken_as_typed():
    study = load_study(["dataset.speakers=[José, Ann Lee,1_0,1.10,007]", "split.test_speakers=[[1],[NA,null]]"])
    assert study.dataset.speakers == ("José", "Ann Lee", "1_0", "1.10", "007")
    assert study.split.test_speakers == (("1",), ("NA", "null"))


def test_text_that_hydras_grammar_refuses_is_taken_as_typed():
    study = load_study(["text=minilm", "text.tokenizer=/é (1).json", """++dataset.speakers=[O'Brien,"a, b",1_0]"""])
    assert (study.text.tokenizer, study.dataset.speakers) == ("/é (1).json", ("O'Brien", "a, b", "1_0"))
    (swept, _) = parse(completed(["dataset.root=/José,/a b"], sweeping=True))
    assert swept_values(swept) == ["'/José'", "'/a b'"]


def test_an_experiment_may_be_chosen_as_hydras_guide_does():
    assert load_study(["+experiment=paper"]).federation == load_study(["experiment=paper"]).federation


def test_a_program_that_uses_hydra_itself_keeps_its_configs(tmp_path):
    (tmp_path / "own.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert load_study(["federation.clients=5"]).federation.clients == 5
        assert hydra.compose("own").mine == 1


@pytest.mark.parametrize(
    ("group", "content", "message"),
    [
        ("audio", b"_target_: [unclosed", "not valid YAML.*mine.yaml"),
        ("audio", b"# caf\xe9", "UTF-8"),
        ("audio", b"target: tests.tiny.TinyAudio", "names no class"),
        ("experiment", b"voting: max", "@package _global_"),
    ],
)
def test_a_mistake_in_ones_own_config_is_named(tmp_path, group, content, message):
    (tmp_path / group).mkdir()
    (tmp_path / group / "mine.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_study([f"{group}=mine"], tmp_path)


def test_hydras_own_folder_is_not_ignored_silently(capsys):
    assert load_study(["hydra.run.dir=.", "output_dir=out"]).output_dir == Path("out")
    assert "Use output_dir" in capsys.readouterr().err


def test_a_config_folder_is_never_ignored_silently(tmp_path, capsys):
    with pytest.raises(UserError, match="no folder"):
        load_study([], tmp_path / "typo")
    (tmp_path / "audio").mkdir()
    (tmp_path / "audio/cnn.yaml").write_text("lr: 1")
    load_study([], tmp_path)
    assert "cnn.yaml is ignored" in capsys.readouterr().err


@pytest.mark.parametrize("experiment", [choice for choice in CHOICES if choice.startswith("experiment")])
def test_any_experiment_takes_another_branch(experiment):
    assert load_study([experiment, "audio=cnn", "privacy=none"]).audio == load_study([]).audio


def test_later_overrides_win_over_an_experiment():
    study = load_study(["experiment=paper", "federation.rounds=2", "video=none", "dataset=ravdess"])
    assert (study.federation.rounds, study.video, len(study.dataset.emotions)) == (2, None, 6)


def test_checking_a_config_loads_no_heavy_library():
    script = f"""
import sys, fl_aver.cli, fl_aver.sweep
from fl_aver.overrides import load_study
for choice in {[choice for choice in CHOICES if choice.startswith(("experiment", "runtime", "strategy=k"))]}:
    load_study([choice])
print(*{{"torch", "flwr", "pandas", "scipy", "av", "ray", "cv2"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
