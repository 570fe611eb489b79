import io
import re
import zipfile
from datetime import time, timedelta

import openpyxl
import pytest

from fl_aver.corpus import workbook as workbooks
from fl_aver.corpus.manifest import Manifest
from fl_aver.errors import UserError
from tests.clips import write_sound
from tests.corpus.trees import load, put, reasons

CLEAN = """path,speaker,emotion,text,client
clips/a.wav,007,anger,"No, never",north
clips/b.wav,007,bored stiff,,north
clips/é.mp4,NA,anger,NA,south
"""
EXPECTED = [
    ("clips/a.wav", "007", "anger", "No, never", "north"),
    ("clips/b.wav", "007", "bored stiff", None, "north"),
    ("clips/é.mp4", "NA", "anger", "NA", "south"),
]


@pytest.fixture
def read(tmp_path):
    put(tmp_path, "clips/a.wav", "clips/b.wav", "clips/é.mp4")

    def read(content, name="table.csv"):
        if isinstance(content, openpyxl.Workbook):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(Manifest(root=tmp_path / name), tmp_path)

    return read


def rows(listing):
    return [(u.id, u.speaker, u.emotion, u.text, u.client) for u in listing.utterances]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace('"No; never"', "No, never"),
    "tabs": CLEAN.replace(",", "\t").replace("No\t", "No,"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("clips/", ".\\clips\\"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",007,", " , 007\xa0, ").replace("speaker", " speaker "),
    "case": CLEAN.replace("path", "PATH").replace("anger", "Anger").replace("clips/a.wav", "Clips/A.WAV"),
    "full stop": CLEAN.replace("anger", "anger.", 1),
    "accents": CLEAN.replace("é", "e\u0301"),
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "title": 'sep=,\n"Our study; 5" disks, path,,,\n\n' + CLEAN,
    "repeated header": CLEAN + CLEAN.splitlines()[0],
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_it_is_saved_reads_as_a_clean_one(read, form):
    listing = read(SAVED[form])
    assert (rows(listing), listing.skipped) == (EXPECTED, ())


def test_a_workbook_reads_as_it_is_shown(read):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet("Takes")
    for row in (["Our study"], [], ["Path", "Speaker", "Emotion", "Text", "Client"], *EXPECTED):
        sheet.append(row)
    sheet["B4"], sheet["B4"].number_format = 7, "000"
    sheet.merge_cells("B4:B5")
    sheet["G5"] = "check this"
    sheet.append(["Path", "Speaker", "Emotion", "Text", "Client", "pasted from another table"])
    listing = read(workbook, "table.XLSX")
    assert (rows(listing), listing.skipped) == (EXPECTED, ())


def edited_workbook(pattern, replacement):
    workbook, saved, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (["path", "speaker", "emotion", "text", "client"], *EXPECTED):
        workbook.active.append(row)
    workbook.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, re.sub(pattern, replacement, old.read(name).decode()))
    return edited.getvalue()


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("</sheetData>", '</sheetData><mergeCells><mergeCell ref="F1:XFD1048576"/></mergeCells>'),
        ("</sheetData>", '</sheetData><hyperlinks><hyperlink ref="F1:XFD1048576" location="A1"/></hyperlinks>'),
        ("</sheetData>", '<row r="90000"><c r="ZZ90000"/></row></sheetData>'),
        ('ref="A1:E4"', 'ref="A1:B2"'),
    ],
    ids=["merged", "linked", "stray cell", "wrong size"],
)
def test_only_the_cells_that_a_workbook_holds_count(read, pattern, replacement):
    listing = read(edited_workbook(pattern, replacement), "table.xlsx")
    assert (rows(listing), listing.skipped) == (EXPECTED, ())


def test_a_workbook_past_the_limits_is_refused(read, monkeypatch):
    far_cells = "".join(f'<row r="{row}"><c r="XFD{row}"/></row>' for row in range(5, 9999))
    content = edited_workbook("</sheetData>", f"{far_cells}</sheetData>")
    with pytest.raises(UserError, match="over 3,000,000 cells"):
        read(content, "table.xlsx")
    monkeypatch.setattr(workbooks, "MOST_UNPACKED_BYTES", 2 * len(content))
    with pytest.raises(UserError, match="unpacks to over"):
        read(content, "table.xlsx")


def test_a_full_sheet_past_the_limit_is_refused_before_any_cell_is_read(read, monkeypatch):
    monkeypatch.setattr(workbooks, "MOST_CELLS", 10)
    monkeypatch.delattr(workbooks, "_shown")
    with pytest.raises(UserError, match="over 10 cells"):
        read(edited_workbook("^", ""), "table.xlsx")


def test_a_damaged_workbook_is_explained(read):
    content = bytearray(edited_workbook("^", ""))
    start = content.index(b"sheet1.xml") + len("sheet1.xml")
    content[start : start + 20] = b"\xff" * 20
    with pytest.raises(UserError, match="as a workbook"):
        read(bytes(content), "table.xlsx")


def test_a_failed_formula_is_no_name(read):
    listing = read(CLEAN + ",1,#N/A,Oh,north\n,#REF!,fear,Oh,north\n,1,fear,Oh,#N/A\n")
    assert rows(listing) == EXPECTED
    assert list(reasons(listing).values()) == [
        "has the formula error #N/A as its emotion",
        "has the formula error #REF! as its speaker",
        "has the formula error #N/A as its client",
    ]


def test_bad_rows_are_skipped_with_their_place(read):
    listing = read(CLEAN + "clips/gone.wav,1,fear\nclips/a.wav,,fear\n,1,fear\n,1,fear,Oh, no,north\nclips,1,fear\n")
    assert rows(listing) == EXPECTED
    assert {place: reason.split(";")[0] for place, reason in reasons(listing).items()} == {
        "gone.wav": "no such file",
        "table.csv, row 6": "has no speaker",
        "table.csv, row 7": "has no path and no text",
        "table.csv, row 8": "has more cells than the header",
        "clips": "not a regular file",
    }


def test_equal_words_are_a_copy_only_from_one_speaker_with_one_emotion(read):
    listing = read("text,speaker,emotion\nYes.,a,anger\nYes.,a,fear\nYes.,b,anger\nYes.,a,anger\n")
    assert sorted((u.speaker, u.emotion) for u in listing.utterances) == [("a", "anger"), ("a", "fear"), ("b", "anger")]
    assert len(listing.skipped) == 1


def test_texts_need_no_speaker_and_may_have_subsets(read):
    listing = read("text,emotion,subset\nYes,anger,Train\nNo,anger,dev\nOh,anger,later\n")
    assert {u.text: u.subset for u in listing.utterances} == {"Yes": "train", "No": "validation"}
    assert "'later' is not train" in listing.skipped[0].reason


def test_a_folder_stands_for_its_only_table(read, tmp_path):
    read(CLEAN)
    assert rows(load(Manifest(root=tmp_path), tmp_path)) == EXPECTED
    read(CLEAN, "second.csv")
    with pytest.raises(UserError, match="2 tables"):
        load(Manifest(root=tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.replace("emotion", "label"), "t.csv", "has no emotion.*dataset.columns"),
        (CLEAN.replace("path", "file").replace("text", "said"), "t.csv", "no header with the columns path, speaker"),
        (CLEAN.replace("speaker", "who"), "t.csv", "no column 'speaker'"),
        (CLEAN.replace("client", "Emotion"), "t.csv", "more than one column 'emotion'"),
        (CLEAN.replace('never"', "never"), "t.csv", "row 2: .*quote"),
        (CLEAN.replace("clips/", "elsewhere/"), "t.csv", "3 skipped.*counts from the table's folder"),
        (CLEAN.encode() + b"\x81", "t.csv", "Save it as UTF-8"),
        (CLEAN.replace("client", "start"), "t.csv", "both the columns 'start' and 'end'"),
        (CLEAN, "t.xlsx", "as a workbook"),
        (CLEAN, "t.xls", "Save it as xlsx"),
        ("", "t.csv", "empty"),
    ],
    ids=range(11),
)
def test_a_table_that_cannot_be_read_names_the_cause(read, content, name, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_columns_and_media_describe_another_table(tmp_path):
    put(tmp_path, "sounds/a.wav")
    (tmp_path / "t.tsv").write_text("File ID\twho\temotion\theard\tclient\na.wav\t007\tfear\tanger\tpatient\n")
    columns = {"path": "file id", "speaker": "who", "emotion": "Heard", "client": None}
    listing = load(Manifest(root=tmp_path / "t.tsv", columns=columns, media=tmp_path / "sounds"), tmp_path)
    assert rows(listing) == [("a.wav", "007", "anger", None, None)]
    with pytest.raises(UserError, match=r"no column 'herd'\. Did you mean 'heard'"):
        load(Manifest(root=tmp_path / "t.tsv", columns=columns | {"text": "herd"}), tmp_path)
    with pytest.raises(UserError, match="'who' is not one of ours"):
        Manifest(columns={"who": "speaker"})


def test_a_name_at_two_clients_is_two_people(read):
    assert read(CLEAN).notes == ()
    listing = read(CLEAN.replace("NA,anger", "7,anger"))
    assert [u.speaker for u in listing.utterances] == ["north/007", "north/007", "south/007"]
    assert "taken as different people" in listing.notes[0]


@pytest.mark.parametrize(
    "times",
    [
        "1.5;4.25;998;1001.125",
        "1,5;4,25;998;1001,125",
        "1,500;4,250;998,000;1.001,125",
        "1.50;4.25;998.00;1,001.125",
        "1,5 s;4,25 s;998 s;1\xa0001,125 s",
        "1.50E+00;4.25E+00;9.98E+02;1.001125E+03",
        "0:00:01.500;0:00:04.250;0:16:38;0:16:41.125",
        "00:01,5;00:04,25;16:38,0;16:41,125",
        "12:00:01.500 AM;12:00:04.250 AM;12:16:38 AM;12:16:41.125 AM",
        [time(0, 0, 1, 500_000), 4.25, timedelta(seconds=998), time(0, 16, 41, 125_000)],
    ],
    ids=range(10),
)
def test_spans_are_the_same_however_a_spreadsheet_saves_their_times(read, times):
    cells = times.split(";") if isinstance(times, str) else times
    table = [
        ["path", "speaker", "emotion", "start", "end"],
        *(["clips/a.wav", "1", "fear", *cells[n : n + 2]] for n in (0, 2)),
    ]
    workbook = openpyxl.Workbook()
    for row in table:
        workbook.active.append(row)
    listing = read("\n".join(map(";".join, table))) if isinstance(times, str) else read(workbook, "t.xlsx")
    assert [(u.id, u.span) for u in listing.utterances] == [
        ("clips/a.wav@1.500-4.250", (1.5, 4.25)),
        ("clips/a.wav@998.000-1001.125", (998, 1001.125)),
    ]
    assert len({u.content["audio"] for u in listing.utterances}) == 2


def test_a_bad_span_is_skipped_with_its_row(read):
    lines = [
        f"clips/a.wav,1,fear,{span}\n" for span in ("1,2", "3,", "5,4", "-1,2", "soon,9", "0.001,0.002", "nan,inf")
    ]
    listing = read("path,speaker,emotion,start,end\nclips/b.wav,1,fear,,\n" + "".join(lines))
    assert [u.span for u in listing.utterances] == [(1, 2), None]
    expected = [
        "has no end",
        "not after its start",
        "'-1' is not a time",
        "'soon' is not a time",
        "lasts only",
        "'nan'",
    ]
    assert all(words in entry.reason for words, entry in zip(expected, listing.skipped, strict=True))


def test_annotators_vote_and_a_tie_is_set_aside(read):
    votes = {"a.wav": "angry Anger fear", "b.wav": "fear sad ?", "é.mp4": "other other fear"}
    lines = [
        f"clips/{name},1,{vote},{who}\n" for name in votes for who, vote in zip("ABC", votes[name].split(), strict=True)
    ]
    listing = read("path,speaker,emotion,annotator\n" + "".join(lines + 2 * lines[2:3]))
    assert [(u.id, u.emotion) for u in listing.utterances] == [("clips/a.wav", "anger"), ("clips/é.mp4", "other")]
    assert reasons(listing) == {"b.wav": "its annotators are tied: fear, sadness"}
    assert "judged 3 takes, and any two agree on 25.0%" in listing.notes[-1]


def test_a_take_that_a_left_out_label_wins_is_left_out(read, tmp_path):
    read("text,emotion,annotator\nOh,other,A\nOh,other,B\nOh,fear,C\nNo,fear,A\nNo,fear,B\nNo,other,C\n")
    listing = load(Manifest(root=tmp_path / "table.csv", labels={"other": None}), tmp_path)
    assert [(u.text, u.emotion) for u in listing.utterances] == [("No", "fear")]


def test_rows_that_differ_for_no_stated_reason_name_the_missing_columns(read):
    listing = read(CLEAN + "clips/a.wav,007,fear,,north\n")
    assert "add a column 'annotator', for spans the columns 'start' and 'end'" in reasons(listing)["a.wav"]


def test_a_file_that_is_listed_twice_is_not_called_a_copy_of_itself(tmp_path):
    table = put(tmp_path, "talk.wav") / "takes.csv"
    table.write_text("path,speaker,emotion,onset\ntalk.wav,ann,sad,1\ntalk.wav,ann,sad,9\n")
    listing = load(Manifest(root=table), tmp_path)
    assert len(listing.utterances) == 1
    assert reasons(listing)["talk.wav"].startswith("it is listed more than once")


def test_spans_under_other_column_names_are_not_read_as_whole_files(tmp_path):
    write_sound(tmp_path / "talk.wav", 2)
    (tmp_path / "table.csv").write_text(
        "path,speaker,emotion,Start_Time,End_Time\ntalk.wav,a,fear,0,1\ntalk.wav,a,anger,1,2"
    )
    with pytest.raises(UserError, match="start: start_time, end: end_time"):
        list(Manifest(root=tmp_path).read())
    named = Manifest(root=tmp_path, columns={"start": "start_time", "end": "end_time"})
    assert [(u.span.start, u.span.end) for u in named.read()] == [(0, 1), (1, 2)]
