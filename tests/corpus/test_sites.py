from collections import Counter

import pytest

from fl_aver.corpus.selection import select
from fl_aver.corpus.sites import Sites
from fl_aver.errors import UserError
from tests.corpus.trees import labels, load, put

CONSORTIUM = """
no:
  dataset: folder
  root: oslo
  pattern: "{speaker}_{emotion}"
  labels: {calm: neutral, bored: null, joy: joy}
  speakers: [010]
south:
  dataset: manifest
  root: tables/takes.csv
  media: sounds
  columns: {path: file}
"""


@pytest.fixture
def sites(tmp_path):
    put(tmp_path, *(f"oslo/{name}.wav" for name in ("010_calm", "010_bored", "010_joy", "8_calm")), "sounds/a.wav")
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/takes.csv").write_text("file,speaker,emotion\na.wav,010,Calm\n")

    def sites(text=CONSORTIUM, **fields):
        (tmp_path / "sites.yaml").write_text(text)
        return Sites(root=tmp_path / "sites.yaml", **fields)

    return sites


def test_each_site_is_read_by_its_own_settings_and_keeps_its_own_speakers(sites, tmp_path):
    listing = load(sites(), tmp_path)
    assert labels(listing) == [
        ("no/010_calm.wav", "no/010", "neutral"),
        ("no/010_joy.wav", "no/010", "joy"),
        ("south/a.wav", "south/010", "calm"),
    ]
    assert [u.client for u in listing.utterances] == ["no", "no", "south"]
    assert listing.notes == ("no: Labels were mapped: bored left out, calm as neutral.",)


def test_settings_of_the_whole_apply_after_each_sites_own(sites, tmp_path):
    listing = load(sites(labels={"calm": "neutral"}, emotions=["neutral"]), tmp_path)
    assert [(u.client, u.emotion) for u in listing.utterances] == [("no", "neutral"), ("south", "neutral")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dataset: folder", "dataset: fodler", "Site 'no'.*Did you mean 'folder'"),
        ("dataset: folder", "dataset: sites", "cannot be 'sites'"),
        ("  root: oslo\n", "", "Site 'no'.*needs a dataset and a root"),
        ("root: oslo", "root: bergen", "Site 'no'.*bergen' does not exist"),
        ("pattern:", "patern:", "no setting 'patern'. Did you mean 'pattern'"),
        ('"{speaker}_{emotion}"', "*_{emotion}", "line 5.*needs quotes"),
        ("[010]", "010", "speakers cannot be '010': write a list"),
        ("south:", "no:", "line 8: 'no' stands twice"),
        ("south:", "No:", "another site has that name"),
        ("south:", "a/b:", "without a slash"),
        (CONSORTIUM, "- a\n- b", "lists no sites"),
    ],
    ids=range(11),
)
def test_a_mistake_in_the_file_is_named(sites, tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        load(sites(CONSORTIUM.replace(old, new)), tmp_path)


def test_the_real_consortium(shared_data):
    consortium = Sites(root=shared_data / "consortium.yaml")
    utterances = select(consortium).utterances
    assert Counter(u.client for u in utterances) == {"studio": 1440, "berlin": 535, "poznan": 1493, "phones": 2025}
    assert len({u.speaker for u in utterances}) == 24 + 10 + 9 + 107
    assert {u.emotion for u in utterances if u.client == "phones"} == {"anger", "fear", "happiness", "neutral"}
    assert "berlin: Ten actors" in consortium.caveats[1]
