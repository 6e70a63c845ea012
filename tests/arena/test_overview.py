from reconciler.git.status.overview import Overview
from tests.gateway.dashboard.stage import entry_of


def test_the_status_branch_rounds_no_stored_figure_a_second_time():
    # 0.1235 is 10 of 81, which is 12.346%. 1195.5 may stand for 1195.497.
    figures = {"celo_rating": 1195.5, "celo_low": 1128.51, "celo_high": 1262.49}
    entries = {
        "a": entry_of("a", **figures, num_battles=81, num_wins=10, win_ratio=0.1235),
        "b": entry_of("b", **figures, num_battles=16, num_wins=1, win_ratio=0.0625),
    }
    page = Overview().render(entries, {})
    assert "| 1195.5 | 1129 to 1262 | 81 | 10 | 12.3% |" in page
    assert "| 16 | 1 | 6.3% |" in page
