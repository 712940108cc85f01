import json
import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from learn.toys import FPS, FRAMES, LIFT, SLIDE, course, picture, record
from store.helpers import add_record
from support import all_rows, edit_json

import regrasp
from regrasp.catalog.lookup import snapshot_of
from regrasp.learn.policies.payment import OnlineReward, refuse_unless_it_can_pay
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.reward_net import RewardNet
from regrasp.learn.rules import distance_travelled
from regrasp.learn.settings import PRESETS
from regrasp.model.progress import no_progress
from regrasp.recovery.rewards import RewardRecipe
from regrasp.video.decode import pictures
from regrasp.workflows import reward_train as train


def episode_of(session):
    return regrasp.list_episodes(where=f"session = '{session}'")[0]["id"]


def marks(episode, key):
    return [label for label in regrasp.read_labels("scores", episodes=[episode]) if key in label.values]


def test_a_model_learns_progress_success_and_its_instruction(model, run, tmp_path):
    done = run(
        "reward", "eval", model, "--where", "session IN ('new', 'taught')", "--report", tmp_path / "r.html", "--json"
    )

    figures, controls = done.json["figures"], done.json["controls"]
    assert done.json["episodes"] == {"success": 2, "partial": 2, "failure": 2}, "none that it was trained on"
    assert min(figures[key] for key in ("pearson_r", "wordings_rho", "rollout_order", "still_flatness")) > 0.9
    assert figures["success_auroc"] == figures["instruction_top1"] == 1
    assert done.json["controls_hold"]
    assert controls["rewind_fall"] > 0.7
    assert controls["right_instruction_final"] > 0.8 > 0.2 > controls["wrong_instruction_final"]
    page = (tmp_path / "r.html").read_text()
    assert page.count("data:image/jpeg") == 6 * (7 + 2)
    assert "Video by language" in page
    assert page.count("What speaks against success") == 6


def test_an_odometer_fails_where_the_arm_moves_and_the_block_stays(model, run, tmp_path):
    found = regrasp.evaluate_reward(model, where="session = 'mimed'")

    assert found["rules"]["distance_travelled"]["progress_auroc"] < 0.5
    assert [found["figures"][f"success_{key}"] for key in ("auroc", "precision", "recall")] == [1, 1, 1]
    assert found["figures"]["final_progress"]["failure"] < 0.6 < 0.85 < found["figures"]["final_progress"]["success"]
    assert found["worse_than"] == []


def test_a_model_that_is_worse_than_a_rule_says_so_and_may_not_pay(model, run, monkeypatch, tmp_path):
    others = regrasp.list_episodes(where="session <> 'mimed'")
    regrasp.add_labels([regrasp.Label(row["id"], {"verdict": "reject"}) for row in others])
    payment = OnlineReward(RewardRecipe(progress=1), RewardModel.load(model), SLIDE, False)
    refuse_unless_it_can_pay(payment, snapshot_of(None), 1, no_progress)
    read = RewardModel.read

    def travelling(self, frames, instruction, newest=None):
        scores = read(self, frames, instruction, newest)
        return scores if newest is None else replace(scores, progress=distance_travelled(newest))

    monkeypatch.setattr(RewardModel, "read", travelling)

    done = run("reward", "eval", model, "--where", "session = 'mimed'", "--report", tmp_path / "r.html")

    assert "WORSE than nearness" in " ".join(done.out.split())
    with pytest.raises(regrasp.RegraspError, match=r"worse than a rule that learns nothing \(nearness_to_end"):
        refuse_unless_it_can_pay(payment, snapshot_of(None), 1, no_progress)


def test_the_detector_points_at_the_block_left_behind_and_holds_in_another_light(model):
    loaded, rng = RewardModel.load(model), np.random.default_rng(0)

    def scores(instruction=SLIDE, **scene):
        frames = [picture(SLIDE, done, rng, **scene) for done in course(0, 1, frames=8)]
        return loaded.score(loaded.frames.embed(frames)[:, None], instruction)

    row, column = divmod(int(scores(moved=0).doubt.argmax()), 8)
    assert (4 * column + 2, 4 * row + 2) == pytest.approx((11.5, 21), abs=7)
    assert [scores(light=0.9, nudge=0.3, moved=moved).succeeded for moved in (None, 0)] == [True, False]
    assert scores("Wipe the sponge").succeeded is None, "it has seen no success of that"
    foreign = loaded.score(loaded.frames.embed(rng.integers(256, size=(4, 64, 64, 3), dtype=np.uint8))[:, None], SLIDE)
    assert (foreign.is_familiar, foreign.succeeded, 0.29 < foreign.success[-1] < 0.71) == (False, None, True)


def test_a_frame_counter_fails_the_controls(model, run, monkeypatch, tmp_path):
    read = RewardModel.read

    def counting(*arguments):
        scores = read(*arguments)
        return replace(scores, progress=np.arange(len(scores.progress)) / 40)

    monkeypatch.setattr(RewardModel, "read", counting)

    done = run("reward", "eval", model, "--where", "session = 'new'", "--report", tmp_path / "r.html")

    assert "controls FAIL" in done.out


def test_the_card_cites_a_release_and_its_best_checkpoints(model):
    card = json.loads((model / "reward.json").read_text())

    assert card["release"]["name"] == "toy-data"
    assert "toy-data" in (model / "README.md").read_text()
    assert "toy-data" in json.dumps(regrasp.trace(model / "model.safetensors"))
    assert (card["learned_from"]["demonstrations"], card["learned_from"]["failures"]) == (10, 4)
    first, second = card["validation"]
    assert first["losses"][str(first["step"])] == min(first["losses"].values())
    assert not set(first["episodes"]) & set(second["episodes"])


def test_labels_mark_stalls_and_setbacks_and_send_disagreements_to_review(model, run):
    new = {row["outcome"]: row["id"] for row in regrasp.list_episodes(where=f"session = 'new' AND task = '{SLIDE}'")}
    regrasp.add_labels([regrasp.Label(new["failure"], {"better_than": [new["success"]]})], into="reviewer.ada")

    found = {
        row["id"]: row
        for row in run("reward", "label", model, "--where", "session NOT IN ('taught', 'mimed')", "--json").json[
            "episodes"
        ]
    }

    assert {one: row["review_reason"] for one, row in found.items() if "review_reason" in row} == {
        episode_of("swapped"): "instruction_mismatch",
        episode_of("mislabelled"): "outcome_disagreement",
        new["failure"]: "ranking_disagreement",
        new["success"]: "ranking_disagreement",
    }
    assert found[new["success"]]["rank"] < found[new["partial"]]["rank"] < found[new["failure"]]["rank"]
    assert [found[new[outcome]]["predicted_outcome"] for outcome in ("success", "failure")] == ["success", "failure"]
    assert found[new["success"]]["stalls"] == found[new["success"]]["setbacks"] == 0
    assert found[episode_of("swapped")]["stalls"] == 0, "its curve is flat only because the instruction is wrong"
    stalls, [setback] = marks(episode_of("paused"), "stall"), marks(episode_of("slipped"), "setback")
    assert (stalls[0].start_s, stalls[-1].end_s) == pytest.approx((0.8, 2.3), abs=0.3)
    assert (setback.start_s, setback.end_s, setback.values["setback"]) == pytest.approx((0.95, 1.9, 0.6), abs=0.2)
    stages = {key: [x.values["stage_completion"] for x in marks(one, "stage")] for key, one in new.items()}
    assert min(stages["success"]) > 0.7 > 0.3 > stages["failure"][1]
    assert regrasp.query("SELECT author, author_kind FROM versions WHERE set_name = 'scores'").to_pylist() == [
        {"author": "toy", "author_kind": "model"}
    ]
    assert "nothing changed" in run("reward", "label", model, "--where", "session NOT IN ('taught', 'mimed')").out


def test_progress_is_exported_for_lerobot_on_the_frames_that_are_written(model, run, tmp_path):
    chosen = {"where": "session = 'new' AND outcome = 'success'", "fps": 2 * FPS, "workers": 1}
    regrasp.create_release("early", **chosen)
    regrasp.label_rewards(model, where=chosen["where"])
    regrasp.create_release("scored", **chosen)

    refused = run("export", "early", tmp_path / "early", "--to", "lerobot-v3", "--sarm-progress")
    written = regrasp.export("scored", tmp_path / "out", to="lerobot-v3", sarm_progress=True, workers=1)

    assert (refused.status, "regrasp reward label" in refused.err) == (2, True)
    table, rows = pq.read_table(tmp_path / "out/sarm_progress.parquet"), all_rows(tmp_path / "out")
    assert [str(kind) for kind in table.schema.types] == ["int64"] * 3 + ["float"] * 2
    assert table["index"].to_pylist() == rows["index"].to_pylist()
    second = table["progress_sparse"].to_numpy()[table["episode_index"].to_numpy() == 1]
    stored = [label.values["progress"] for label in marks(written.parts["train"]["episodes"][1], "progress")]
    assert second[::2] == pytest.approx(stored, abs=1e-4)
    assert pq.read_table(tmp_path / "out/scores/regrasp.parquet")["progress"].equals(table["progress_sparse"])


def test_the_live_scorer_gives_what_labelling_gives(model):
    episode, scorer = episode_of("slipped"), regrasp.RewardScorer(model, SLIDE)
    regrasp.label_rewards(model, where="session = 'slipped'")
    frames = [one.rgb() for one in pictures(regrasp.load_episode(episode).cameras[0])]

    live = [scorer.score({"front": frame, "state": [0]}).progress for frame in frames]

    assert live == pytest.approx([label.values["progress"] for label in marks(episode, "progress")], abs=1e-3)
    for bad, why in (({"wrist": frames[0]}, "model's cameras"), (frames[0] / 255, "Give uint8")):
        with pytest.raises(regrasp.RegraspError, match=why):
            scorer.score(bad)
    with pytest.raises(regrasp.RegraspError, match="several tasks"):
        regrasp.RewardScorer(model)


class Slider(gymnasium.Env):
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0)
        self.done = 0
        return 0, {}

    def step(self, action):
        self.done = min(self.done + action, 1)
        return 0, -7, False, False, {"success": self.done == 1}

    def render(self):
        return picture(SLIDE, self.done, self.np_random)


def test_the_wrapper_pays_for_progress_and_not_for_hovering(model):
    scorer = regrasp.RewardScorer(model, SLIDE)

    def play(actions, **options):
        env = regrasp.LearnedReward(Slider(), scorer, **options)
        env.reset()
        return [env.step(action) for action in actions]

    def paid(actions, **options):
        return sum(step[1] for step in play(actions, **options))

    assert paid([0.125] * 10, success_bonus=10) == pytest.approx(11, abs=0.2)
    assert paid([0.1] * 5 + [0] * 20, every=5) == pytest.approx(0.5, abs=0.2)
    assert paid([0.1] * 5 + [0] * 5, pay="progress") > 2
    judged = play([1 / 16] * 16, success_from="model")
    assert (judged[7][2], judged[-1][2], judged[-1][4]["env_reward"]) == (False, True, -7)
    scorer.reset(LIFT)
    assert paid([0.125] * 8) < 0.2


def test_it_learns_from_rankings_outside_data_and_two_cameras(encoders, run, tmp_path):
    shown = [{"path": course(0, 1)}] * 3
    ids = regrasp.ingest(record(tmp_path / "own", shown, cameras=("front", "wrist"), policy=None), workers=1).added
    # By time alone the first would be the better.
    ranked = [{"path": course(0, 0.5), "session": "worse"}, {"path": course(0, 0.6, 0.4), "session": "better"}]
    ids += regrasp.ingest(record(tmp_path / "ranked", ranked, seed=1, cameras=("front", "wrist")), workers=1).added
    far = [{"path": course(0, 1), "task": LIFT, "site": "far"}] * 2
    ids += regrasp.ingest(record(tmp_path / "far", far, seed=2, cameras=("image",), policy=None), workers=1).added
    regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids])
    regrasp.add_labels(
        [regrasp.Label(episode_of("better"), {"better_than": [episode_of("worse")]})], into="reviewer.ada"
    )
    (tmp_path / "wordings.csv").write_text(f"task,wording\n{SLIDE},Put the cup away\n")
    options = [f"--{key.replace('_', '-')}={value}" for key, value in encoders.items()]
    options += ["--outside", "site = 'far'", "--wordings", tmp_path / "wordings.csv", "--workers", 1]

    card = run("reward", "train", tmp_path / "two", "--steps", 120, "--members", 1, "--json", *options).json

    assert card["cameras"] == ["observation.images.front", "observation.images.wrist"]
    assert card["learned_from"] == {"demonstrations": 3, "failures": 0, "takeovers": 0, "rankings": 1, "outside": 2}
    finals = {row["id"]: row["final_progress"] for row in regrasp.label_rewards(tmp_path / "two")["episodes"]}
    assert finals[episode_of("better")] > finals[episode_of("worse")]
    scorer, rng = regrasp.RewardScorer(tmp_path / "two", "Put the cup away"), np.random.default_rng(0)
    assert [scorer.score({"wrist": picture(SLIDE, done, rng)}).progress for done in course(0, 1)][FRAMES - 1] > 0.6


def test_training_keeps_to_the_training_part_and_to_a_persons_trim(encoders, tmp_path, monkeypatch):
    attempts = [{"path": course(0, *bend, 1), "outcome": "success"} for bend in np.random.default_rng(0).random((6, 3))]
    ids = regrasp.ingest(record(tmp_path / "shown", attempts), workers=1).added
    regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids])
    regrasp.create_release("early", workers=1)
    add_record("split", "main", {"train": ids[:3], "test": ids[3:-1]})
    regrasp.add_labels([regrasp.Label(ids[0], {"trim": True}, 0.5, 1.5)], into="review")
    videos, fit = {}, train.fit_reward
    monkeypatch.setattr(
        train, "fit_reward", lambda own, *a, **k: videos.update({v.episode: v for v in own}) or fit(own, *a, **k)
    )
    options = {"steps": 2, "members": 1, "workers": 1, **encoders}

    card = regrasp.train_reward(tmp_path / "m", **options)

    assert videos.keys() == {*ids[:3], ids[-1]}
    assert 0.5 <= videos[ids[0]].times_s[0] < videos[ids[0]].times_s[-1] < 1.5
    assert "Held out by the release m-data, and not trained on: 2 test." in card["notes"]
    with pytest.raises(regrasp.RegraspError, match="trains on 2 episodes that the split main"):
        regrasp.train_reward(tmp_path / "n", release="early", **options)
    regrasp.add_labels([regrasp.Label(ids[1], {"verdict": "reject"})])
    with pytest.raises(regrasp.RegraspError, match="a person has rejected 1 episode"):
        regrasp.train_reward(tmp_path / "n", release="m-data", **options)
    assert (
        ids[1]
        in regrasp.train_reward(tmp_path / "n", release="m-data", waive_review="as before", **options)["episodes"]
    )


def test_the_paper_preset_has_the_published_size():
    net = RewardNet(PRESETS["paper"].sizes, 1, 384)

    assert 12e6 < sum(weights.numel() for weights in net.parameters()) < 15e6


def test_bad_input_is_explained_and_changes_nothing(model, run, tmp_path):
    before, new = regrasp.query("SELECT * FROM versions"), tmp_path / "new"
    cut, newer = (shutil.copytree(model, tmp_path / name) for name in ("cut", "newer"))
    (cut / "model.safetensors").write_bytes(b"cut off")
    edit_json(newer / "reward.json", lambda card: card.update(format=99))

    for arguments, why in (
        (["train", model], "is taken"),
        (["train", tmp_path / "toy"], "already named"),
        (["train", new, "--where", "outcome = 'failure'"], "needs 2 demonstrations"),
        (["train", new, "--camera", "frnot"], "no selected episode has such a camera"),
        (["train", new, "--outside", "false"], "matches none"),
        (["train", new, "--preset", "papre"], "Did you mean paper"),
        (["train", new, "--steps", 0], "--steps is 0"),
        (["train", new, "--device", "abacus"], "no such device"),
        (["eval", model, "--release", "toy-data", "--part", "train"], "trained on every one"),
        (["label", tmp_path], "has no reward.json"),
        (["label", cut], "is damaged"),
        (["label", newer], "Upgrade"),
        (["label", model, "--per-second", "nan"], "--per-second"),
    ):
        done = run("reward", *arguments)
        assert (done.status, why in done.err) == (2, True), done.err
    assert regrasp.query("SELECT * FROM versions") == before
    assert not new.exists()


def test_a_detector_judges_no_other_task_however_near_its_vector(model):
    loaded = RewardModel.load(model)
    own, other = loaded.texts.embed([SLIDE, LIFT])
    aside = other - (other @ own) * own
    reversed_task = 0.9993 * own + (1 - 0.9993**2) ** 0.5 * aside / np.linalg.norm(aside)  # As MiniLM places one.

    assert loaded.networks.detector_for(own) and not loaded.networks.detector_for(reversed_task)


def test_a_layout_that_fits_every_instruction_less_well_costs_a_known_task_nothing(model):
    loaded, rng = RewardModel.load(model), np.random.default_rng(0)
    video = loaded.frames.embed([picture(SLIDE, done, rng) for done in course(0, 1, frames=8)])[:, None]
    for net in loaded.networks.nets:  # As a new layout does to a network that saw only five.
        net.threshold.data += 2

    own, other = (loaded.score(video, task) for task in (SLIDE, LIFT))

    assert (own.succeeded, own.fit[-1] > 0.95, own.progress[-1] > 0.85) == (True, True, True)
    assert (other.succeeded, other.fit[-1] < 0.25) == (False, True)
