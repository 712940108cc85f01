"""Rules that learn nothing. A reward model has to tell success from failure better than they do.

A rule is named in `worse_than` if its AUROC exceeds that of the model's detector or of its final progress, by more than
0.01 and by more than half of one episode could decide.

Rules:
    distance_travelled: The sum of the steps of a video's embedding.
    nearness_to_end: Its distance in pixels to the nearest demonstration's end, and that of its five patches that are
        least like any end's, added as z-scores. It is only for a task that has a detector.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from regrasp.learn.encoders import Array, FrameEncoder
from regrasp.learn.patches import distances, worst

TRAVELLED, NEARNESS = "distance_travelled", "nearness_to_end"


def distance_from_start(encoder: FrameEncoder, embeddings: Array) -> Array:
    scenes = encoder.scenes(embeddings).reshape(len(embeddings), -1).astype(np.float32)
    return np.asarray(np.linalg.norm(scenes - scenes[0], axis=1) / np.linalg.norm(scenes[0]))


def distance_travelled(embeddings: Array) -> Array:
    places = torch.tensor(embeddings).flatten(1).float()
    return np.asarray(places.diff(dim=0, prepend=places[:1]).norm(dim=1).cumsum(0))


def gaps_to_ends(encoder: FrameEncoder, embeddings: Array, ends: Array) -> Array:
    """For each frame, its distance in pixels to the nearest end, and that of its patches that are least like any's."""
    gaps, slots = np.zeros((len(embeddings), 2)), np.flatnonzero(embeddings[0].any(-1) & ends.any((0, 2)))
    for slot in slots:
        both = embeddings[:, slot], ends[ends[:, slot].any(-1), slot]
        pixels, known_pixels = (torch.tensor(encoder.thumbnails(one)).float() for one in both)
        patches, known = (functional.normalize(torch.tensor(encoder.patches(one)).float(), dim=-1) for one in both)
        own = torch.cdist(pixels, known_pixels).amin(1), worst(distances(patches, known.flatten(0, 1)))
        gaps += torch.stack(own, 1).numpy() / len(slots)
    return gaps


def nearness(gaps: Sequence[Array]) -> list[Array]:
    """Both kinds of gap are added as z-scores, over the last frames of these videos."""
    lasts = np.array([own[-1] for own in gaps])
    spread = lasts.std(0) if len(gaps) > 1 else gaps[0].std(0)
    return [((lasts.mean(0) - own) / spread.clip(1e-9)).sum(1) for own in gaps]
