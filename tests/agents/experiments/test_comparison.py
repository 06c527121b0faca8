import pytest

from pidm_agents import compare


def test_no_agent_is_judged_on_a_copy_of_what_it_learned(cursor_demos):
    once = compare(None, cursor_demos[:6], "nearest")
    with pytest.warns(UserWarning, match="a copy of an earlier one"):
        twice = compare(None, cursor_demos[:6] + cursor_demos[:6], "nearest")
    assert twice.held_out == once.held_out
    assert twice.scores["nearest"].to_json() == once.scores["nearest"].to_json()
