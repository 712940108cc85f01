"""Filling this machine's cache of embeddings, in workers or on a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import tee

from regrasp.engine.pool import Failure, Pool
from regrasp.learn.encoders import Array, FrameEncoder, FrameSpec
from regrasp.learn.videos import WHOLE, Look, Trim, embed_frames, looks_at
from regrasp.model.dataset import EpisodeRef
from regrasp.model.errors import RegraspError, StorageError
from regrasp.model.progress import Progress
from regrasp.model.stream import Camera


def embed_ahead(
    encoder: FrameEncoder,
    refs: Mapping[str, EpisodeRef],
    cameras: Sequence[str],
    per_second: float,
    trims: Mapping[str, Trim],
    workers: int | None,
    progress: Progress,
) -> dict[str, str]:
    """Returns the reason for each episode whose frames could not be embedded."""

    def wanted() -> Iterator[tuple[str, Iterable[Look]]]:
        for episode, ref in refs.items():
            with suppress(RegraspError):  # Whoever uses the episode says why it cannot be read.
                yield (
                    episode,
                    looks_at(encoder, episode, ref.load(), cameras, per_second, trims.get(episode, WHOLE))[1].values(),
                )

    return embed_looks(encoder, wanted(), len(refs), workers, progress)


def embed_looks(
    encoder: FrameEncoder,
    wanted: Iterable[tuple[str, Iterable[Look]]],
    total: int,
    workers: int | None,
    progress: Progress,
) -> dict[str, str]:
    """The same, for `total` episodes whose frames have been chosen."""
    gaps = (
        (number, episode, look, rows)
        for number, (episode, looks) in enumerate(wanted)
        for look in looks
        if (rows := look.missing(look.known()))
    )
    failed, (asked, answered) = {}, tee(gaps)
    with Pool(workers) as pool:
        outcomes = pool.spread(partial(_embed, encoder.recipe), ((look.camera, rows) for _, _, look, rows in asked))
        for outcome, (number, episode, look, rows) in zip(outcomes, answered, strict=True):
            if isinstance(outcome, Failure):
                failed[episode] = outcome.message
            else:
                look.keep(rows, outcome)
            progress("Embedding", number, total)
    return failed


def _embed(recipe: tuple[str, FrameSpec, str, str | None], frames: tuple[Camera, list[int]]) -> Array:
    return embed_frames(_encoder(*recipe), *frames)


@lru_cache(maxsize=1)
def _encoder(source: str, spec: FrameSpec, sha256: str, device: str | None) -> FrameEncoder:
    try:
        return FrameEncoder(source, spec, sha256=sha256, device=device)
    except RegraspError as error:  # No fault of the episode.
        raise StorageError(f"a worker could not open the encoder. {error}") from error
