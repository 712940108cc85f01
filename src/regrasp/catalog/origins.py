"""Where episodes came from, under which licences, and whether those allow a use.

Episodes are compared by content, because equal names say nothing about licences. A source's content hash is the SHA-256
of its episodes' sorted IDs.

Flags:
    other_name: The episodes, or copies of them, also came from another source.
    other_license: They came under several licences, which all apply until a correction says which does.
    overrides_card: The licence that was given is not the one on the source's card.
    same_name: Several sources have one name and different licences.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import DISCLAIMER, Ruling, Terms, all_of, read_terms, rule, spelled
from regrasp.model.wording import count_of, some_of
from regrasp.store.annotations import CORRECTIONS, read_set
from regrasp.store.lineage import Lineage, short_name
from regrasp.store.store import Snapshot

Revision = tuple[str, str, str | None]
"""A source, the dataset's name in it, and its revision."""


@dataclass(frozen=True)
class SourceCredit:
    """One revision of one dataset, as far as some episodes came from it. `called` are the names that people gave it."""

    name: str
    location: str
    called: list[str]
    revision: str | None
    content_hash: str
    episodes: int
    licenses: list[str]
    attribution: list[str]


@dataclass(frozen=True)
class LicenseFlag:
    """Something about the licences that a person should look at. `flag` is its kind."""

    flag: str
    message: str
    episodes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Clearance:
    """Some episodes' licences, set against one use.

    Attributes:
        episodes: The episodes under each licence; `None` is no stated licence.
        flags: Episodes that also arrived under another name or licence, and names that several sources share.
    """

    use: str
    episodes: Mapping[str | None, list[str]]
    rulings: Mapping[str | None, Ruling]
    terms: Mapping[str, Terms]
    sources: Sequence[SourceCredit]
    flags: Sequence[LicenseFlag]

    @property
    def refused(self) -> list[str]:
        return [one for text, ids in self.episodes.items() if self.rulings[text].refusals for one in ids]

    @property
    def share_alike(self) -> list[str]:
        return sorted({name for ruling in self.rulings.values() for name in ruling.share_alike})

    def refusal(self) -> str:
        """Why, and which episodes."""
        return "; ".join(
            f"{' and '.join(self.rulings[text].refusals)} ({count_of(len(ids), 'episode')}: {some_of(ids, 10)})"
            for text, ids in self.episodes.items()
            if self.rulings[text].refusals
        )

    def notes(self) -> list[str]:
        notes = [flag.message for flag in self.flags]
        if self.share_alike:
            notes.append(f"Share-alike: what you derive from this and pass on must keep {', '.join(self.share_alike)}.")
        if ends := [r.expires for r in self.rulings.values() if r.expires and not r.refusals]:
            notes.append(f"Some of the terms expire on {min(ends)}.")
        if None in self.episodes and self.use != "commercial":
            notes.append(f"No licence is stated for {count_of(len(self.episodes[None]), 'episode')}.")
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            "use": self.use,
            "allowed": not self.refused,
            "licenses": [
                {"license": text, "episodes": len(ids), **vars(self.rulings[text])}
                for text, ids in self.episodes.items()
            ],
            "refused": self.refused,
            "share_alike": self.share_alike,
            "terms": {name: vars(terms) for name, terms in self.terms.items()},
            "sources": [asdict(source) for source in self.sources],
            "flags": [dict(vars(flag)) for flag in self.flags],
            "disclaimer": DISCLAIMER,
        }


class Origins:
    """Every licence that an episode or a copy of it arrived under applies, until a correction settles which does."""

    def __init__(self, snapshot: Snapshot, twins: list[list[str]]) -> None:
        self._snapshot, self._lineage = snapshot, Lineage(snapshot)
        self._arrivals: dict[str, dict[tuple[Revision, str | None], None]] = defaultdict(dict)
        self._content: dict[Revision, set[str]] = defaultdict(set)
        rows = snapshot.table("arrivals", ["episode", "source", "name", "revision", "license"])
        for episode, source, name, revision, text in zip(*(c.to_pylist() for c in rows.columns[:5]), strict=True):
            episode = self._lineage.current(episode)
            self._arrivals[episode][(source, name, revision), spelled(text)] = None
            self._content[source, name, revision].add(episode)
        corrections = {episode: labels[0].values for episode, labels in read_set(snapshot, CORRECTIONS).items()}
        self._settled = {episode: spelled(v["license"]) for episode, v in corrections.items() if "license" in v}
        self._twins = {episode: members for members in twins for episode in members}

    def license(self, episode: str) -> str | None:
        episode = self._lineage.current(episode)
        own = self._stated(episode)
        if not own or episode in self._settled:  # A copy's licence can restrict an episode, but never permit it.
            return next(iter(own), None)
        stated = own.union(*map(self._stated, self._twins.get(episode, ())))
        return all_of(stated) if len(stated) > 1 else stated.pop()

    def clear(self, table: EpisodeTable, use: str) -> Clearance:
        """Terms and the date are today's, whatever commit the snapshot shows: consent can be withdrawn."""
        episodes = defaultdict(list)
        for episode in table.ids:
            episodes[self.license(episode)].append(episode)
        own, today = read_terms(self._snapshot.head), datetime.now(UTC).date()
        rulings = {text: rule(text, use, own, today) for text in episodes}
        words = {word.strip("()").lower() for text in episodes for word in (text or "").split()}
        terms = {name: found for name, found in own.items() if name.lower() in words}
        sources = self._sources(table)
        return Clearance(
            use,
            episodes,
            rulings,
            terms,
            sources,
            [*self._repeats(table.ids), *_namesakes(sources), *self._overridden(sources)],
        )

    def _stated(self, episode: str) -> set[str]:
        texts = [self._settled[episode]] if episode in self._settled else [t for _, t in self._arrivals[episode]]
        return set(filter(None, texts))

    def _sources(self, table: EpisodeTable) -> list[SourceCredit]:
        members = defaultdict(list)
        for row, episode in enumerate(table.ids):
            members[next(iter(self._arrivals[episode]))[0]].append(row)
        named, credits = table.values("source"), table.values("attribution")
        return [
            SourceCredit(
                name=short_name(source, name),
                location=f"{source}/{name}" if name else source,
                called=sorted({named[row] for row in rows} - {source}),
                revision=revision,
                content_hash=content_hash(self._content[source, name, revision]),
                episodes=len(rows),
                licenses=sorted({text for row in rows for text in self._stated(table.ids[row]) or ["not stated"]}),
                attribution=sorted({str(credits[row]) for row in rows if credits[row]}),
            )
            for (source, name, revision), rows in members.items()
        ]

    def _overridden(self, sources: Sequence[SourceCredit]) -> list[LicenseFlag]:
        """One `--license` for several sources easily covers one that it should not."""
        cards = {
            f"{row['source']}/{row['name']}".rstrip("/"): spelled(json.loads(row["document"])["license"])
            for row in self._snapshot.rows("datasets", ["source", "name", "document"])
        }
        return [
            LicenseFlag("overrides_card", f"The card of {source.name} says {card}, but it is kept as {kept}.")
            for source in sources
            if (card := cards.get(source.location)) not in (None, "other", *source.licenses)
            and (kept := ", ".join(source.licenses))
        ]

    def _repeats(self, ids: Iterable[str]) -> list[LicenseFlag]:
        cases = defaultdict(list)
        for episode in (one for one in ids if one in self._twins or len(self._arrivals[one]) > 1):
            ways = {
                (source, name, text or "no stated licence")
                for twin in self._twins.get(episode, [episode])
                for (source, name, _), text in self._arrivals[twin]
            }
            is_conflict = len({text for *_, text in ways} - {"no stated licence"}) > 1 and episode not in self._settled
            if is_conflict or len({way[:2] for way in ways}) > 1:
                cases[is_conflict, tuple(sorted(ways))].append(episode)
        flags = []
        for (is_conflict, arrivals), episodes in cases.items():
            listed = " and as ".join(f"{short_name(source, name)} under {text}" for source, name, text in arrivals)
            message = f"{count_of(len(episodes), 'episode')} came in more than once: as {listed}."
            if is_conflict:
                message += " All those terms apply until `regrasp label add license=...` says which does."
            kind = "other_license" if is_conflict else "other_name"
            flags.append(LicenseFlag(kind, message, episodes))
        return flags


def content_hash(ids: Iterable[str]) -> str:
    """IDs hash what was recorded, so this is the same wherever the episodes lie and however they are numbered."""
    return "sha256:" + hashlib.sha256("\n".join(sorted(ids)).encode()).hexdigest()


def _namesakes(sources: Sequence[SourceCredit]) -> list[LicenseFlag]:
    licenses = defaultdict(set)
    for source in sources:
        for name in (source.name, *source.called):
            licenses[name.lower()].add(", ".join(source.licenses))
    return [
        LicenseFlag(
            "same_name",
            f"Several sources are named {name}, under other licences: {'; '.join(sorted(found))}. "
            "A name match is not a licence match.",
        )
        for name, found in licenses.items()
        if len(found) > 1
    ]
