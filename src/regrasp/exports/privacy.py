"""Taking people, hosts and local paths out of whatever leaves: episodes, documents and text.

Found by:
    A person: A key such as `operator`, `supervisor`, `reviewer`, `author`, `user` or `approved_by`, at any depth, in
        fields, text columns and JSON.
    A host: A key such as `host`, `machine` or `ip`, a private IP address, or a name such as `rig3.local`.
    A path: Its form, or a key such as `path` or `dir`.
    A name in other text: Being one of those elsewhere in the episode or the store, or this machine's login or host
        name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from regrasp.formats.language import LanguageRow, label_in, label_row
from regrasp.model.channels import vocabulary, words
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.stream import Camera, Records, StreamSpec, VideoClip
from regrasp.store.pseudonyms import NAME_WORDS, PSEUDONYM, Pseudonyms, names_person, plain_name
from regrasp.video.stills import LazyFrames, without_tags

_HOST_WORDS = vocabulary("host hostname hosts machine computer workstation pc server ip fqdn")
_PATH_WORDS = vocabulary(
    "path paths dir directory folder file files filename root location cwd home source encoders checkpoint output out "
    "bag log destination"
)
# What is trained on, what is owed to a licence, and names that give the data its meaning.
_PUBLIC_WORDS = vocabulary(
    "task tasks subtask instruction instructions prompt lang license licence licenses attribution credit citation "
    "copyright embodiment robot type kind role dtype unit units frame channels topic lead firmware version outcome "
    "regime verdict split part masks features rename copied reencoded"
)
# Of all that is said about a person, such as `{"operator": {"hand": "left"}}`, only these are not taken for names.
_TRAITS = vocabulary(
    "hand handedness experience skill level status shift note notes comment reason result decision grade date time "
    "at port device mode"
)
_NOBODY = vocabulary(
    "human policy robot model rule auto script scripted sim simulation teleop expert unknown none null n/a na true "
    "false yes no root user admin ubuntu localhost default test train data lab team left right the van der regrasp"
)
_SHORTEST_NAME = 3
_PIECE = r"""[^\s/\\"'`<>|,;()\[\]{}]"""
_ROOTS = (
    "home|Users|root|tmp|var|private|mnt|media|Volumes|data|datasets|srv|opt|usr|etc|run|nfs|nas|net|scratch|work|"
    "workspace|storage|content|gpfs|lustre|fsx|ssd|hdd|nvme|raid|disk|share|shared|bags|rosbags|recordings|logs|projects"
)
_REST = rf"(?:{_PIECE}+(?: {_PIECE}+){{0,2}}[/\\]+)*{_PIECE}*(?<![.:])"
_PATH = re.compile(
    rf"(?<![\w/.~-])(?:(?:\.\.?/)*\.{{0,2}}/(?:{_ROOTS})\d*/|~\w*/|[A-Za-z]:(?:\\+|/(?!/))|\\\\(?=[\w.-]+\\)"
    rf"|(?:file|s3|gs|ssh|sftp|smb|nfs|ftp|rtsp|tcp|udp|wss?)://|[\w.-]+@[\w.-]+:/"
    rf"|(?<!:)/(?=(?:{_PIECE}+/)+{_PIECE}+\.(?:mp4|mcap|bag|db3|h5|hdf5|parquet|jsonl?|ya?ml|csv|npz|pt|png|jpg|svo|urdf|xml|py|zarr|npy|pkl|tfrecord|safetensors|ckpt|log|txt)\b)){_REST}"
)
_LOGIN = re.compile(r"(?:[/\\](?:home|Users)[/\\]+|--(?:user|username|operator|author)[ =]+)([^/\\\s\"'-][^/\\\s\"']*)")
_HOST = re.compile(
    r"(?<![\w.-])(?:[\w-]+\.)+(?:local|lan|internal|localdomain|corp)(?![\w-]|\.\w)"
    r"|(?<![\w.])(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+(?!\w)"
)
_ACCOUNT = re.compile(r"(?<![\w.+/-])[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*")
_KEY = re.compile(r"""(?<![\w-])(?P<key>[A-Za-z][\w-]*(?: (?:by|name))?)["'*]*[ \t]*[:=][ \t*]*["']?""")
_VALUE = re.compile(r"""[^\W\d](?:(?! \w+[:=])[^\r\n,;"{}\[\]()|<>])*(?<![\s.'])""")
_CREDIT_LINE = re.compile(
    r'credit|copyright|©|\bcit(e|ation)|attribution|licen[cs]|acknowledg|(?<!")\b(authors?|creators?|created by)\b',
    re.I,
)


class _Kind(Enum):
    PERSON = auto()
    HOST = auto()
    PATH = auto()
    PUBLIC = auto()
    TEXT = auto()


@dataclass(frozen=True)
class Redactor:
    """Replaces what is private with pseudonyms, which keep equal values equal.

    A field is private by its key, such as `operator` or `hostname`. Other text is searched for paths, addresses, and
    the names that such fields hold.

    Attributes:
        people, hosts: Names to look for, besides those that the episode or document itself gives away.
        places: Local folders, each with the name by which it may be called.
    """

    pseudonyms: Pseudonyms
    people: frozenset[str] = field(default=frozenset(), repr=False)
    hosts: frozenset[str] = field(default=frozenset(), repr=False)
    places: Mapping[str, str] = field(default_factory=dict, repr=False)

    def knowing(self, document: Any) -> "Redactor":
        """One that also looks for the people and hosts that `document` names."""
        found = set(_names_in(document, _Kind.TEXT))
        people, hosts = ({name for kind, name in found if kind is wanted} for wanted in (_Kind.PERSON, _Kind.HOST))
        return replace(self, people=self.people | people, hosts=self.hosts | hosts) if found else self

    def document(self, document: Any) -> Any:
        """JSON as it may leave."""
        return self.knowing(document)._value(document, _Kind.TEXT)

    def episode(self, episode: Episode) -> tuple[Episode, tuple[str, ...]]:
        """The episode as it may leave, and the names of the fields and streams that were changed."""
        manifest = episode.manifest
        fields: dict[str, Any] = {"context": manifest.context, "attributes": manifest.attributes, "cut": manifest.cut}
        texts = {name: _distinct(s.values) for name, s in episode.streams.items() if isinstance(s, Records)}
        texts.pop(TASK_STREAM, None)
        own = self.knowing([fields, texts])
        public = own._value(fields, _Kind.TEXT)
        changed = [
            key for part, old in fields.items() for key in old or () if _differs(old[key], public[part].get(key))
        ]
        streams = dict(episode.streams)
        for name, stream in episode.streams.items():
            if stream.spec.extra and (spec := own.spec(stream.spec)) is not stream.spec:
                streams[name] = stream = replace(stream, spec=spec)
            if isinstance(stream, Records) and texts.get(name):
                values = own.column(name, stream.values, texts[name])
                streams[name] = replace(stream, values=values)
                changed += [name] * (values is not stream.values)
            elif (
                isinstance(stream, Camera) and not isinstance(frames := stream.frames, VideoClip) and _is_tagged(frames)
            ):
                streams[name] = replace(stream, frames=LazyFrames(partial(_untagged, frames), range(len(frames))))
                changed.append(name)
        names = tuple(dict.fromkeys(own._key(name, _Kind.TEXT) for name in changed))
        return replace(episode, manifest=replace(manifest, **public), streams=streams), names

    def spec(self, spec: StreamSpec) -> StreamSpec:
        extra = self.document(spec.extra)
        return replace(spec, extra=extra) if _differs(spec.extra, extra) else spec

    def column(self, name: str, values: pa.Array, distinct: list[Any] | None = None) -> pa.Array:
        """The same array if nothing in it is private."""
        kind, old = _kind_of(name, _Kind.TEXT), _distinct(values) if distinct is None else distinct
        new = self._value(old, kind)
        if not _differs(old, new):
            return values
        replacements = {repr(before): after for before, after in zip(old, new, strict=True)}
        return pa.array([replacements[repr(value)] for value in values.to_pylist()], values.type)

    def prose(self, text: str) -> str:
        """A README. Lines that give credit keep their names."""
        lines = text.splitlines(keepends=True)
        own = self.knowing([line for line in lines if not _CREDIT_LINE.search(line)])
        return "".join(own.credit(line) if _CREDIT_LINE.search(line) else own._text(line) for line in lines)

    def credit(self, text: str) -> str:
        """A licence or a citation, which loses only local paths."""
        if "/" not in text and "\\" not in text:
            return text
        for place in sorted(self.places, key=len, reverse=True):
            if place in text:
                text = re.sub(rf"(?<![\w/]){re.escape(place)}(?![\w-])", self.places[place].replace("\\", "/"), text)
        return _PATH.sub(lambda path: self.pseudonyms.of(path[0], "path"), text)

    def _value(self, value: Any, kind: _Kind) -> Any:
        if isinstance(value, Mapping) and (span := _span_in(value)):
            return {**value, **label_row(**self._value(span, kind))}
        if isinstance(value, Mapping):
            return {self._key(key, kind): self._value(item, own) for key, item, own in _fields(value, kind)}
        if isinstance(value, list | tuple):
            return type(value)(self._value(item, kind) for item in value)
        if isinstance(value, bytes) and kind in (_Kind.PERSON, _Kind.HOST, _Kind.PATH):
            return self._value(value.decode(errors="surrogateescape"), kind).encode(errors="surrogateescape")
        if not isinstance(value, str) or kind is _Kind.PUBLIC:
            return value
        if (inner := _as_document(value)) is not None:
            public = self._value(inner, kind)
            return json.dumps(public, ensure_ascii=False) if _differs(inner, public) else value
        if kind in (_Kind.PERSON, _Kind.HOST) and _is_name(value):
            return self.pseudonyms.of(value, "op" if kind is _Kind.PERSON else "host")
        if kind is _Kind.PATH and value not in self.places and _is_path(value):
            return self.pseudonyms.of(value, "path")
        return self._text(value)

    def _key(self, key: Any, kind: _Kind) -> Any:
        if not isinstance(key, str):
            return key
        if key in self.people or (kind is _Kind.PERSON and _is_name_as_key(key)):
            return self.pseudonyms.of(key)
        return self.credit(key)

    def _text(self, text: str) -> str:
        text = _ACCOUNT.sub(lambda account: self.pseudonyms.of(account[0]), self.credit(text))
        text = _HOST.sub(lambda host: self.pseudonyms.of(host[0], "host"), text)
        for names, kind in ((self.hosts, "host"), (self.people, "op")):
            pattern, wholes = _search_for(names)
            if pattern:
                text = pattern.sub(lambda m: self.pseudonyms.of(wholes.get(_bare(m[0]), m[0]), kind), text)  # noqa: B023
        return text


@lru_cache(maxsize=4096)
def _kind_of(key: object, outer: _Kind) -> _Kind:
    """What a key's value is, where the key stands in a value of the kind `outer`."""
    if PSEUDONYM.fullmatch(str(key)):
        return _Kind.TEXT
    own = [word for word in words(str(key)) if word not in NAME_WORDS and word not in ("address", "addr")]
    if names_person(str(key)):
        return _Kind.PERSON
    if not own:
        return outer
    if own[-1] in _PUBLIC_WORDS:
        return _Kind.PUBLIC
    if own[-1] in _HOST_WORDS | _PATH_WORDS:
        return _Kind.HOST if own[-1] in _HOST_WORDS else _Kind.PATH
    return outer if outer is _Kind.PERSON and _TRAITS.isdisjoint(own) and not str(key).istitle() else _Kind.TEXT


def _fields(document: Mapping[Any, Any], outer: _Kind) -> Iterator[tuple[Any, Any, _Kind]]:
    """In a pair such as `{"key": "operator", "value": "Ann"}`, the first says what the second is."""
    stated = document.get("key") if "value" in document else None
    for key, item in document.items():
        is_stated = key == "value" and isinstance(stated, str)
        kind = _kind_of(stated if is_stated else key, outer)
        # A span's text also leaves in the language columns, where it is searched whatever its key.
        yield key, item, _Kind.TEXT if is_stated and kind is _Kind.PUBLIC and "start_s" in document else kind


def _span_in(row: Mapping[Any, Any]) -> dict[str, str] | None:
    """The label of a language event, if its key makes it private."""
    label = label_in(cast(LanguageRow, row)) if isinstance(row.get("content"), str) else None
    is_private = label and _kind_of(label[0], _Kind.TEXT) not in (_Kind.TEXT, _Kind.PUBLIC)
    return {"key": label[0], "value": label[1]} if label and is_private else None


def _names_in(value: Any, kind: _Kind) -> Iterator[tuple[_Kind, str]]:
    if isinstance(value, Mapping):
        for key, item, own in _fields(value, kind):
            if kind is _Kind.PERSON and _is_name_as_key(str(key)):
                yield kind, key
            yield from _names_in(item, own)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _names_in(item, kind)
    elif isinstance(value, str) and kind is not _Kind.PUBLIC:
        if (inner := _as_document(value)) is not None:
            yield from _names_in(inner, kind)
        elif kind in (_Kind.PERSON, _Kind.HOST):
            yield from [(kind, value.strip())] * _is_name(value)
        else:
            yield from ((_Kind.PERSON, login) for login in _LOGIN.findall(value) if _is_name(login))
            for key in _KEY.finditer(value):  # As in `operator: Ann`.
                own = _kind_of(key["key"], _Kind.TEXT)
                if own in (_Kind.PERSON, _Kind.HOST) and (name := _VALUE.match(value, key.end())) and _is_name(name[0]):
                    yield own, name[0]


@lru_cache(maxsize=64)
def _search_for(names: Iterable[str]) -> tuple[re.Pattern[str] | None, dict[str, str]]:
    """A pattern for the names, however their words are joined, and for each capitalised word alone; and whose it is."""
    wholes, patterns = {}, set()
    for name in sorted(names):
        parts = re.findall(r"[^\W_]+", name)
        if len(_bare(name)) >= _SHORTEST_NAME and _is_name(name) and not name.isdigit():
            wholes[_bare(name)] = name
            patterns.add("(?i:" + r"[\W_]{0,2}".join(parts) + ")")
            for part in (p for p in parts if p.istitle() and len(p) >= _SHORTEST_NAME and _is_name(p)):
                wholes.setdefault(_bare(part), name)
                patterns.add(part)
    longest_first = "|".join(sorted(patterns, key=lambda pattern: (-len(pattern), pattern)))
    return re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])") if patterns else None, wholes


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_name(text: str) -> bool:
    return plain_name(text) not in ("", *_NOBODY) and not PSEUDONYM.fullmatch(text)


def _is_name_as_key(key: str) -> bool:
    """As in `{"reviewers": {"Ann Lee": "pass"}}`."""
    return key.istitle() and _is_name(key) and _kind_of(key, _Kind.PATH) is _Kind.TEXT


def _is_path(text: str) -> bool:
    return bool(_PATH.match(text) or re.match(r"(\.\./|/(?!dev/)).*/", text))


def _as_document(text: str) -> Any:
    """Recorders often keep JSON as text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    return None


def _distinct(values: pa.Array) -> list[Any]:
    """Nothing for a column that cannot hold text."""
    if not re.search("string|binary", str(values.type)):
        return []
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
        return list({repr(value): value for value in values.to_pylist()}.values())
    return list(pc.unique(values).to_pylist())


def _is_tagged(frames: Sequence[bytes]) -> bool:
    """One program wrote them all, so the first tells."""
    return any(without_tags(frame) != frame for frame in frames[:1])


def _untagged(frames: Sequence[bytes], number: int) -> bytes:
    return without_tags(frames[number])


def _differs(old: Any, new: Any) -> bool:
    """NaN is not equal to itself."""
    return old is not new and old != new and repr(old) != repr(new)
