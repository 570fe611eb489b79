import threading
from functools import partial

import pytest

from fl_aver.federation.simulation.threads import Threads, calls_at_once, meanwhile
from fl_aver.settings import settings
from fl_aver.training.cancellation import stop_if_cancelled
from tests import tiny
from tests.federation.rig import Rig


def endless():
    while True:
        stop_if_cancelled()


@pytest.mark.parametrize(
    ("cores", "calls", "threads", "expected"),
    [(2, 3, 1, 3), (2, 4, 1, 2), (2, 100, 1, 2), (2, 3, 2, 1), (1, 3, 1, 1), (16, 3, 4, 3), (64, 100, 1, 8)],
)
def test_threads_fill_the_cores(monkeypatch, cores, calls, threads, expected):
    monkeypatch.setattr("fl_aver.federation.simulation.threads.cores", lambda: cores)
    assert calls_at_once(calls, threads, "cpu") == expected


def test_results_keep_their_order_when_a_later_call_ends_first():
    second_ended = threading.Event()
    assert list(Threads().run([partial(second_ended.wait, 30), second_ended.set], 2)) == [True, None]


def test_results_do_not_pile_up():
    begun = []
    for taken, _ in enumerate(Threads().run([partial(begun.append, n) for n in range(50)], 2)):
        assert len(begun) <= taken + 3
    assert sorted(begun) == list(range(50))


def test_an_error_stops_an_earlier_call_that_would_never_end():
    with pytest.raises(ZeroDivisionError):
        list(Threads().run([endless, lambda: 1 / 0], 2))


def test_one_call_at_a_time_needs_no_other_thread():
    assert set(Threads().run([threading.get_ident] * 20, 1)) == {threading.get_ident()}


def test_work_in_the_background_ends_with_an_interrupt():
    with pytest.raises(KeyboardInterrupt), meanwhile(endless, threads=1):
        raise KeyboardInterrupt


def test_an_error_in_the_background_stops_the_threads_and_is_raised():
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0, threads=1):
        list(Threads().run([endless, endless], 2))


@pytest.mark.parametrize("threads", [1, 2])
def test_only_work_of_one_thread_goes_to_the_background(threads):
    with meanwhile(threading.get_ident, threads) as result:
        assert (result() != threading.get_ident()) == (threads == 1)


def test_clients_use_a_class_that_was_defined_anew(tiny_study, tmp_path, monkeypatch):
    def train_with_a_new_class(cache):
        users = []

        @settings
        class Notebook(tiny.TinyAudio):
            def network(self, classes, pretrained=True):
                users.append(threading.current_thread().name)
                return super().network(classes)

        Notebook.__module__, Notebook.__qualname__ = tiny.__name__, "Notebook"
        monkeypatch.setattr(tiny, "Notebook", Notebook, raising=False)
        Rig(tiny_study("audio._target_=tests.tiny.Notebook", f"cache_dir={tmp_path / cache}")).train()
        return users

    for cache in "ab":
        assert any(name.startswith("client") for name in train_with_a_new_class(cache))
