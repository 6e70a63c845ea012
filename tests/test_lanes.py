import threading

import pytest

from reconciler import lanes
from reconciler.lanes import MIB, Lanes, Window


def test_a_window_keeps_the_order_and_never_draws_more_than_fits():
    drawn, most = [], 0
    items = (drawn.append(number) or number for number in range(200))
    for taken, result in enumerate(Window(50).in_order(lambda number: -number, items, 10)):
        assert result == -taken
        most = max(most, len(drawn) - taken)
    assert len(drawn) == 200
    assert most <= 5


def test_an_item_that_is_larger_than_the_window_still_moves():
    assert list(Window(1).in_order(str, range(3), 10)) == ["0", "1", "2"]


def test_a_failed_file_gives_its_room_back():
    window, together = Window(40), threading.Barrier(4, timeout=60)
    with pytest.raises(ZeroDivisionError):
        list(window.in_order(lambda number: 1 / number, range(9), 10))
    assert sorted(window.in_order(lambda _: together.wait(), range(4), 10)) == [0, 1, 2, 3]


def test_no_file_is_begun_after_a_failure():
    begun = []
    with pytest.raises(ZeroDivisionError):
        Lanes(1, Window(1), Window(1)).each(lambda number: begun.append(number) or 1 / number, [2, 0, 1])
    assert begun == [2, 0]


@pytest.mark.parametrize(("cores", "memory_mib", "count"), [(2, 1024, 2), (64, 1024, 4), (64, 384, 1), (16, 4096, 16)])
def test_there_is_a_lane_for_each_core_that_the_memory_has_room_for(monkeypatch, cores, memory_mib, count):
    monkeypatch.setattr(lanes, "cores", lambda: cores)
    chosen = Lanes.within(memory_mib)
    assert chosen.count == count
    assert chosen.download._size + chosen.upload._size + count * 64 * MIB < memory_mib * MIB
