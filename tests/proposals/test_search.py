from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import SiglipConfig, SiglipModel

import regrasp
from regrasp import Label
from regrasp.learn.siglip import Siglip
from regrasp.proposals.frame_index import FrameIndex, open_model
from regrasp.proposals.searching import score_frames
from regrasp.sim.arm_dataset import FRONT, record, write_dataset

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220), "green": (30, 200, 30)}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    folder, words = tmp_path_factory.mktemp("siglip"), ["<unk>", "</s>", "a", "card", *COLOURS]
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    text = {**sizes, "vocab_size": len(words), "bos_token_id": None, "eos_token_id": 1}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config={**sizes, "image_size": 32})).eval()
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder), model


@pytest.fixture
def model(tiny, tmp_path, monkeypatch):
    """Episode `n` begins with the card `n % 3` and ends with the next. A sentence is embedded as its card is."""

    def shown(number):
        made = record(number, cameras=()).take(np.arange(20))
        cards = np.repeat([[*COLOURS.values()][(number + half) % 3] for half in (0, 1)], (15, 5), axis=0)
        frames = cards[:, None, None] + np.random.default_rng(number).integers(-9, 9, (20, 32, 32, 3))
        return replace(made, cameras={FRONT: frames.astype(np.uint8)})

    def embed_text(self, text):
        return self.embed([np.full((32, 32, 3), COLOURS[text.split()[-2]], np.uint8)])[0].astype(np.float32)

    regrasp.ingest(write_dataset(tmp_path / "set", map(shown, range(6))))
    monkeypatch.setattr(Siglip, "embed_text", embed_text)
    return {"model": tiny[0], "workers": 1}


def test_both_towers_give_what_transformers_gives(tiny):
    picture, ours = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8), Siglip(tiny[0])
    with torch.no_grad():
        pixels = torch.tensor(picture / 127.5 - 1).float().permute(2, 0, 1)[None]
        theirs = tiny[1](torch.tensor([[2, 4, 3] + [1] * 61]), pixels)
    assert ours.embed([picture])[0] @ theirs.image_embeds[0].numpy() > 0.995
    assert ours.embed_text("A red card") == pytest.approx(theirs.text_embeds[0].numpy(), abs=1e-4)


def test_a_sentence_or_a_frame_finds_the_moments_and_frames_are_embedded_once(model, tmp_path, monkeypatch):
    def found(*sentence, **options):
        return {(one.name, one.time_s > 0.7) for one in regrasp.search(*sentence, **model, **options).moments}

    assert found("a red card", top=4, report=tmp_path / "sheet.html") == {
        *(("0", False), ("3", False), ("2", True), ("5", True))
    }
    assert (tmp_path / "sheet.html").read_text().count("data:image/jpeg") == 4
    assert found("Starts on the red card", top=2) == {("0", False), ("3", False)}
    assert found(yes=["0@0.8"], top=3) == {("1", False), ("4", False), ("3", True)}
    monkeypatch.setattr(open_model(model["model"]), "embed", None)
    assert found(yes=["0@0"], top=3) == {("3", False), ("2", True), ("5", True)}


def test_marks_outweigh_the_sentence_and_the_result_is_saved(model, run):
    words = ["search", "starts on a red card", "--model", model["model"], "--workers", "1", "--save", "blue_start"]
    assert "one with --no" in run(*words, "--yes", "1@0").err
    assert "is no moment" in run(*words, "--yes", "1", "--no", "0@0").err
    assert "no picture at 9 s" in run(*words, "--yes", "1@9", "--no", "0@0").err
    assert "of which 2 match" in run(*words, "--yes", "1@0", "--no", "0@0").out
    assert [row["blue_start"] for row in regrasp.list_episodes()] == [False, True, False] * 2
    kinds = regrasp.query("SELECT author_kind, count(*) AS n FROM annotations WHERE key = 'blue_start' GROUP BY 1")
    assert {row["author_kind"]: row["n"] for row in kinds.to_pylist()} == {"model": 6, "person": 1}


def test_an_episode_that_lacks_its_tasks_card_is_flagged(model, run, tmp_path):
    tasks = ["a red card", "a blue card", "a green card", "a green card", "a blue card", "a red card"]
    regrasp.add_labels([Label(number, {"task": task}) for number, task in enumerate(tasks)])
    [misfit] = regrasp.check_tasks(**model).misfits
    assert misfit.better in ("a red card", "a blue card")
    assert [row["source_index"] for row in regrasp.list_episodes("task_misfit")] == [3]
    said = run("search", "--tasks", tmp_path / "set", "--model", model["model"])
    assert said.status == 1 and "episode 3 is called 'a green card'" in said.out


def test_a_rig_that_changes_the_pictures_has_them_embedded_again_and_another_does_not(model, tmp_path, monkeypatch):
    def starts(fix):
        (rig := tmp_path / "rig.toml").write_text(f'name = "cell"\n[cameras."{FRONT}"]\nfix = {fix}')
        regrasp.ingest(tmp_path / "set", rig=rig, workers=1)
        return {one.name for one in regrasp.search("starts on a red card", top=2, **model).moments}

    assert {one.name for one in regrasp.search("starts on a red card", top=2, **model).moments} == {"0", "3"}
    with monkeypatch.context() as patch:
        patch.setattr("regrasp.proposals.frame_index._frames", None)
        assert starts([]) == {"0", "3"}
    assert starts(["swap_red_blue", "flip_vertical"]) == {"1", "4"}


def test_a_yes_puts_its_like_before_what_only_the_sentence_fits_and_both_still_match():
    sentence, yes, aside, *others = np.eye(12)
    frames = np.array([sentence, 0.65 * yes + 0.76 * aside, yes, *others])
    index = FrameIndex([*"abcdefghijkl"], np.arange(12), np.zeros(12), frames, {})
    matching, ranking = score_frames(index, sentence, [yes], [others[0]])
    assert np.argsort(-ranking)[:3].tolist() == [2, 1, 0]
    assert np.flatnonzero(matching > 0.5).tolist() == [0, 1, 2]
