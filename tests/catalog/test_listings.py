"""Sheets that Regrasp wrote come back with their edits only, and people's sheets with the outcomes that they state."""

import csv

import openpyxl
import pytest
from store.helpers import column, digests

from regrasp.formats.sheets.cells import shows
from regrasp.formats.sheets.reader import read_sheet
from regrasp.formats.sheets.writer import write_sheet
from regrasp.gate.saved import check_store
from regrasp.sim.arm_dataset import write_dataset
from regrasp.store.annotations import Label
from regrasp.store.store import Store
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, read_labels


def edit(path, changes=(), keep=None):
    """As in a spreadsheet: type in some cells, delete columns, and turn the rows upside down."""
    sheet = read_sheet(path, ["id", "episode"])
    rows = [{key: cells[row] for key, cells in sheet.columns.items()} for row in range(len(sheet.lines))]
    for row, key, value in changes:
        rows[row][key] = value
    columns = [key for key in sheet.columns if keep is None or keep(key)]
    if path.suffix != ".xlsx":
        return write_sheet(path, columns, rows[::-1], overwrite=True)
    book = openpyxl.load_workbook(path)
    book.active.delete_rows(1, len(rows) + 1)
    for number, cells in enumerate([columns, *([row[key] for key in columns] for row in rows[::-1])], 1):
        for index, cell in enumerate(cells, 1):
            book.active.cell(number, index, cell).data_type = "s" if isinstance(cell, str) else "n"
    return book.save(path)


@pytest.fixture
def checked(ids):
    check_store(workers=1)
    assert column("verdict") == ["pass"] * 4
    return ids


@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".tsv", ".jsonl"])
def test_only_edited_cells_count_whatever_happened_since(checked, run, tmp_path, suffix):
    run("label", "add", "lighting=Low", "note==1", "mass=0.1234567890123", "firmware=1.10", "-e", "0")
    run("label", "add", "lighting=low", "objects=a;b", "-e", "1-2")
    run("ls", "--output", path := tmp_path / f"list{suffix}")
    run("label", "add", "verdict=reject", "lighting=dim", "-e", "1")

    assert run("label", "import", path).out == "Nothing changed: the episodes already had those labels.\n"
    edit(path, [(2, "verdict", "reject")])
    assert run("label", "import", path).out == "Saved the verdicts (version 2). Earlier versions are kept.\n"
    assert column("verdict") == ["pass", "reject", "reject", "pass"]


def test_a_workbook_knows_its_commit_without_the_column(checked, run, tmp_path):
    run("label", "add", "verdict=reject", "-e", "0")
    run("ls", "--output", path := tmp_path / "list.xlsx")
    run("label", "add", "verdict=reject", "-e", "1")
    edit(path, [(0, "verdict", "pass")], keep=lambda key: key in ("id", "verdict"))

    assert run("label", "import", path).status == 0
    assert column("verdict") == ["pass", "reject", "pass", "pass"]


@pytest.mark.parametrize("keep", [None, lambda key: key != "regrasp_commit"])
def test_an_edit_that_collides_with_a_newer_change_is_named(checked, run, store, tmp_path, keep):
    run("ls", "--output", path := tmp_path / "list.csv")
    run("label", "add", "verdict=reject", "-e", "1")
    edit(path, [(1, "verdict", "review"), (2, "outcome", "failure")], keep)
    before = digests(store)

    outcome = run("label", "import", path)

    assert (outcome.status, digests(store)) == (2, before)
    assert "line 4 gives episode 1 verdict review, which is now reject" in outcome.err
    run("label", "import", path, "--overwrite")
    assert (column("verdict")[1], column("outcome")[2]) == ("review", "failure")


def test_an_emptied_cell_is_named(ids, run, tmp_path):
    run("label", "add", "outcome=failure", "-e", "0")
    run("ls", "--output", path := tmp_path / "list.csv")
    edit(path, [(0, "outcome", None)])

    outcome = run("label", "import", path)

    assert outcome.status == 1 and "removes nothing: outcome in line 5" in outcome.out
    assert column("outcome")[0] == "failure"


def test_a_rule_does_not_overrule_a_person_within_a_set(ids, run):
    rule = "--where", "true", "--kind", "rule", "--author", "guess"
    run("label", "add", "outcome=failure", "-e", "0")
    assert [run("label", "add", f"score={score}", *rule).status for score in (1, 2)] == [0, 0]

    assert "does not overrule a person" in run("label", "add", "outcome=success", *rule).err
    run("label", "add", "outcome=success", *rule, "--in", "guesses")
    assert column("outcome") == ["failure", "success", "success", "success"]


def test_a_sheet_can_be_corrected_and_imported_again(ids, run, tmp_path):
    run("ls", "--output", path := tmp_path / "list.csv")
    edit(path, [(0, "outcome", "success"), (1, "outcome", "success")])
    run("label", "import", path)
    run("label", "add", "outcome=partial", "-e", "1", "--author", "Bo")
    edit(path, [(3, "outcome", "failure")])

    assert run("label", "import", path).status == 0
    assert column("outcome") == ["failure", "partial", None, None]


@pytest.mark.parametrize("keep", [lambda key: key != "regrasp_commit", lambda key: key in ("id", "verdict", "task")])
def test_a_listing_that_records_no_commit_undoes_nothing(checked, run, tmp_path, keep):
    run("ls", "--output", path := tmp_path / "list.csv")
    run("label", "add", "verdict=reject", "task=Stack", "-e", "1")
    edit(path, [(2, "verdict", "reject")], keep)

    outcome = run("label", "import", path)

    assert outcome.status == 1 and "verdict pass, which is now reject" in outcome.out
    assert [label.episode for label in read_labels("review")] == checked[1:3]
    assert (column("verdict")[1], column("task")[1]) == ("reject", "Stack")


def test_ingest_does_not_take_the_gates_verdicts_for_a_persons(checked, apart, run, tmp_path):
    run("label", "add", "verdict=reject", "-e", "1")
    run("ls", "--output", path := tmp_path / "list.csv")

    ingest(apart, store=tmp_path / "other", sheet=path)

    assert read_labels("review", store=tmp_path / "other") == [Label(checked[1], {"verdict": "reject"})]
    assert "corrections" not in Store.open(tmp_path / "other").snapshot().names("annotations")


def test_an_exported_set_comes_back_with_its_edits_only(ids, run, tmp_path):
    thirds = [(0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1)]
    add_labels([Label("0", {"phase": "approach"}, *span) for span in thirds], into="phases")
    run("label", "show", "phases", "--output", path := tmp_path / "phases.csv")
    add_labels([Label("0", {"phase": "lift"}, *thirds[0])], into="phases")
    header, first, second, _ = csv.reader(path.read_text("utf-8-sig").splitlines())
    second[1:4] = "0.333333333", "0.666666667", "grasp"
    path.write_text("\n".join(map(",".join, (header, first, second))), "utf-8")

    run("label", "import", path, "--replace")

    assert read_labels("phases") == [
        Label(ids[0], {"phase": p}, *t) for p, t in zip(("lift", "grasp"), thirds[:2], strict=True)
    ]
    run("label", "import", path, "--in", "copy")
    assert [label.values["phase"] for label in read_labels("copy")] == ["approach", "grasp"]


def test_an_exported_set_that_records_no_commit_undoes_nothing(ids, run, tmp_path):
    run("label", "add", "verdict=pass", "-e", "0")
    run("label", "show", "review", "--output", path := tmp_path / "review.csv")
    edit(path, keep=lambda key: key != "regrasp_commit")
    run("label", "add", "verdict=reject", "-e", "0")

    assert "which is now reject" in run("label", "import", path).err
    assert column("verdict")[0] == "reject"


def test_a_sheet_replaces_an_earlier_listing_and_never_a_sources_file(ids, apart, run):
    before = digests(apart)
    assert "never changed" in run("ls", "--output", apart / "meta/episodes.jsonl", "--overwrite").err
    assert digests(apart) == before
    assert [run("ls", "--output", apart / "list.csv", "--overwrite").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("value", "saved", "typed"),
    [
        ("007", "7", "8"),
        ("1.10", "1,1", "1.2"),
        ("1.1", 1.1, "1.10"),
        (2 / 3, "0,666666667", "0.67"),
        (True, "WAHR", "FALSE"),
        ("2026-01-05", "1/5/2026", "1/6/2026"),
        (["a", "b"], "a; b", "a"),
        ("two\r\nlines\u00a0here", "two\nlines here", "Two lines here"),
    ],
)
def test_what_a_spreadsheet_does_to_a_cell_is_no_edit(value, saved, typed):
    assert shows(saved, value) and not shows(typed, value)


@pytest.mark.parametrize(
    ("heading", "bad", "good"),
    [
        ("Success", "no", "yes"),
        ("is_success", "0", "1.0"),
        ("Failed?", "TRUE", "FALSE"),
        ("outcome", "0", "1"),
        ("Result", "Failed", "Success"),
    ],
)
@pytest.mark.parametrize("command", ["ingest", "import"])
def test_a_column_of_success_or_failure_sets_the_outcome(apart, run, tmp_path, heading, bad, good, command):
    (sheet := tmp_path / "log.csv").write_text(f"Episode;{heading}\n0;{bad}\n1;{good}\n2;\n", "utf-8")

    ingest(apart, sheet=sheet if command == "ingest" else None)
    if command == "import":
        run("label", "import", sheet)

    assert column("outcome") == ["failure", "success", None, None]


def test_success_on_the_command_line_sets_the_outcome(apart, run):
    run("ingest", apart, "--set", "success=false")
    run("label", "add", "failed=no", "-e", "1")

    assert column("outcome") == ["failure", "success", "failure", "failure"]
    assert run("ingest", apart, "--set", "outcome=failure").status == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("episode,success\n0,0.8", "line 2: success is 0.8, which says neither"),
        ("episode,success,outcome\n0,yes,failure", "contradict each other"),
        ("episode,episode_index,outcome\n1,0,failure", "episode is 1 and episode_index is 0, and either could be"),
        ("episode,outcome\n1,failure\n8,failure", "may be one off, as when one side counts from 0"),
        ("episode,outcome\n" + "".join(f"{n},failure\n" for n in range(1, 8)), "name that column episode_index"),
    ],
)
def test_a_sheet_that_could_mean_two_things_is_refused(short, run, store, tmp_path, text, cause):
    source = write_dataset(tmp_path / "eight", short[:8])
    (sheet := tmp_path / "log.csv").write_text(text, "utf-8")

    assert cause in run("ingest", source, "--sheet", sheet).err
    ingest(source)
    assert cause in run("label", "import", sheet).err
    assert column("outcome") == [None] * 8
    sheet.write_text("episode_index,outcome\n" + "".join(f"{n},failure\n" for n in range(1, 8)), "utf-8")
    run("label", "import", sheet)
    assert column("outcome") == [None] + ["failure"] * 7
