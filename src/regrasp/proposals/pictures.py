"""Pictures as further features, from the reward model's encoder and its cache."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sklearn.decomposition import PCA

from regrasp.learn.embedding import embed_requests, load_each
from regrasp.learn.episodes import choose_cameras
from regrasp.learn.settings import PRESETS
from regrasp.learn.videos import FrameRequest, request_frames
from regrasp.model.episode import Episode
from regrasp.model.progress import Progress
from regrasp.proposals.features import EpisodeFeatures, between
from regrasp.recovery.motion import Array
from regrasp.store.episodes import StoredEpisode
from regrasp.store.store import Snapshot

_COMPONENTS, _FITTED_ON, _MOST_CAMERAS = 8, 12, 2


class TaskPictures:
    """Embeds the episodes' frames when it is made: only the first and the last, unless `throughout`.

    `skipped` has the reason for each episode whose frames cannot be embedded.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        refs: Mapping[str, StoredEpisode],
        workers: int | None,
        progress: Progress,
        *,
        throughout: bool,
    ) -> None:
        self._refs, self._throughout, self._encoder = refs, throughout, PRESETS["cpu"].open_reward_encoder(None, None)
        self._cameras = choose_cameras(snapshot, refs, ())[:_MOST_CAMERAS]
        self.skipped: dict[str, str] = {}
        wanted = load_each(refs, self._wanted, self.skipped)
        self.skipped |= embed_requests(self._encoder, wanted, len(refs), workers, progress)
        sample = [episode for episode in refs if episode not in self.skipped][:_FITTED_ON] if throughout else []
        frames = np.concatenate([self._embeddings(episode)[1] for episode in sample]) if sample else None
        self._components = None if frames is None else PCA(min(_COMPONENTS, len(frames)), random_state=0).fit(frames)

    def added_to(self, own: EpisodeFeatures, episode: str) -> EpisodeFeatures:
        times_s, embeddings = self._embeddings(episode)
        by_camera = embeddings[[0, -1]].reshape(2, len(self._cameras), -1)
        own = replace(own, ends=self._encoder.patches(by_camera).reshape(2, -1, self._encoder.patch_width))
        if self._components is None:
            return own
        looks = self._components.transform(embeddings) / (3 * self._components.explained_variance_[0] ** 0.5 + 1e-9)
        rows = np.interp(own.times_s, times_s, np.arange(len(times_s)))
        return replace(own, looks=between(np.vstack([looks, looks[-1:]]), rows))

    def _requests(self, episode_id: str, episode: Episode) -> tuple[Array, dict[int, FrameRequest]]:
        times_s, requests = request_frames(self._encoder, episode_id, episode, self._cameras, 0)
        kept: Sequence[int] = range(len(times_s)) if self._throughout else (0, -1)
        return times_s[[*kept]], {n: replace(one, rows=[one.rows[k] for k in kept]) for n, one in requests.items()}

    def _wanted(self, episode_id: str, episode: Episode) -> tuple[str, Iterable[FrameRequest]]:
        return episode_id, self._requests(episode_id, episode)[1].values()

    def _embeddings(self, episode: str) -> tuple[Array, Array]:
        times_s, requests = self._requests(episode, self._refs[episode].load())
        embeddings = np.zeros((len(times_s), len(self._cameras), self._encoder.width), np.float32)
        for slot, request in requests.items():
            embeddings[:, slot] = request.embeddings(self._encoder)
        return times_s, embeddings.reshape(len(times_s), -1)
