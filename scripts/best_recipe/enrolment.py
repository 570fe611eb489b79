"""What enrolment gains on RAVDESS: each test actor is read against ten of their clips, and scored on the others.

usage: enrolment.py OUT OVERRIDES      with dataset, dataset.root and split.test_speakers among the overrides
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fl_aver import api
from fl_aver.corpus.sampling import shuffled
from fl_aver.corpus.utterance import grouped
from fl_aver.hashing import random_stream
from fl_aver.transfer.reading import SavedModel, read_takes

CLIPS, DRAWS = 10, 3


def main() -> None:
    whole = api.load_study(["experiment=best", "arms=[federated]", "refit=false", *sys.argv[2:]])
    rows = []
    for fold, speakers in enumerate(whole.split.test_speakers or ()):
        split = replace(whole.split, test_speakers=(speakers,))
        study = replace(whole, split=split, output_dir=Path(sys.argv[1], str(fold)))
        model = SavedModel.open(api.simulate(study).folder)
        predictor, takes = model.predictor(model.bundle.default_client), read_takes(model, study)
        for speaker, own in grouped(takes.listing.utterances, lambda u: u.speaker).items():
            for draw in range(DRAWS):
                drawn = shuffled(own, random_stream("enrolment", speaker, draw))
                given = {"mixed": drawn[:CLIPS], "one emotion": [u for u in drawn if u.emotion == drawn[0].emotion]}
                readers = {name: predictor.enrolled(map(takes.windows, clips)) for name, clips in given.items()}
                for name, reader in (readers | {"not enrolled": predictor}).items():
                    rows += [
                        (name, u.emotion, reader.decide(takes.windows(u)).emotion == u.emotion) for u in drawn[CLIPS:]
                    ]
    recall = pd.DataFrame(rows, columns=["clips", "emotion", "right"]).pivot_table("right", "clips", "emotion")
    print((100 * recall.mean(axis=1)).round(1).to_string())


if __name__ == "__main__":
    main()
