"""What the folders of reward models and policies share: a weights file, and a JSON card that names the encoders."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from safetensors import SafetensorError

from regrasp.learn.encoders import FrameEncoder, FrameSpec, TextEncoder
from regrasp.learn.pretrained import citation
from regrasp.model.errors import RegraspError

FORMAT = 1
WEIGHTS_FILE = "model.safetensors"
DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, AssertionError, SafetensorError)
"""What reading a damaged card or weights file can raise."""


class EncoderCard(TypedDict):
    """A frame encoder has its `spec`, and a reward model's text encoder its `width`."""

    source: str
    sha256: str
    spec: NotRequired[dict[str, Any]]
    width: NotRequired[int]


def cite(encoder: FrameEncoder | TextEncoder) -> EncoderCard:
    sha256 = encoder.pretrained.sha256
    card = EncoderCard(source=citation(encoder.pretrained.source, sha256), sha256=sha256)
    if isinstance(encoder, FrameEncoder):
        card["spec"] = asdict(encoder.spec)
    return card


def open_frame_encoder(card: EncoderCard, device: str | None) -> FrameEncoder:
    return FrameEncoder(card["source"], FrameSpec(**card["spec"]), sha256=card["sha256"], device=device)


def open_text_encoder(card: EncoderCard) -> TextEncoder:
    return TextEncoder(card["source"], sha256=card["sha256"])


def read_card(path: Path, command: str) -> dict[str, Any]:
    """`command` is the one that writes such cards."""
    if not path.is_file():
        raise RegraspError(f"{path.parent}: has no {path.name}. Name a folder that `{command}` has finished.")
    with explaining_damage(path.parent):
        card = dict(json.loads(path.read_bytes()))
        if card["format"] > FORMAT:
            raise RegraspError(
                f"{path.parent}: was written by {card['written_by']}, in a newer format. Upgrade Regrasp."
            )
    return card


@contextmanager
def explaining_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise RegraspError(f"{folder}: is damaged ({cause}). Copy it again, or train again.") from error
