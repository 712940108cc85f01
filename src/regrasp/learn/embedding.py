"""Filling this machine's cache of embeddings, in workers or on a cluster.

Embeddings are kept by episode and exact encoder, at 72 kB a frame for rewards and 11 kB for policies and values. Only
the frames that are looked at are embedded. Training keeps a second copy in the temporary folder. `purge` clears the
cache of its episodes, on the machine where it runs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import tee
from typing import TypeVar

from regrasp.engine.pool import Failure, Pool
from regrasp.learn.encoders import Array, FrameEncoder, FrameSpec
from regrasp.learn.videos import WHOLE, FrameRequest, Trim, embed_frames, request_frames
from regrasp.model.dataset import EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError, StorageError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Camera

T = TypeVar("T")


def load_each(
    refs: Mapping[str, EpisodeRef],
    convert: Callable[[str, Episode], T],
    skipped: dict[str, str],
    progress: Progress = no_progress,
) -> Iterator[T]:
    """Load and convert the episodes that are not in `skipped`, which gains the reason for each that fails."""
    for done, (episode_id, ref) in enumerate(refs.items()):
        progress("Reading", done, len(refs))
        try:
            if episode_id not in skipped:
                yield convert(episode_id, ref.load())
        except RegraspError as error:
            skipped[episode_id] = str(error)
    progress("Reading", len(refs), len(refs))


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

    def requests(episode_id: str, episode: Episode) -> tuple[str, Iterable[FrameRequest]]:
        _, by_camera = request_frames(encoder, episode_id, episode, cameras, per_second, trims.get(episode_id, WHOLE))
        return episode_id, by_camera.values()

    # Whoever uses an episode says why it cannot be read.
    return embed_requests(encoder, load_each(refs, requests, skipped={}), len(refs), workers, progress)


def embed_requests(
    encoder: FrameEncoder,
    wanted: Iterable[tuple[str, Iterable[FrameRequest]]],
    total: int,
    workers: int | None,
    progress: Progress,
) -> dict[str, str]:
    """Embed the chosen frames of `total` episodes. Returns the reason for each episode that failed."""
    gaps = (
        (number, episode, request, rows)
        for number, (episode, requests) in enumerate(wanted)
        for request in requests
        if (rows := request.missing(request.known()))
    )
    failed, (asked, answered) = {}, tee(gaps)
    with Pool(workers) as pool:
        outcomes = pool.spread(
            partial(_embed, encoder.recipe), ((request.camera, rows) for _, _, request, rows in asked)
        )
        for outcome, (number, episode, request, rows) in zip(outcomes, answered, strict=True):
            if isinstance(outcome, Failure):
                failed[episode] = outcome.message
            else:
                request.keep(rows, outcome)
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
