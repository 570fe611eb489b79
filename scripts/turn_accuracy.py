"""Joins a corpus's clips into one recording, and compares `predict --turns` on it with the answers for the clips.

    python scripts/turn_accuracy.py MODEL dataset=ravdess dataset.root=DIR 'dataset.speakers=[11,12]'

Choose speakers whom the model was not trained on. A clip is judged by the turn that overlaps it most.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.corpus.load import load_corpus
from fl_aver.corpus.sampling import shuffled
from fl_aver.corpus.utterance import Span, Utterance
from fl_aver.features.front_end import SECONDS_PER_FRAME
from fl_aver.features.media import FileRecording
from fl_aver.features.turns import turn_takes
from fl_aver.hashing import random_stream
from fl_aver.inference.answers import predict_files
from fl_aver.inference.predictor import load_model
from fl_aver.overrides import load_study

RATE = 16_000


def join(takes: Sequence[Utterance], gap: float, path: Path) -> list[Span]:
    sounds, pictures, spans, start = [], [], [], 0.0
    for recording in map(FileRecording.of, takes):
        sound = recording.sound(RATE)
        spans.append(Span(start, start + len(sound) / RATE))
        if recording.video:
            times = np.arange(start, spans[-1].end - 0.02, SECONDS_PER_FRAME).tolist()
            pictures += zip(times, recording.frames(SECONDS_PER_FRAME), strict=False)
        sounds.append(np.pad(sound, (0, round(gap * RATE))))
        start += len(sounds[-1]) / RATE
    write_clip(path, np.concatenate(sounds), RATE, pictures)
    return spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("overrides", nargs="+")
    parser.add_argument("--gap", type=float, default=0.0, help="seconds of silence between clips")
    arguments = parser.parse_args()
    study, model = load_study(arguments.overrides), load_model(arguments.model)
    takes = shuffled(load_corpus(study.dataset, study.cache_dir).utterances, random_stream("joined clips"))
    with tempfile.TemporaryDirectory() as folder:
        spans = join(takes, arguments.gap, path := Path(folder) / "joined.mp4")
        (answer,) = predict_files(model, path, cut=turn_takes)
    turns = [max(answer.timeline, key=lambda turn: min(turn.end, end) - max(turn.start, start)) for start, end in spans]
    clips = [model.predict(FileRecording.of(take)) for take in takes]
    print(f"{len(takes)} clips, {len(answer.timeline)} turns")
    for name, predictions in (("clips", clips), ("turns", [turn.prediction for turn in turns])):
        accuracy = fmean(found.emotion == take.emotion for found, take in zip(predictions, takes, strict=True))
        print(f"Accuracy of the {name}: {accuracy:.1%}")


if __name__ == "__main__":
    main()
