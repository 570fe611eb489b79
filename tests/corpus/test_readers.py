import csv
from collections import Counter
from pathlib import Path

import pytest

from fl_aver.corpus import cremad
from fl_aver.corpus.ckplus import CkPlus
from fl_aver.corpus.cremad import Cremad
from fl_aver.corpus.emodb import Emodb
from fl_aver.corpus.enterface import Enterface
from fl_aver.corpus.goemotions import GoEmotions
from fl_aver.corpus.meld import Meld
from fl_aver.corpus.ravdess import Ravdess
from fl_aver.errors import UserError
from tests.clips import write_video
from tests.corpus.trees import LFS_STUB, labels, load, put, reasons


def column(path, name):
    return [row[name] for row in csv.DictReader(path.read_text().splitlines())]


@pytest.mark.parametrize("reader", [Enterface, Ravdess, Cremad, Emodb, GoEmotions, Meld])
def test_without_the_corpus_a_reader_says_where_to_get_it(reader, tmp_path):
    for root in (None, tmp_path / "missing", tmp_path):
        with pytest.raises(UserError, match="https://"):
            load(reader(root=root), tmp_path)


def test_enterface_rebuilt_from_its_listing(shared_data, tmp_path):
    paths = column(shared_data / "enterface-listing.csv", "path")
    put(tmp_path / "data" / "enterface database", *paths, "subject 1/anger/sentence 1/Thumbs.db")
    listing = load(Enterface(root=tmp_path / "data"), tmp_path)

    takes = Counter((u.speaker, u.emotion) for u in listing.utterances)
    assert (len(listing.utterances), len({speaker for speaker, _ in takes}), set(takes.values())) == (1260, 42, {5})
    assert Counter(entry.reason for entry in listing.skipped) == {
        "subject 6's recording is not cut into sentences": 6,
        "subject 23 lacks three clips; dataset.keep_incomplete=true keeps the others": 27,
    }


def test_enterface_trusts_folders_and_not_names(tmp_path):
    root = put(
        tmp_path / "data",
        "subject 11/anger/sentence 2/s12_ha_1.avi",
        "subject 12/Anger/sentence 2/s12_ha_1.AVI",
        "subject 23/fear/sentence 1/s23_fe_1.avi",
    )
    assert labels(load(Enterface(root=root, keep_incomplete=True), tmp_path)) == [
        ("s11_anger_2", "11", "anger"),
        ("s12_anger_2", "12", "anger"),
        ("s23_fear_1", "23", "fear"),
    ]


def test_ravdess_files_of_one_take_are_one_utterance(tmp_path):
    root = put(
        tmp_path / "data",
        *(f"Actor_05/{name}" for name in ("01-01-03-01-01-02-05.mp4", "02-01-03-01-01-02-05.mp4")),
        "Actor_05/03-01-03-01-01-02-05.WAV",
        "audio_speech_actors_01-24/Actor_05/03-01-03-01-01-02-05.wav",
        "Actor_05/02-01-08-01-01-01-05.mp4",
        "Actor_05/03-02-02-01-01-01-05.wav",
        "Actor_05/mine.wav",
    )
    listing = load(Ravdess(root=root), tmp_path)
    whole, silent = listing.utterances
    assert labels(listing) == [("01-03-01-01-02-05", "05", "happiness"), ("01-08-01-01-01-05", "05", "surprise")]
    assert (whole.audio.name, whole.video[0].name) == ("03-01-03-01-01-02-05.WAV", "01-01-03-01-01-02-05.mp4")
    assert list(silent.content) == ["video"]
    assert set(reasons(listing)) == {"03-02-02-01-01-01-05.wav", "mine.wav"}
    assert [u.emotion for u in load(Ravdess(root=root, channel="song"), tmp_path).utterances] == ["calm"]


def test_real_ravdess(shared_data, tmp_path):
    listing = load(Ravdess(root=shared_data / "ravdess"), tmp_path)
    full = dict.fromkeys(("anger", "calm", "disgust", "fear", "sadness", "surprise"), 192)
    assert Counter(u.emotion for u in listing.utterances) == full | {"neutral": 96, "happiness": 191}
    assert reasons(listing) == {"01-01-03-01-02-02-07.mp4": "a copy of 01-03-01-02-01-07"}
    assert len(load(Ravdess(root=shared_data / "as-released" / "ravdess"), tmp_path).utterances) == 3


def test_cremad_takes_the_best_files_that_are_really_there(tmp_path):
    forms = ("VideoFlash/{}.flv", "AudioMP3/{}.mp3", "AudioWAV/{}.wav")
    root = put(tmp_path / "data", *(form.format("1001_DFA_ANG_XX") for form in forms))
    put(root, "VideoFlash/1040_ITH_SAD_XX.flv", "AudioWAV/1040_ITH_SAD_X.wav")
    (root / "AudioWAV/1001_DFA_ANG_XX.wav").write_text(LFS_STUB)
    listing = load(Cremad(root=root), tmp_path)
    assert labels(listing) == [("1001_DFA_ANG_XX", "1001", "anger"), ("1040_ITH_SAD_XX", "1040", "sadness")]
    assert [(u.audio.suffix, u.video[0].suffix) for u in listing.utterances] == [(".mp3", ".flv"), (".wav", ".flv")]
    assert "LFS" in reasons(listing)["1001_DFA_ANG_XX.wav"]


def test_cremad_reads_every_released_name(shared_data):
    names = column(shared_data / "as-released" / "cremad" / "SentenceFilenames.csv", "Filename")
    takes = {cremad._take(Path(f"{name}.wav")) for name in names}
    assert (len(takes), len({take[:4] for take in takes})) == (7442, 91)


def test_emodb_initials_are_german(tmp_path):
    root = put(tmp_path / "data", *(f"wav/03a01{initial}a.wav" for initial in "AEFLNT"), "wav/16B10WB.WAV")
    utterances = load(Emodb(root=root), tmp_path).utterances
    assert " ".join(u.emotion for u in utterances) == "fear disgust happiness boredom neutral sadness anger"
    assert (utterances[-1].id, utterances[-1].speaker) == ("16b10Wb", "16")


def test_ckplus_frames_of_a_sequence_are_one_utterance(tmp_path):
    frames = [f"happy/S010_004_000000{frame}.png" for frame in ("09", "10", "11")]
    put(tmp_path / "data" / "CK+48", *frames, "contempt/S138_008_00000007.png")
    put(tmp_path / "data" / "ck" / "CK+48", *frames)
    listing = load(CkPlus(root=tmp_path / "data"), tmp_path)
    assert labels(listing) == [("S010_004", "S010", "happiness"), ("S138_008", "S138", "contempt")]
    assert listing.utterances[0].video == tuple(tmp_path / "data" / "CK+48" / frame for frame in frames)


def test_goemotions_keeps_comments_of_one_class(tmp_path):
    (tmp_path / "train.tsv").write_text('"Say ""no""!"\t2,3\ta\nMixed\t2,17\tb\nThanks\t15\tc\nLost\t99\td\n')
    (tmp_path / "dev.tsv").write_text("Thanks\t15\te\n")
    listing = load(GoEmotions(root=tmp_path), tmp_path)
    assert [(u.text, u.emotion, u.subset) for u in listing.utterances] == [
        ('Say "no"!', "anger", "train"),
        ("Thanks", "happiness", "train"),
        ("Thanks", "happiness", "validation"),
    ]
    assert list(reasons(listing)) == ["test.tsv", "train.tsv, row 4"]


def test_goemotions_label_numbers_follow_its_own_list(shared_data, tmp_path):
    names = (shared_data / "goemotions" / "emotions.txt").read_text().split()
    (tmp_path / "train.tsv").write_text("".join(f"text\t{index}\t{name}\n" for index, name in enumerate(names)))
    classes = {u.id: u.emotion for u in load(GoEmotions(root=tmp_path), tmp_path).utterances}
    assert all(classes[name] == name for name in ("anger", "disgust", "fear", "neutral", "sadness", "surprise"))
    assert (classes["joy"], Counter(classes.values())["happiness"]) == ("happiness", 12)


def test_meld_with_and_without_its_clips(tmp_path):
    root = put(
        tmp_path / "test" / "MELD.Raw", "train_splits/dia0_utt0.mp4", "output_repeated_splits_test/dia0_utt0.mp4"
    )
    for part in ("train", "dev", "test"):
        table = 'Sr No.,Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\n1,"Yes, it\x92s me",Joey,joy,0,0\n'
        (root / f"{part}_sent_emo.csv").write_text(table, encoding="utf-8")
    listing = load(Meld(root=root), tmp_path)
    assert {(u.speaker, u.emotion, u.text) for u in listing.utterances} == {("Joey", "happiness", "Yes, it's me")}
    assert {u.subset: u.audio and u.audio.parent.name for u in listing.utterances} == {
        "train": "train_splits",
        "validation": None,
        "test": "output_repeated_splits_test",
    }
    assert [entry.path for entry in listing.skipped] == ["dev/dia0_utt0.mp4"]
    assert [list(u.content) for u in load(Meld(root=root, clips=False), tmp_path).utterances] == [["text"]] * 3


def test_emodb_2_is_read_from_its_speech_and_not_from_the_electrodes(tmp_path):
    root = put(tmp_path / "data", "laryngo/03a01Fa.wav", "wav/03a01Fa.wav")
    assert [u.audio.parent.name for u in load(Emodb(root=root), tmp_path).utterances] == ["wav"]


def test_different_files_of_one_name_are_never_settled_by_their_order(tmp_path):
    root = put(tmp_path / "data", "denoised/03a01Fa.wav", "wav/03a01Fa.wav", "wav/03a01Wa.wav")
    put(root / "again", "wav/03a01Wa.wav")
    listing = load(Emodb(root=root), tmp_path)
    assert [u.id for u in listing.utterances] == ["03a01Wa"]
    assert "'denoised' and 'wav' hold different files" in reasons(listing)["03a01Fa.wav"]
    with pytest.raises(UserError, match=r"train\.tsv' differ"):
        load(GoEmotions(root=put(tmp_path / "texts", "a/train.tsv", "b/train.tsv")), tmp_path)


def test_cremads_bad_videos_are_set_aside_and_their_sound_is_kept(tmp_path):
    root = put(
        tmp_path / "data",
        "VideoFlash/1064_IEO_DIS_MD.flv",
        "AudioWAV/1064_IEO_DIS_MD.wav",
        "VideoFlash/1076_MTI_SAD_XX.flv",
    )
    listing = load(Cremad(root=root), tmp_path)
    assert [(u.id, list(u.content)) for u in listing.utterances] == [("1064_IEO_DIS_MD", ["audio"])]
    assert len(listing.skipped) == 2


def test_meld_uses_the_clip_whose_length_fits_and_keeps_every_line(tmp_path):
    for name, seconds in {
        "dia0_utt0": 2,
        "final_videos_testdia0_utt0": 0.6,
        "dia0_utt1": 0.6,
        "final_videos_testdia0_utt1": 0.2,
    }.items():
        write_video(tmp_path / "data" / "test" / f"{name}.mp4", seconds)
    lines = "".join(f'Hi,Joey,joy,0,{number},"0:01:0{number},100","0:01:0{number},700"\n' for number in (0, 1))
    header = "Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID,StartTime,EndTime\n"
    (tmp_path / "data" / "test_sent_emo.csv").write_text(header + lines)
    listing = load(Meld(root=tmp_path / "data"), tmp_path)
    assert [u.audio.stem for u in listing.utterances] == ["final_videos_testdia0_utt0", "dia0_utt1"]
