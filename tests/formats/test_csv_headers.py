"""CSV files as NumPy and robots' own loggers write them."""

import numpy as np
import pytest
from array_support import ACTIONS, STATES, assert_holds, loaded

import regrasp

HEADINGS = ["q0", "q1", "q2", "action0", "action1", "action2", "time"]
TIMES = np.arange(20) / 25
TABLE = np.column_stack([STATES[0], ACTIONS[0], TIMES])
SWAYING = np.sin(np.arange(60).reshape(20, 3) / 5)


@pytest.mark.parametrize("comments", ["# ", "#", "% ", ""])
@pytest.mark.parametrize(("between_headings", "between_cells"), [(",", ","), (" ", " "), (", ", " "), ("\t", "\t")])
def test_a_header_may_be_a_comment_and_spaces_may_separate(comments, between_headings, between_cells, tmp_path):
    header = "Second take\n" + between_headings.join(HEADINGS)
    np.savetxt(tmp_path / "run_0.csv", TABLE, delimiter=between_cells, header=header, comments=comments)

    [episode] = loaded(tmp_path)

    assert_holds([episode], STATES[:1], ACTIONS[:1])
    assert episode.manifest.rate_hz == 25


def test_comments_above_a_header_and_below_the_rows_are_passed_over(tmp_path):
    np.savetxt(tmp_path / "run_0.csv", TABLE, delimiter=",", header=" ".join(HEADINGS), footer="stopped")

    assert_holds(loaded(tmp_path), STATES[:1], ACTIONS[:1])


def test_channels_that_were_sorted_as_text_go_by_their_numbers(tmp_path):
    headings, values = np.array([f"state_{n}" for n in range(12)]), np.arange(240.0).reshape(20, 12)
    order = np.argsort(headings)
    np.savetxt(tmp_path / "run_0.csv", values[:, order], delimiter=",", header=",".join(headings[order]), comments="")

    state = loaded(tmp_path)[0].streams["state"]

    assert (state.spec.channels, state.values.tolist()) == (tuple(headings), values.tolist())


def save_parts(folder, times, header=""):
    for name, values in (("states", SWAYING), ("actions", SWAYING + 1)):
        np.savetxt(folder / f"{name}.csv", np.column_stack([times, values]), delimiter=",", header=header, comments="")
    return folder


@pytest.mark.parametrize("ticks", [1, 1000])
def test_unix_time_in_a_file_with_no_header_is_its_clock(ticks, tmp_path):
    [episode] = loaded(save_parts(tmp_path, (1.7e9 + TIMES) * ticks))

    assert_holds([episode], [SWAYING], [SWAYING + 1])
    assert episode.manifest.rate_hz == 25


def test_a_first_column_that_may_be_a_clock_is_refused_until_a_header_names_it(tmp_path):
    with pytest.raises(regrasp.RegraspError, match=r"may be a time or a channel.*timestamp,q0,q1,q2"):
        loaded(save_parts(tmp_path, TIMES))

    [episode] = loaded(save_parts(tmp_path, TIMES, "timestamp,q0,q1,q2"))

    assert_holds([episode], [SWAYING], [SWAYING + 1])
    assert episode.manifest.rate_hz == 25
