import threading

from reconciler.controller.debouncer import Debouncer


def test_changes_during_a_pass_wake_the_loop_once_and_only_after_it():
    woken = threading.Semaphore(0)
    pacing = Debouncer(woken.release)
    with pacing.passing():
        pacing.wake()
        pacing.wake()
        assert not woken.acquire(blocking=False)
    assert woken.acquire(timeout=60)
    assert not woken.acquire(blocking=False)


def test_a_change_wakes_a_loop_that_has_rested_at_once():
    woken = threading.Event()
    Debouncer(woken.set).wake()
    assert woken.is_set()
