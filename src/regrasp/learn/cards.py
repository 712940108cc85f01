"""What the folders of reward models and policies share: a weights file, and a JSON card that names the encoders."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar, cast

from safetensors import SafetensorError

from regrasp.learn.encoders import FrameEncoder, FrameSpec, TextEncoder
from regrasp.learn.pretrained import citation
from regrasp.learn.results import EncoderCard, FrameSpecJson, ModelCard
from regrasp.model.errors import RegraspError

_Card = TypeVar("_Card", bound=ModelCard)

FORMAT = 1
WEIGHTS_FILE = "model.safetensors"
DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, AssertionError, SafetensorError)
"""What reading a damaged card or weights file can raise."""


def cite(encoder: FrameEncoder | TextEncoder) -> EncoderCard:
    sha256 = encoder.pretrained.sha256
    card = EncoderCard(source=citation(encoder.pretrained.source, sha256), sha256=sha256)
    if isinstance(encoder, FrameEncoder):
        card["spec"] = cast(FrameSpecJson, asdict(encoder.spec))
    return card


def open_frame_encoder(card: EncoderCard, device: str | None) -> FrameEncoder:
    return FrameEncoder(card["source"], FrameSpec(**card["spec"]), sha256=card["sha256"], device=device)


def open_text_encoder(card: EncoderCard) -> TextEncoder:
    return TextEncoder(card["source"], sha256=card["sha256"])


def read_card(path: Path, kind: Callable[..., _Card], command: str, newest: int = FORMAT) -> _Card:
    """`command` is the one that writes such cards, in the format `newest`."""
    if not path.is_file():
        raise RegraspError(f"{path.parent}: has no {path.name}. Name a folder that `{command}` has finished.")
    with explaining_damage(path.parent):
        card = kind(json.loads(path.read_bytes()))
        if card["format"] > newest:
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
