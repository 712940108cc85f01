"""Every kind of source goes through `run_gate`."""

import subprocess
import sys
from dataclasses import replace

import pytest

import regrasp
from regrasp.engine.pool import Pool
from regrasp.gate.run import run_gate
from regrasp.model.progress import no_progress
from regrasp.sim.arm_dataset import write_dataset
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading


@pytest.fixture
def folder(short, tmp_path):
    return write_dataset(tmp_path / "source", [replace(one, cameras={}) for one in short[:3]])


def gate(locations, **options):
    with Pool(1) as pool:
        result = run_gate(open_source(locations, Reading(), **options), None, pool, no_progress)
    return [(e.id, e.source_index, e.verdict, [f.check for f in e.findings]) for e in result.episodes]


def test_a_folder_its_store_and_a_selection_get_the_same_results(folder, store):
    of_folder = gate([str(folder)])
    regrasp.ingest(folder, workers=1)

    assert len(of_folder) == 3
    assert gate(None, where="source_index = 1") == of_folder[1:2]
    assert all(row["verdict"] for row in regrasp.list_episodes())  # The whole store was judged and saved.
    assert gate(None) == of_folder


def test_checking_a_folder_loads_neither_the_store_nor_duckdb(folder):
    script = "import sys, regrasp; regrasp.check(sys.argv[1], workers=1); print(*sys.modules)"

    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=True)

    assert not {"duckdb", "regrasp.store.store", "regrasp.sources.entry"} & set(done.stdout.split())
