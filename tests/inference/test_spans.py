import csv
import io
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fl_aver.cli import app
from fl_aver.corpus.tiers import read_tiers
from fl_aver.errors import UserError
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.media import FileRecording
from fl_aver.inference.given_spans import spans_from
from tests.clips import write_media
from tests.corpus.trees import put

RATE = 16_000


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


def lines(*arguments):
    return [json.loads(line) for line in predict(*arguments, "--json").stdout.splitlines()]


@pytest.fixture
def talk(clips, tmp_path):
    """Three takes with a second between them, each also as a file, and a table of their spans."""
    rows, joined = ["path,start,end,speaker"], np.zeros(0, np.float32)
    for number, name in enumerate(("01/anger/take1", "02/sadness/take1", "01/anger/take2")):
        sound = FileRecording(clips[name]).sound(RATE)
        write_media(tmp_path / "cut" / f"{number}.wav", sound)
        speaker = ("=Zoë", '"<b> ""B"""')[number % 2]
        rows.append(f"talk.wav,{len(joined) / RATE},{(len(joined) + len(sound)) / RATE},{speaker}")
        joined = np.concatenate([joined, sound, np.zeros(RATE, np.float32)])
    (tmp_path / "spans.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return write_media(tmp_path / "talk.wav", joined)


def test_spans_get_the_answers_of_the_cut_clips(run, talk, tmp_path):
    expected = [pytest.approx(line["probabilities"]) for line in lines(run.folder, tmp_path / "cut")]
    (whole,) = lines(run.folder, talk, "--spans", tmp_path / "spans.csv")
    assert [step["probabilities"] for step in whole["timeline"]] == expected
    assert [step["speaker"] for step in whole["timeline"]] == ["=Zoë", '<b> "B"', "=Zoë"]
    header, *rows = (tmp_path / "spans.csv").read_text("utf-8").splitlines()
    (tmp_path / "list.csv").write_text("\n".join([header, *rows[::-1], rows[0], "cut/0.wav", "gone.wav"]), "utf-8")
    *listed, gone = lines(run.folder, tmp_path / "list.csv")
    assert [line["probabilities"] for line in listed] == [*expected[::-1], expected[0]]
    assert (["start" in line for line in listed], "no such file" in gone["error"]) == ([True] * 3 + [False], True)


def test_turns_are_found_where_the_takes_are(run, talk, tmp_path):
    (found,), (given,) = lines(run.folder, talk, "--turns"), lines(run.folder, talk, "--spans", tmp_path / "spans.csv")
    times = [np.array([(step["start"], step["end"]) for step in line["timeline"]]) for line in (found, given)]
    assert times[0] == pytest.approx(times[1], abs=0.35)


@pytest.mark.parametrize("form", ["textgrid", "eaf"])
def test_an_annotation_file_holds_the_timeline_and_serves_as_spans(run, talk, tmp_path, form):
    with (tmp_path / "spans.csv").open("a", encoding="utf-8") as table:
        table.write("talk.wav,0.5,1.5,=Zoë\n")
    steps = lines(run.folder, talk, "--spans", tmp_path / "spans.csv")[0]["timeline"]
    saved = tmp_path / f"talk.{form}"
    saved.write_bytes(predict(run.folder, talk, "--spans", tmp_path / "spans.csv", "--format", form).stdout_bytes)
    tiers = read_tiers(saved)
    assert [tier.name for tier in tiers] == ["=Zoë", "=Zoë (2)", '<b> "B"']
    assert sorted(i for tier in tiers for i in tier.intervals) == [(s["start"], s["end"], s["emotion"]) for s in steps]
    again = lines(run.folder, talk, "--spans", saved, "--tier", "<b>*")[0]["timeline"]
    assert [(step["start"], step["speaker"]) for step in again] == [(steps[2]["start"], '<b> "B"')]


def test_a_table_and_subtitles_keep_names_as_text(run, talk, tmp_path):
    arguments = run.folder, talk, "--spans", tmp_path / "spans.csv", "--format"
    rows = list(csv.DictReader(io.StringIO(predict(*arguments, "csv").stdout)))
    assert [(row["speaker"], row["start"]) for row in rows[:1]] == [("'=Zoë", "0.000")]
    assert sum(float(value) for name, value in rows[1].items() if name.startswith("p_")) == pytest.approx(1, abs=1e-3)
    head, first, second, _ = predict(*arguments, "vtt").stdout.split("\n\n")
    assert (head, first.splitlines()[0]) == ("WEBVTT", f"00:00:00.000 --> 00:00:0{rows[0]['end']}")
    assert second.splitlines()[1].startswith(f'&lt;b&gt; "B": {rows[1]["emotion"]} ')


def test_a_span_outside_the_recording_fails_alone(run, talk, tmp_path):
    (tmp_path / "late.csv").write_text("start;end\n0;1,5\n1:00;1:02\n")
    result = predict(run.folder, talk, "--spans", tmp_path / "late.csv", "--json")
    good, late = json.loads(result.stdout)["timeline"]
    assert (result.exit_code, good["modalities"], "recording ends at" in late["error"]) == (1, ["audio"], True)
    assert "lists no span" in lines(run.folder, tmp_path / "cut/0.wav", "--spans", tmp_path / "spans.csv")[0]["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--turns", "--every", "2"], "Give one"),
        (["other.wav", "--format", "vtt"], "one recording"),
        (["--spans", "gone.eaf"], "No such file"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_model_is_opened(options, message):
    with pytest.raises(UserError, match=message):
        predict("no model", "talk.wav", *options)


def test_a_recording_does_not_get_the_spans_of_its_namesake(tmp_path):
    put(tmp_path, "p1/talk.wav", "p2/talk.wav")
    (tmp_path / "spans.csv").write_text("path,start,end\np1/talk.wav,0,1\n")
    cut = spans_from(tmp_path / "spans.csv")
    assert [take.span for take, _ in cut(tmp_path / "p1/talk.wav", ())] == [(0, 1)]
    with pytest.raises(BrokenMedia, match="lists no span of it"):
        cut(tmp_path / "p2/talk.wav", ())
