"""Stable pseudonyms for operators: a keyed hash of the name, which is itself never stored."""

import hashlib
import hmac
import json
import os
import re
import secrets
import unicodedata
from dataclasses import dataclass, field

from regrasp.store.backends.base import Backend
from regrasp.store.errors import DamagedStoreError, StoreError

KEY_FILE = "pseudonyms.json"
KEY_VARIABLE = "REGRASP_PSEUDONYM_KEY"
_PSEUDONYM = re.compile(r"op-[0-9a-f]{12}")


@dataclass(frozen=True)
class Pseudonyms:
    """With no key, names stay as they are."""

    key: str | None = field(default=None, repr=False)

    def of(self, name: str) -> str:
        if self.key is None or _PSEUDONYM.fullmatch(name):
            return name
        return "op-" + _keyed_hash(self.key, plain_name(name))[:12]


def plain_name(name: str) -> str:
    """Letter case and spacing do not make another person."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def load_pseudonyms(backend: Backend, *, start: bool = False) -> Pseudonyms:
    """Once started, a store uses pseudonyms for good, so that one forgotten option cannot let a name in."""
    outside = os.environ.get(KEY_VARIABLE)
    content = backend.get(KEY_FILE)
    if content is None and start:
        secret = {"check": _keyed_hash(outside, "")} if outside else {"key": secrets.token_hex(32)}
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


def _keyed_hash(key: str, text: str) -> str:
    return hmac.new(os.fsencode(key), text.encode(errors="replace"), hashlib.sha256).hexdigest()
