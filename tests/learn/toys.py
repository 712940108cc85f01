"""Tiny encoders with random weights, and a world in which an arm slides a block or lifts a ball."""

import numpy as np
import torch

from regrasp import Recorder

SLIDE, LIFT = "Slide the red block", "Lift the blue ball"
FPS, FRAMES = 10, 20
_WORDS = "slide lift the red blue block ball please pick up push away knock over wipe cup sponge open close put grab"


def write_encoders(folder):
    from transformers import BertConfig, BertModel, BertTokenizer, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    frames = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=28, image_size=126)
    Dinov2Model(frames).save_pretrained(folder / "frames")
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS.split()])}
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    words = BertModel(BertConfig(vocab_size=len(vocabulary), **sizes))
    with torch.no_grad():  # So that sentences differ by their words alone.
        words.embeddings.position_embeddings.weight.zero_()
        words.embeddings.token_type_embeddings.weight.zero_()
    words.save_pretrained(folder / "texts")
    BertTokenizer(vocab=vocabulary).save_pretrained(folder / "texts")
    return {"frame_encoder": str(folder / "frames"), "text_encoder": str(folder / "texts")}


def picture(task, done, rng, moved=None, light=1, nudge=0):
    """`done` runs from 0 to 1, and the arm reaches the object at 0.35. `moved` holds the object at another moment."""
    rows, columns = np.mgrid[:64, :64] / 2
    along, across = (columns, rows + nudge) if task == SLIDE else (31 - rows, columns + nudge)
    lane = 18 + rng.normal(0, 0.1)
    arm = np.exp(-((along - 2 - 27 * done) ** 2) / 12) * (across < 12)
    thing = np.exp(
        -((along - 2 - 27 * max(done if moved is None else moved, 0.35)) ** 2 + (across - lane - 3) ** 2) / 24
    )
    colour = (150, -60, -60) if task == SLIDE else (-60, -60, 150)
    pixels = 80 + arm[..., None] * (-40, 120, -40) + thing[..., None] * colour
    return (light * pixels + rng.normal(0, 1, (64, 64, 3))).clip(0, 255).astype(np.uint8)


def course(*waypoints, frames=FRAMES):
    return np.interp(np.linspace(0, len(waypoints) - 1, frames), np.arange(len(waypoints)), waypoints)


def record(folder, attempts, *, seed=0, cameras=("front",), policy="toy"):
    """Each attempt has a `path`, and may have `outcome`, `task`, `shows`, `helped` frames, `moved` and context."""
    rng, swings = np.random.default_rng(seed), np.random.default_rng([seed, 1])  # Or attempts would be copies.
    with Recorder(folder, policy=policy, sim_fps=FPS) as recorder:
        for attempt in map(dict, attempts):
            path, outcome, task = attempt.pop("path"), attempt.pop("outcome", None), attempt.pop("task", SLIDE)
            shows, helped = attempt.pop("shows", task), attempt.pop("helped", ())
            moved = attempt.pop("moved", None)
            recorder.start(task, **attempt)
            for frame, done in enumerate(path):
                recorder.takeover() if frame in helped else recorder.hand_back()
                recorder.phase("approach" if frame < len(path) / 2 else "place")
                state = np.array([done, frame % 2 * swings.uniform(0.6, 1.4)]) + rng.normal(0, 0.005, 2)
                recorder.step(state, {"state": state} | {name: picture(shows, done, rng, moved) for name in cameras})
            recorder.end(outcome)
    return folder
