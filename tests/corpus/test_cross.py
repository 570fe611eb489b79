from fl_aver.study.run import run_study
from tests.clips import write_sound


def test_one_corpus_trains_and_the_other_tests_on_their_shared_emotions(tiny_study, tmp_path):
    for offset, (root, emotions) in enumerate({"here": ("anger", "fear", "calm"), "there": ("anger", "fear")}.items()):
        for number in range(18):
            path = tmp_path / root / str(number // 6) / emotions[number % len(emotions)] / f"{number}.wav"
            write_sound(path, 0.5, 200 + 40 * number + 20 * offset)
    sides = ("dataset@dataset.train=folder", "dataset@dataset.test=folder")
    roots = (f"dataset.train.root={tmp_path}/here", f"dataset.test.root={tmp_path}/there")
    run = run_study(tiny_study("dataset=cross", "split=official", "arms=[federated]", *sides, *roots))
    assert run.summary["protocol"]["classes"] == ["anger", "fear"]
    assert set(run.predictions.speaker) == {"test 0", "test 1", "test 2"}
    assert run.predictions.utterance.nunique() == 18
    assert run.holdings.query("subset != 'test'").utterances.sum() == 12
