"""`regrasp license`: the team's own terms, and what the store's licences allow."""

import re
from datetime import date

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import Terms, parse_use, read_terms, spelled, write_terms
from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.catalog.origins import Clearance, Origins
from regrasp.model.errors import RegraspError
from regrasp.store.annotations import default_author
from regrasp.store.context import plain_value, typed_value
from regrasp.store.errors import LabelError
from regrasp.store.store import Store


def define_terms(name: str, terms: Terms, *, store: StorePath = None) -> str:
    """Say how to read an SPDX licence, or give terms of your own a name. Returns the name that episodes must have."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", name):
        raise RegraspError(f"{name!r} cannot name terms. Use letters, digits, dots and dashes, as in LicenseRef-acme.")
    try:
        name = typed_value("license", spelled(name)) or name
    except LabelError:
        name = f"LicenseRef-{re.sub(r'(?i)^licen[sc]eref-', '', name)}"
    if terms.expires is not None:
        try:
            terms = Terms(**{**vars(terms), "expires": date.fromisoformat(terms.expires).isoformat()})
        except ValueError as error:
            raise RegraspError(f"--expires {terms.expires}: write a date such as 2027-06-30.") from error
    for text in (terms.credit, terms.note):
        plain_value("the credit or note", text)
    Store.open(store).commit("license", lambda change: write_terms(change, name, terms, default_author()))
    return name


def list_terms(*, store: StorePath = None) -> dict[str, Terms]:
    return read_terms(snapshot_of(store))


def clear_licenses(where: str | None = None, use: str = "research", *, store: StorePath = None) -> Clearance:
    snapshot = snapshot_of(store)
    return Origins(snapshot, find_twins(snapshot)).clear(EpisodeTable.read(snapshot, where), parse_use(use))
