"""Counts the takes of a corpus in which the voice detector finds speech.

python scripts/best_recipe/voices.py dataset=ravdess dataset.root=...
"""

import sys
from collections import Counter
from contextlib import suppress

from fl_aver.corpus.load import load_corpus
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import recordings_of
from fl_aver.features.voice import voice_in
from fl_aver.overrides import load_study


def main() -> None:
    study = load_study(sys.argv[1:])
    utterances = load_corpus(study.dataset, study.cache_dir).utterances
    trained_on: Counter[str | None] = Counter()
    answered: Counter[str | None] = Counter()
    for utterance, recording in recordings_of(utterances, ["audio"]):
        with suppress(NoSignal):
            voice = voice_in(recording)
            trained_on[utterance.client] += bool(voice.speech or voice.doubtful)
            answered[utterance.client] += bool(voice.speech)
    print("| Site | Takes | Kept for training | Speech for `predict` |\n| --- | --- | --- | --- |")
    for site, takes in Counter(utterance.client for utterance in utterances).items():
        print(f"| {site or 'All'} | {takes} | {trained_on[site]} | {answered[site]} |")


if __name__ == "__main__":
    main()
