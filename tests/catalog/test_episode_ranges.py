import pytest

import regrasp


def sheet(folder, text):
    (folder / "sheet.csv").write_text(text, "utf-8")
    return folder / "sheet.csv"


@pytest.mark.parametrize("cell", ['"0,2-3"', "0; 2 \u2013 3", '"apart:0, apart:2-3"'])
def test_a_sheet_takes_lists_and_ranges_wherever_it_names_episodes(apart, tmp_path, run, cell):
    regrasp.ingest(apart, sheet=sheet(tmp_path, f"episode,lighting\n{cell},low\n1,bright\n"))
    run("label", "import", sheet(tmp_path, f"episode,outcome\n{cell},failure\n"))

    rows = regrasp.list_episodes()
    assert [row["lighting"] for row in rows] == ["low", "bright", "low", "low"]
    assert [row["outcome"] for row in rows] == ["failure", None, "failure", "failure"]
    split = run("split", "import", "theirs", sheet(tmp_path, f"episode,part\n{cell},train\n1,test\n"), "--json").json
    assert split["parts"]["test"] == [rows[1]["id"]] and len(split["parts"]["train"]) == 3


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("3-1,low", "line 2: 3-1: a range runs upwards"),
        ("0-2,low\n2,bright", "line 3: episode 2 has lighting"),
        ("2027-03-05,low", "line 2: the episode is 2027-03-05, which is a date"),
        ('"1,250",low', "could be one episode or several"),
        ("2-9,low", "matches no episode"),
    ],
)
def test_a_range_that_cannot_be_meant_is_refused_with_its_line(apart, store, tmp_path, rows, problem):
    with pytest.raises(regrasp.RegraspError, match=problem):
        regrasp.ingest(apart, sheet=sheet(tmp_path, f"episode,lighting\n{rows}\n"))
    assert not store.exists()
