"""Stable pseudonyms for people: a keyed hash of the name, and the keys that it is made with."""

import hashlib
import hmac
import json
import os
import re
import secrets
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from regrasp.files.cache import config_folder
from regrasp.model.channels import vocabulary, words
from regrasp.store import log
from regrasp.store.backends.base import Backend
from regrasp.store.errors import DamagedStoreError, StoreError

KEY_FILE = "pseudonyms.json"
KEY_VARIABLE = "REGRASP_PSEUDONYM_KEY"
PSEUDONYM = re.compile(r"(op|host|path)-[0-9a-f]{12}")
NAME_WORDS = vocabulary(
    "name names of id ids email emails mail first last full given family display initials handle list data value str"
)
"""Words that leave a key's meaning as it is: `operator_first_name` still names the operator."""
_PEOPLE = vocabulary(
    "operator teleoperator supervisor reviewer annotator labeler labeller author approver collector demonstrator "
    "pilot owner creator contributor maintainer experimenter technician engineer inspector rater evaluator person "
    "people participant contact user username login surname firstname lastname fullname operatorname"
)
_DEEDS = vocabulary(
    "operated teleoperated supervised reviewed annotated labeled labelled authored approved collected recorded "
    "demonstrated created checked verified signed off uploaded edited modified updated calibrated captured "
    "performed rated inspected rejected accepted waived submitted qa qc audited validated curated owned prepared"
)
_WHICH_ONE = vocabulary("left right on in duty charge shift primary secondary main lead backup second third current")


@dataclass(frozen=True)
class Pseudonyms:
    """With no key, names stay as they are."""

    key: str | None = field(default=None, repr=False)

    def of(self, name: str, kind: str = "op") -> str:
        if self.key is None or PSEUDONYM.fullmatch(name):
            return name
        return f"{kind}-{_keyed_hash(self.key, plain_name(name))[:12]}"

    def among(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """The context, with pseudonyms for those that name people."""
        return {key: self._of_each(value) if names_person(key) else value for key, value in context.items()}

    def _of_each(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._of_each(item) for item in value]
        return self.of(value) if isinstance(value, str) and value else value


@lru_cache(maxsize=4096)
def names_person(key: str) -> bool:
    """True of `meta.operatorName`, `reviewer_b` and `reviewed_by`; not of `operator_notes` or `ended_by`."""
    own = words(key)
    telling = [word for word in own if word not in NAME_WORDS]
    while len(telling) > 1 and telling[0] != "contact" and (telling[-1] in _WHICH_ONE or len(telling[-1]) == 1):
        telling.pop()  # `contact_left` is a gripper's.
    before, last = ["", "", *telling][-2:]
    if last == "by":
        return before in _DEEDS
    return last.removesuffix("s") in _PEOPLE or (
        not last and bool({"email", "first", "last"} & {*own}) and own[-1] in ("email", "name")
    )


def plain_name(name: str) -> str:
    """Letter case and spacing do not make another person."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def load_pseudonyms(backend: Backend, *, start: bool = False) -> Pseudonyms:
    """Once started, a store uses pseudonyms for good, so that one forgotten option cannot let a name in."""
    outside = os.environ.get(KEY_VARIABLE)
    content = backend.get(KEY_FILE)
    if content is None and start:
        key = _key_from_log(backend) if backend.get(log.entry_key(1)) else secrets.token_hex(32)
        secret = {"check": _keyed_hash(outside, "")} if outside else {"key": key}
        backend.create(KEY_FILE, json.dumps(secret).encode())
        content = backend.get(KEY_FILE)
    if content is None:
        return Pseudonyms()
    try:
        secret = json.loads(content)
        if "key" in secret:
            return Pseudonyms(secret["key"])
        check = secret["check"]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"{backend.location}/{KEY_FILE}: is not readable. Restore it from a backup.") from error
    if not outside or _keyed_hash(outside, "") != check:
        raise StoreError(
            f"{backend.location}: its pseudonyms are made with a key from {KEY_VARIABLE}, which is "
            f"{'another one' if outside else 'not set'} here. Set it to the key that was first used."
        )
    return Pseudonyms(outside)


def export_pseudonyms(backend: Backend) -> Pseudonyms:
    """For names that a store holds in the clear. The key is the same in every copy of the store, for good."""
    if b'"key"' in (backend.get(KEY_FILE) or b""):
        return load_pseudonyms(backend)
    return Pseudonyms(_key_from_log(backend))


def user_pseudonyms() -> Pseudonyms:
    """For copies that are made with no store. Where the user's key cannot be kept, one serves for this copy alone."""
    if outside := os.environ.get(KEY_VARIABLE):
        return Pseudonyms(outside)
    key = secrets.token_hex(32)
    with suppress(OSError, RuntimeError):
        path = config_folder() / "pseudonym-key"
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("x", encoding="ascii") as new:
            new.write(key)
        key = path.read_text("ascii", "replace").strip() or key
    return Pseudonyms(key)


def _key_from_log(backend: Backend) -> str:
    """The first commit's stamp is random and never leaves the store, so even a read-only store has a key."""
    return _keyed_hash(log.read_entry(backend, 1)[0].stamp, "pseudonyms")


def _keyed_hash(key: str, text: str) -> str:
    return hmac.new(os.fsencode(key), text.encode(errors="replace"), hashlib.sha256).hexdigest()
