import csv

import openpyxl
import pytest
from store.helpers import column, digests

from regrasp.formats.sheets.reader import read_sheet
from regrasp.formats.sheets.sheet import SheetError
from regrasp.formats.sheets.writer import write_sheet
from regrasp.model.errors import RegraspError
from regrasp.workflows.ingest import ingest

CLEAN = "episode,site,height_m\n0,Zürich,0.75\n1,007,1250.5\n"
EXPECTED = {"episode": [0, 1], "site": ["Zürich", "007"], "height_m": [0.75, 1250.5]}
SAVED = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons and decimal commas": "episode;site;height_m\n0;Zürich;0,75\n1;007;1.250,5\n".encode("cp1252"),
    "quoted decimal commas": 'episode,site,height_m\n0,Zürich,"0,75"\n1,007,"1250,5"\n'.encode(),
    "thousands": 'episode,site,height_m\n0,Zürich,0.75\n1,007,"1,250.5"\n'.encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "other letter case": CLEAN.replace("episode,site,height_m", " Episode , SITE,Height (m)").encode(),
    "title and empty rows": ("Episode\nShift log; week 3,,\n\n" + CLEAN.replace("\n1", "\n,,\n\n1") + ",,\n").encode(),
    "excel's separator line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "pandas' index": ",episode,site,height_m\n0,0,Zürich,0.75\n1,1,007,1250.5\n".encode(),
    "json lines": b'{"Episode": 0, "site": "Z\\u00fcrich", "height_m": 0.75}\n\n'
    b'{"episode": 1, "site": "007", "height_m": 1250.5}',
}


def read(path):
    sheet = read_sheet(path, ["episode"])
    return {heading: sheet.typed(heading) for heading in sheet.columns}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_clean_result(tmp_path, name):
    (tmp_path / "sheet").write_bytes(SAVED[name])

    assert read(tmp_path / "sheet") == EXPECTED


def test_a_workbook_gives_the_clean_result(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this week"])
    tab = book.create_sheet("log")
    for row in (["Shift log"], [], [None, "Episode", "Site", "height_m"], [None, 0, "Zürich", 0.75], []):
        tab.append(row)
    tab.append([None, 1, 7, 1250.5])
    tab.cell(tab.max_row, 3).number_format = "000"
    book.save(tmp_path / "sheet.xlsx")

    assert read(tmp_path / "sheet.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"take,site\n0,a\n", "no column named episode; its first row has take, site"),
        (b"episode,site,Site\n0,a,b\n", "line 1: two columns are named site"),
        (b"episode,mass\n0,1,5\n", "line 2: '5' stands in column 3"),
        (b'episode,mass\n0,"1,250"\n', "line 2: mass is 1,250"),
        (b"episode;mass\n0;1.5\n1;1,5\n", "point or a comma"),
        (b'episode,site\n0,"lab\n1,depot\n', "line 2: a quotation mark is not closed"),
        (b'{"episode": 0}\n{"episode": ', "line 2: is not JSON"),
        (b"episode;mass\n0;1,5\n1;2,5\n2;about 3\n", "line 4: mass is 'about 3', and its other rows hold numbers"),
        (b"episode,mass\n0,#DIV/0!\n", "line 2: column 2 holds #DIV/0!"),
        (b"\xd0\xcf\x11\xe0old", "old Excel file"),
        (b"PK\x03\x04cut", "not a readable xlsx"),
        ("episode,site\n0,Новосибирск\n".encode("cp1251"), "encoding"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "sheet").write_bytes(content)

    with pytest.raises(SheetError, match=cause):
        read(tmp_path / "sheet")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,lab\n9,depot", "line 3: '9' matches no episode; apart has episodes 0-3"),
        ("0,lab\ne1-0123456789,depot", "line 3: 'e1-0123456789' matches no episode"),
        ("0,lab\n0,depot", "line 3: episode 0 has site 'depot' here and 'lab'"),
        ("0,lab\n,depot", "line 3: has values but no episode"),
    ],
)
def test_one_bad_row_applies_nothing(apart, shared, store, tmp_path, rows, cause):
    ingest(shared)
    before = digests(store)
    (tmp_path / "sheet.csv").write_text(f"episode,site\n{rows}\n", "utf-8")

    with pytest.raises(RegraspError, match=cause):
        ingest(apart, sheet=tmp_path / "sheet.csv")
    assert digests(store) == before


def test_a_column_that_only_counts_the_rows_is_not_taken_for_the_episode(apart, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("id,site\n1,a\n", "utf-8")
    with pytest.raises(SheetError, match="holds no episode IDs"):
        ingest(apart, sheet=sheet)
    sheet.write_text("id,episode_index,site\n1,0,a\n", "utf-8")

    ingest(apart, sheet=sheet)

    assert column("site") == ["a", None, None, None]


def test_rows_name_episodes_by_id_or_by_dataset_where_a_number_is_not_enough(apart, shared, tmp_path):
    [known, *_] = ingest(shared, store=tmp_path / "other").added
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("episode,site\n1,a\n", "utf-8")
    with pytest.raises(RegraspError, match="could be apart:1, shared:1"):
        ingest(apart, shared, sheet=sheet)
    sheet.write_text(f"episode,site\napart:1,a\n{known},b\nshared:episode_000003,c\n", "utf-8")

    ingest(apart, shared, sheet=sheet)

    assert column("site") == [None, "a", None, None, "b", None, None, "c"]


TEXTS = ["=1+1", "+49 30", "-x", "@home", "'=kept", "007", "a,b;c"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
def test_written_text_reads_back_unchanged(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_sheet(path, ["episode", "note", "x"], [{"episode": 0, "note": text, "x": -1.5} for text in TEXTS])

    assert read(path) == {"episode": [0] * len(TEXTS), "note": TEXTS, "x": [-1.5] * len(TEXTS)}
    with pytest.raises(RegraspError, match="already exists"):
        write_sheet(path, ["episode"], [])


def test_written_text_is_no_formula_or_number_in_a_spreadsheet(tmp_path):
    for name in ("out.csv", "out.xlsx"):
        write_sheet(tmp_path / name, ["note"], [{"note": text} for text in TEXTS])

    assert {cell.data_type for [cell] in openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()} == {"s"}
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert not [cell for [cell] in csv.reader(stream) if cell[0] in "=+-@"]


def test_values_that_differ_only_in_letter_case_are_one_value(apart, tmp_path):
    rows = "episode,operator,lighting,note\n0,ada,Low,OK\n1,Ada,low,ok\n2,Ada,DIM,\n"
    (tmp_path / "sheet.csv").write_text(f"```csv\n{rows}```\n", "utf-8")

    ingest(apart, sheet=tmp_path / "sheet.csv")

    assert column("operator")[:3] == ["Ada"] * 3 and column("lighting")[:3] == ["low", "low", "DIM"]
    assert column("note")[:2] == ["OK", "ok"]
