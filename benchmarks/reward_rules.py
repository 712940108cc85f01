"""Rules that learn nothing. Each scores a video by its first and last frames and those of five demonstrations."""

import numpy as np
import torch
from torch.nn import functional

from regrasp.learn import rules
from regrasp.learn.patches import distances, worst


def scores_by_rule(encoder, shown, videos):
    """`shown` and `videos` are lists of embeddings from one camera. A higher score is more like a success."""

    def patches(episodes, row):
        return functional.normalize(
            torch.tensor(np.stack([encoder.patches(one[row, 0]) for one in episodes])).float(), dim=-1
        )

    (starts, ends), (first, last) = ([patches(own, row) for row in (0, -1)] for own in (shown, videos))
    gaps = [rules.gaps_to_ends(encoder, one[-1:], np.stack([own[-1] for own in shown])) for one in videos]
    to_ends, to_starts = (distances(last, bank.flatten(0, 1)) for bank in (ends, starts))
    only_in_ends = ends.flatten(0, 1)[distances(ends, starts.flatten(0, 1)).flatten().topk(5 * len(shown)).indices]
    changes = 1 - (starts * ends).sum(-1).mean(0)
    found = {
        rules.TRAVELLED: [rules.distance_travelled(one)[-1] for one in videos],
        rules.NEARNESS: np.concatenate(rules.nearness(gaps)),
        "pixels": [-gap[0, 0] for gap in gaps],
        "place_by_place": torch.einsum("vpw,epw->ve", last, ends).amax(1),
        "least_like_an_end": -worst(to_ends),
        "most_like_a_start": -worst(to_ends - to_starts),
        "mean_like_a_start": (to_starts - to_ends).mean(1),
        "end_patches_found": (last @ only_in_ends.T).amax(1).mean(1),
        "own_change": (1 - (first * last).sum(-1)) @ changes,
    }
    return {name: np.asarray(scores, float).tolist() for name, scores in found.items()}
