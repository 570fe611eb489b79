import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.load import load_corpus, select
from fl_aver.corpus.names import folded
from fl_aver.errors import UserError
from fl_aver.features.media import FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.live.capture import Capture
from fl_aver.live.samples import Samples
from fl_aver.live.training import training_on
from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from tests.clips import number_of, numbered, tone, write_video
from tests.live.captures import RATE, capture, still, voice

SOUND = Capture(**capture(voice()[::20]))
AWKWARD = ["O'Brien & Sons", "Zoë", "李雷", "a.b", "007", "&lt;b&gt;", "$(id); `id`", "%2e%2e", "-rf", "[1]", "😀" * 60]
REFUSED = [
    *("", "  ", ".", "..", "../up", "/etc", "a/b", "a\\b", "C:", ".hidden", "Jr.", "a\0b", "a\u202eb", "x" * 61),
    *("CON", "nul.txt", "com1", "LPT²", "__MACOSX", "Thumbs.db", "<b>Ann</b>", "<img src=x>", "\udc80"),
]


def offered(root, saved):
    for number, labels in enumerate(saved.split()):
        Samples(root).save(*labels.split("/"), Capture(**capture(voice(200 + 30 * number))))
    return training_on(Samples(root))


def test_the_corpus_reader_gets_back_the_sound_and_the_pictures(tmp_path):
    pictures = [still(numbered(number), 0.08 * number) for number in range(13)]
    Samples(tmp_path / "corpus").save(" Ann  Lee ", "anger", Capture(**capture(voice(), pictures)))
    listing = load_corpus(Folder(root=tmp_path / "corpus"), tmp_path / "cache")
    (utterance,) = listing.utterances
    assert (utterance.speaker, utterance.emotion, listing.skipped) == ("Ann Lee", "anger", ())
    recording = FileRecording.of(utterance)
    np.testing.assert_allclose(recording.sound(RATE), voice(), atol=1e-4)
    assert [number_of(picture) for picture in recording.frames(0.32)] == [0, 4, 8, 12]


def test_a_sample_from_the_fastest_sound_card_can_be_trained_on(tmp_path):
    saved = Samples(tmp_path).save("Ann", "anger", Capture(**capture(tone(rate=384_000), rate=384_000)))
    sound = FileRecording(Samples(tmp_path).file(saved["name"])).sound(RATE)
    np.testing.assert_allclose(sound[50:-50], tone()[50:-50], atol=1e-3)


def test_awkward_names_come_back_as_they_were_given(tmp_path):
    samples = Samples(tmp_path)
    for name in AWKWARD:
        samples.save(name, name, SOUND)
    expected = {(name, name) for name in AWKWARD}
    assert {(u.speaker, u.emotion) for u in select(Folder(root=tmp_path)).utterances} == expected
    assert {(sample["speaker"], sample["emotion"]) for sample in samples.listed()} == expected


@pytest.mark.parametrize("name", REFUSED, ids=ascii)
def test_a_name_that_cannot_be_a_folder_is_refused_and_nothing_is_written(tmp_path, name):
    samples = Samples(tmp_path / "deep" / "corpus")
    for role, labels in (("speaker", (name, "anger")), ("emotion", ("Ann", name))):
        with pytest.raises(UserError, match=role):
            samples.save(*labels, SOUND)
    assert not list(tmp_path.iterdir())


@given(name=st.text(max_size=12))
def test_any_name_is_either_refused_or_read_back(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("names")
    try:
        Samples(root).save(name, name, SOUND)
    except UserError:
        assert not list(root.iterdir())
    else:
        (utterance,) = select(Folder(root=root)).utterances
        assert folded(utterance.speaker) == folded(utterance.emotion) == folded(name)


def test_swapped_labels_and_empty_captures_are_refused(tmp_path):
    with pytest.raises(UserError, match="'Anger' is an emotion"):
        Samples(tmp_path).save("Anger", "Ann", SOUND)
    with pytest.raises(UserError, match="nothing to save"):
        Samples(tmp_path).save("Ann", "anger", Capture(rate=RATE))


def test_deleting_reaches_only_the_pages_own_files_and_leaves_no_name_behind(tmp_path):
    samples, other = Samples(tmp_path), write_video(tmp_path / "Bo" / "fear" / "live-take.mp4")
    names = [samples.save(speaker, "fear", SOUND)["name"] for speaker in ("Ann", "Bo")]
    assert {sample["name"] for sample in samples.listed()} == set(names)
    for name in (other.name, "*", "Bo/fear/live-take.mp4"):
        with pytest.raises(UserError, match="no longer there"):
            samples.delete(name)
    for name in names:
        samples.delete(name)
    assert sorted(tmp_path.rglob("*")) == [other.parent.parent, other.parent, other]


@pytest.mark.parametrize("name", ["plain", "Ann's clips (new), $HOME", "zoë"])
def test_the_offered_command_names_the_folder(tmp_path, name):
    _, _, *overrides = shlex.split(offered(tmp_path / name, "Ann/anger Bo/fear").command)
    assert load_study(overrides).dataset.root == tmp_path / name


@pytest.mark.parametrize(
    "saved",
    [
        "Ann/anger Ann/anger Ann/fear",
        "Ann/anger Bo/fear",
        "Ann/anger Ann/fear Bo/anger bo/fear",
        "Ann/anger Ann/fear Bo/anger Bo/fear Cy/fear",
        "Ann/anger Ann/fear Bo/anger Bo/fear Cy/fear Di/anger",
    ],
)
def test_the_offered_command_trains_on_few_speakers(tmp_path, saved):
    _, _, *overrides = shlex.split(offered(tmp_path / "samples", saved).command)
    small = "audio=cnn", "audio._target_=tests.tiny.TinyAudio", "video=none", "federation.rounds=1"
    folders = f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path}/run"
    run_study(load_study([*overrides, *small, *folders]))
    assert load_model(tmp_path / "run").classes == ("anger", "fear")


@pytest.mark.parametrize(("saved", "lacking"), [("Ann/fear Bo/Fear", "two emotions"), ("Ann/anger Ann/fear", "test")])
def test_no_command_is_offered_that_cannot_train(tmp_path, saved, lacking):
    training = offered(tmp_path, saved)
    assert not training.command and lacking in training.lacking


def test_a_file_in_place_of_the_folder_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Give --samples a folder"):
        Samples(tmp_path / "file" / "below")
