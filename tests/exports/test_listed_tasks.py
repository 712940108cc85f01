"""The list of episodes and the rows can name different tasks."""

import json

import pytest
from support import checks, only

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset

LISTED = "Open the drawer"


def listed(folder):
    return [json.loads(line) for line in (folder / "meta/episodes.jsonl").read_text().splitlines()]


def relisted(folder, change):
    source = write_dataset(folder, [record(seed, cameras=()) for seed in range(3)], version="v2.1")
    rows = listed(source)
    rows[1]["tasks"] = change(rows[1]["tasks"])
    (source / "meta/episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return source


def test_another_task_in_the_list_is_a_finding_and_every_copy_keeps_both(tmp_path):
    source = relisted(tmp_path / "source", lambda tasks: [LISTED])

    finding = only(regrasp.check(source, workers=1).datasets[0], "tasks_disagree")
    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)
    regrasp.convert(tmp_path / "copy", tmp_path / "again", to="lerobot-v2.1", workers=1)
    regrasp.ingest(source, workers=1)
    regrasp.create_release("v1", waive_review="few", workers=1)
    regrasp.export("v1", tmp_path / "export", to="lerobot-v2.1", workers=1)

    assert finding.evidence["episodes"] == [1] and LISTED in finding.message
    for rows in map(listed, (tmp_path / "again", tmp_path / "export")):
        assert [row.get("listed_tasks") for row in rows] == [None, [LISTED], None]
        assert rows[1]["tasks"] == listed(source)[0]["tasks"]


@pytest.mark.parametrize("change", [lambda tasks: [*tasks, "valid"], lambda tasks: [f"{tasks[0]} "], lambda tasks: []])
def test_a_list_that_only_says_more_or_less_does_not_disagree(change, tmp_path):
    assert "tasks_disagree" not in checks(regrasp.check(relisted(tmp_path / "source", change), workers=1).datasets[0])
