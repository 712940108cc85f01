import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from recovery.scenes import FLAG, FPS, dagger, episode_lines, evo_rl, flags_of, hil_serl, rw_rl, spans_by_episode, write
from support import all_rows, column, data_files, frames_as_lerobot_finds_them, number_shown, numbered, read_json

import regrasp
from regrasp import Label, RegraspError
from regrasp.sim import faults

EPISODES = [([(20, 30), (35, 36)], "success"), ([], "success"), ([(40, None)], "failure"), ([(0, 5)], "success")]
CONVENTIONS = {"dagger": dagger, "hil-serl": hil_serl, "evo-rl": evo_rl, "rw-rl": rw_rl}


def ingested(folder, convention=evo_rl, **options):
    frames = write(folder, convention, EPISODES, **options)
    regrasp.add_labels([Label(episode, {"verdict": "pass"}) for episode in regrasp.ingest(folder).added])
    return frames


def exported(folder, release=None, to="lerobot-v2.1", **options):
    regrasp.create_release(folder.name, workers=1, **{"purpose": "rl", **(release or {})})
    result = regrasp.export(folder.name, folder, to=to, workers=1, **options)
    return [pq.read_table(path) for path in data_files(folder)], result


@pytest.mark.parametrize(("preset", "source"), [*zip(CONVENTIONS, [rw_rl, evo_rl, hil_serl, dagger], strict=True)])
def test_a_round_trip_through_each_convention_keeps_every_span_to_the_frame(preset, source, tmp_path):
    frames = ingested(tmp_path / "set", source)
    before = spans_by_episode(regrasp.interventions())
    tables, _ = exported(tmp_path / "out", preset=preset)
    for table, line, count, episode in zip(tables, episode_lines(tmp_path / "out"), frames, EPISODES, strict=True):
        columns, fields = CONVENTIONS[preset](count, *episode, *["policy"] * (preset == "evo-rl"))
        columns.pop("intervention_segment_index", None)
        for name, values in columns.items():
            assert table[name].to_pylist() == values.tolist(), name
            assert values.dtype.kind == "U" or table[name].to_numpy().dtype == values.dtype
        assert {key: line[key] for key in fields} == fields
        assert len({"intervention", FLAG} & {*table.schema.names}) == 1
    regrasp.ingest(tmp_path / "out", store=tmp_path / "again")
    assert spans_by_episode(regrasp.interventions(store=tmp_path / "again")) == before


def test_v3_and_another_rate_keep_spans_and_the_last_frame(tmp_path):
    ingested(tmp_path / "set")
    exported(tmp_path / "out", {"fps": 10, "reward": "sparse", "outcome": "success"}, "lerobot-v3", preset="rw-rl")
    rows = all_rows(tmp_path / "out")
    first = column(rows, "episode_index") == 0
    assert np.flatnonzero(column(rows, "intervention")[first]).tolist() == [*range(10, 15), 17]
    assert np.flatnonzero(column(rows, "next.reward")[first]).tolist() == [first.sum() - 1]
    assert column(rows, "next.done").sum() == 3


def test_releases_select_by_regime_task_and_outcome(tmp_path, run):
    ingested(tmp_path / "set")
    ids = [row["id"] for row in regrasp.list_episodes()]
    task = regrasp.list_episodes()[0]["task"]
    chosen = "--regime", "intervention", "--outcome", "success,partial", "--task", task, "--task", "it's"
    made = run("release", "create", "a", *chosen, "--workers", 1, "--json").json
    assert made["parts"]["train"] == [ids[0], ids[3]]
    assert made["recovery"]["frame_weights"] == {"correction": 1, "lead_up": 0, "other": 1}
    assert "recovery" not in run("release", "create", "whole", *chosen, "--lead-up", 0, "--workers", 1, "--json").json
    assert "Did you mean rollout?" in run("release", "create", "b", "--regime", "rolout").err


def test_recovery_clips_hold_the_lead_up_and_the_correction_with_their_own_pictures(tmp_path):
    frames = ingested(tmp_path / "set", change=lambda recording: numbered(recording, 0))
    tables, _ = exported(tmp_path / "out", {"clips": "recoveries", "lead_up_s": 0.5})
    wanted = [range(10, 30), range(30, 36), range(30, frames[2]), range(5)]
    assert [column(table, "shown").tolist() for table in tables] == [list(rows) for rows in wanted]
    assert [column(table, "intervention").sum() for table in tables] == [10, 1, frames[2] - 40, 5]
    assert [number_shown(p) for p in frames_as_lerobot_finds_them(tmp_path / "out")] == [n for r in wanted for n in r]
    assert [line.get("outcome") for line in episode_lines(tmp_path / "out")] == [None, None, "failure", None]


def test_weights_as_a_column_as_cuts_and_as_tags(tmp_path):
    count = ingested(tmp_path / "set", change=lambda recording: numbered(recording, 0))[0]
    release = {"frame_weights": "default", "lead_up_s": 0.5, "where": "source_index IN (0, 2)"}
    human, lead_up = flags_of(count, [(20, 30), (35, 36)]), flags_of(count, [(10, 20), (30, 35)])

    tables, _ = exported(tmp_path / "column", release)
    assert column(tables[0], "frame_weight").tolist() == (1 + human - lead_up.astype(int)).tolist()

    tables, _ = exported(tmp_path / "cuts", {**release, "outcome": "success"}, preset="dagger")
    wanted = [range(10), range(20, 30), range(35, count), range(20, 30)]
    assert [column(table, "shown").tolist() for table in tables] == [list(rows) for rows in wanted]

    with pytest.raises(RegraspError, match="2,000 times"):
        exported(tmp_path / "many", {**release, "frame_weights": "other=0.001"}, preset="dagger")

    tables, _ = exported(tmp_path / "evo", release, preset="evo-rl")
    indicator = tables[0]["complementary_info.acp_indicator"].to_numpy()
    assert (indicator.dtype, indicator.tolist()) == (np.int64, (~lead_up).astype(int).tolist())
    assert column(tables[1], "complementary_info.acp_indicator").tolist() == column(tables[1], FLAG).tolist()
    assert not column(tables[0], "complementary_info.policy_action")[human].any()

    tables, _ = exported(tmp_path / "tags", release, weights_as="tags")
    tasks = [json.loads(line)["task"] for line in (tmp_path / "tags/meta/tasks.jsonl").read_text().splitlines()]
    said = [tasks[number].partition("\n")[2] for number in column(tables[0], "task_index")]
    assert said == ["Advantage: negative" if is_lead_up else "Advantage: positive" for is_lead_up in lead_up]


def test_rewards_follow_the_recipe_and_a_release_keeps_the_labels_of_its_time(tmp_path):
    frames = ingested(tmp_path / "set")
    recipe = "steps,takeover=-10,failure=-100"
    regrasp.create_release("r", purpose="rl", reward=recipe, workers=1)
    wanted = np.full(frames[0], -1.0)
    wanted[[19, 34, -1]] = -11, -11, 0
    assert regrasp.read_rewards(0, recipe).reward.tolist() == wanted.tolist()
    regrasp.add_labels([Label("0", {"outcome": "failure"})])
    assert regrasp.read_rewards(0, recipe).reward[-1] == -101
    regrasp.export("r", tmp_path / "out", to="lerobot-v2.1", workers=1)
    tables = [pq.read_table(path) for path in data_files(tmp_path / "out")]
    assert column(tables[0], "next.reward").tolist() == wanted.tolist()
    assert [column(table, "next.truncated")[-1] for table in tables] == [False, False, True, False]


def test_a_models_scores_and_the_phases_can_be_rewards(tmp_path):
    frames = ingested(tmp_path / "set")
    for term in ("progress=1", "phase=1"):
        with pytest.raises(RegraspError, match="missing for 1 episode"):
            regrasp.read_rewards(1, term)
    scores = [Label("1", {"progress": 0.0}, frame=0), Label("1", {"progress": 1.0}, frame=FPS)]
    regrasp.add_labels(scores, into="scores", author="a-model", kind="model")
    reward = regrasp.read_rewards(1, "progress=2").reward
    assert reward[:FPS] == pytest.approx(2 / FPS) and not reward[FPS:].any()
    ending = [Label("2", {"progress": 0.0}, frame=0), Label("2", {"progress": 1.0}, 1, frames[2] / FPS)]
    regrasp.add_labels(ending, into="scores", author="a-model", kind="model")
    assert regrasp.read_rewards(2, "progress=1").reward.sum() == pytest.approx(1)
    regrasp.annotate()
    assert [value for value in regrasp.read_rewards(1, "phase=1").reward if value] == [0.25] * 4


def test_openpi_gets_its_statistics_and_the_mapping(tmp_path):
    ingested(tmp_path / "set", cameras=["wrist", "front"])
    _, result = exported(tmp_path / "out", preset="openpi")
    stats, rows = read_json(tmp_path / "out/norm_stats.json")["norm_stats"], all_rows(tmp_path / "out")
    for key, name in (("state", "observation.state"), ("actions", "action")):
        values = column(rows, name)
        wanted = {
            "mean": values.mean(0),
            "std": values.std(0),
            "q01": np.quantile(values, 0.01, axis=0),
            "q99": np.quantile(values, 0.99, axis=0),
        }
        assert stats[key] == {figure: pytest.approx(own, abs=1e-3) for figure, own in wanted.items()}
    assert json.loads(re.search(r"RepackTransform\((.*?)\)", " ".join(result.notes))[1]) == {
        "images": {"cam_high": "observation.images.front", "cam_left_wrist": "observation.images.wrist"},
        "state": "observation.state",
        "actions": "action",
        "prompt": "prompt",
    }
    with pytest.raises(regrasp.RegraspError, match="openpi loads only LeRobot v2"):
        regrasp.export("out", tmp_path / "v3", to="lerobot-v3", preset="openpi", workers=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "sucess=1"}, "Did you mean success"),
        ({"reward": "success=nan"}, "give a number"),
        ({"frame_weights": "correction=-1"}, "from 0 to 100"),
        ({"clips": "recovery"}, "Did you mean recoveries"),
        ({"clips": "recoveries", "lead_up_s": -1}, "--lead-up"),
    ],
)
def test_bad_recipes_are_refused(options, message):
    with pytest.raises(RegraspError, match=message):
        regrasp.create_release("r", **options)


def test_conventions_pool_and_spans_follow_a_trim(tmp_path):
    def waiting(recording):
        return numbered(faults.pause(recording, 0, 3), 0)

    for seed, convention in enumerate((evo_rl, rw_rl)):
        write(tmp_path / "sets" / str(seed), convention, [([(80, 90)], "success")], seed=seed, change=waiting)
    regrasp.add_labels([Label(one, {"verdict": "pass"}) for one in regrasp.ingest(tmp_path / "sets").added])
    tables, _ = exported(tmp_path / "out", {"trim": True}, preset="dagger")
    for table in tables:
        assert column(table, "shown")[0] > 40
        assert column(table, "shown")[column(table, "intervention")].tolist() == list(range(80, 90))
    assert len(tables) == 2 and FLAG not in tables[0].schema.names


def test_a_release_with_no_takeover_still_has_the_columns_but_no_clips(tmp_path):
    ingested(tmp_path / "set")
    exported(tmp_path / "out", {"regime": "rollout"}, "lerobot-v3", preset="rw-rl")
    assert not column(all_rows(tmp_path / "out"), "intervention").any()
    with pytest.raises(RegraspError, match="1 without a takeover"):
        regrasp.create_release("clips", regime="rollout", clips="corrections", workers=1)


def test_a_failure_can_weigh_less_than_a_success_and_progress_itself_can_be_paid(tmp_path):
    frames = ingested(tmp_path / "set")
    scores = [Label(row["id"], {"progress": 0.25}, frame=0) for row in regrasp.list_episodes()]
    regrasp.add_labels(scores, into="scores", kind="model", author="model")
    release = {"frame_weights": "default,failure=0.5", "lead_up_s": 0.5, "reward": "level=2"}
    tables, _ = exported(tmp_path / "out", release)

    assert tables[1]["frame_weight"].to_pylist() == [1] * frames[1]
    assert tables[2]["frame_weight"].to_pylist() == [0.5] * 30 + [0] * 10 + [2] * (frames[2] - 40)
    assert set(tables[0]["next.reward"].to_pylist()) == {0.5}
