import numpy as np
import pytest

from fl_aver.features.turns import LONGEST, turn_takes, turns_in
from tests.clips import tone, write_media
from tests.sounds import NOT_SPEECH, RATE, hush, speech


def test_each_voice_is_a_turn_however_soft_and_other_sounds_are_none(tmp_path):
    # The second voice lies across the edge of a block.
    parts = [hush(1), speech(), hush(55.5), 0.03 * speech(), hush(1), NOT_SPEECH["beeps"], hush(1), speech()]
    edges = np.cumsum([0, *map(len, parts)]) / RATE
    turns = turns_in(write_media(tmp_path / "a.wav", np.concatenate(parts)))
    assert np.array(turns) == pytest.approx(edges[[[1, 2], [3, 4], [7, 8]]], abs=0.45)


def test_a_short_pause_ends_a_turn_only_if_the_turn_is_long(tmp_path):
    parts = [tone(2), hush(0.3), tone(2), hush(1), tone(10), hush(0.3), tone(8), hush(1), tone(40)]
    turns = turns_in(write_media(tmp_path / "a.wav", np.concatenate(parts)), voices_only=False)
    assert np.array(turns[:3]) == pytest.approx(np.array([(0, 4.6), (5, 15.45), (15.45, 23.9)]), abs=0.03)
    assert len(turns) == 6
    assert max(end - start for start, end in turns) < LONGEST


def test_silence_has_no_turns(tmp_path):
    assert turns_in(write_media(tmp_path / "a.wav", hush(3))) == []


@pytest.mark.parametrize(("shot", "shown"), [(range(125), range(30, 95, 8)), (range(35, 85), range(38, 85, 8))])
def test_a_turn_is_seen_for_longer_than_it_is_heard_but_not_beyond_a_cut(tmp_path, shot, shown):
    pictures = [(n / 25, np.full((48, 64, 3), n if n in shot else 255, np.uint8)) for n in range(125)]
    path = write_media(tmp_path / "a.mkv", np.concatenate([hush(2), tone(1), hush(2)]), pictures=pictures)
    ((take, recording),) = turn_takes(path, ("audio", "video"), voices_only=False)
    assert (take.span, len(recording.sound(RATE))) == ((1.7, 3.3), 1.6 * RATE)
    assert [frame.mean() for frame in recording.frames(0.32)] == pytest.approx(list(shown), abs=3)
