"""A short soak. `make soak` runs the long one."""

from soak import soak


def test_mixed_traffic_gets_right_answers_and_leaves_nothing_behind(tmp_path):
    done, _ = soak(tmp_path, 1000, 2)
    assert set(done) == {"chat", "image", "schema", "cancel", "switch", "sleep"}
