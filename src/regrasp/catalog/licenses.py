"""What a licence expression allows and demands. This is bookkeeping, not legal advice."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store.store import Change, Snapshot

DISCLAIMER = "This is bookkeeping, not legal advice."
USES = ("research", "commercial")
NOT_STATED = "NOASSERTION"
"""SPDX's word for a licence that is not known."""
_KIND = "terms"
_LONGEST_EXPRESSION = 2000


@dataclass(frozen=True)
class Terms:
    """`expires` is the last day on which the data may be used, and `credit` the wording of its attribution."""

    commercial: bool = True
    derivatives: bool = True
    share_alike: bool = False
    attribution: bool = True
    expires: str | None = None
    credit: str = ""
    note: str = ""


@dataclass(frozen=True)
class Ruling:
    """Of the alternatives in an expression, it follows the one with the fewest refusals, then the fewest duties."""

    refusals: tuple[str, ...] = ()
    share_alike: tuple[str, ...] = ()
    attribution: tuple[str, ...] = ()
    expires: str | None = None


_FREE = "CC0-1.0 PDDL-1.0 Unlicense MIT-0 0BSD WTFPL"
_WITH_NOTICE = (
    "MIT Apache-2.0 BSD-2-Clause BSD-3-Clause BSD-3-Clause-Clear ISC Zlib BSL-1.0 AFL-3.0 ECL-2.0 NCSA PostgreSQL "
    "ODC-By-1.0 CDLA-Permissive-1.0 CDLA-Permissive-2.0 O-UDA-1.0 OpenMDW-1.0"
)
_SHARE_ALIKE = "ODbL-1.0 CDLA-Sharing-1.0 MPL-2.0 EPL-1.0 EPL-2.0 EUPL-1.1 EUPL-1.2 OSL-3.0"
_GNU = "GPL-2.0 GPL-3.0 LGPL-2.1 LGPL-3.0 AGPL-3.0 GFDL-1.3"
_KNOWN: dict[str, Terms] = {
    **dict.fromkeys(_FREE.split(), Terms(attribution=False)),
    **dict.fromkeys(_WITH_NOTICE.split(), Terms()),
    **dict.fromkeys(_SHARE_ALIKE.split(), Terms(share_alike=True)),
    **{name + end: Terms(share_alike=True) for name in _GNU.split() for end in ("-only", "-or-later")},
    **{
        f"CC-BY{kind}-{version}": Terms("NC" not in kind, "ND" not in kind, "SA" in kind)
        for kind in ("", "-SA", "-ND", "-NC", "-NC-SA", "-NC-ND")
        for version in ("1.0", "2.0", "2.5", "3.0", "4.0")
    },
    "PolyForm-Noncommercial-1.0.0": Terms(commercial=False),
}
# Dataset cards on the Hub use lower case, and some older or shorter names.
_SPELLINGS = {
    **{name.lower(): name for name in _KNOWN},
    **{name.lower(): f"{name}-only" for name in _GNU.split()},
    **{f"{name.lower()}+": f"{name}-or-later" for name in _GNU.split()},
    "odc-by": "ODC-By-1.0",
    "odbl": "ODbL-1.0",
    "pddl": "PDDL-1.0",
    "and": "AND",
    "or": "OR",
    "with": "WITH",
}
_ON_THE_HUB = (
    "mit apache-2.0 bsd-2-clause bsd-3-clause cc0-1.0 cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-4.0 "
    "cc-by-nd-4.0 cc-by-nc-sa-4.0 cc-by-nc-nd-4.0 cdla-permissive-2.0 cdla-sharing-1.0 gpl-2.0 gpl-3.0 lgpl-2.1 "
    "lgpl-3.0 agpl-3.0 mpl-2.0 isc unlicense"
)
# SPDX's exceptions only permit more. Any other rider, such as the Commons Clause, may forbid.
_GRANTS_MORE = re.compile(r"^(?!LicenseRef-|AdditionRef-).*(-exception|-note$)", re.IGNORECASE)
_WORD = re.compile(r"[^\s()]+")


def parse_use(use: str) -> str:
    if use.lower() not in USES:
        raise RegraspError(f"--use {use}: there is no such use. {suggestion(use, USES)}")
    return use.lower()


@lru_cache(maxsize=4096)
def spelled(expression: str | None) -> str | None:
    """The expression in SPDX's own spelling; `None` if it states nothing."""
    text = _WORD.sub(lambda word: _SPELLINGS.get(word[0].lower(), word[0]), " ".join((expression or "").split()))
    return None if text.upper() in ("", NOT_STATED) else text


def hub_identifier(expression: str | None) -> str | None:
    """The Hub refuses a card whose licence is not on its list."""
    if expression is None:
        return None
    name = expression.lower().removesuffix("-only")
    return name if name in _ON_THE_HUB.split() else "other"


def all_of(expressions: set[str]) -> str:
    """One expression under which every one of these applies."""
    parts = {
        part for text in expressions for part in ([text] if re.search(r"[()]| OR ", text) else text.split(" AND "))
    }
    return " AND ".join(f"({part})" if " OR " in part and len(parts) > 1 else part for part in sorted(parts))


def rule(expression: str | None, use: str, own: Mapping[str, Terms], today: date) -> Ruling:
    """`own` are the team's terms, which outrank ours. Only expiry refuses a use that is not commercial."""
    from license_expression import AND, OR, ExpressionError, LicenseWithExceptionSymbol, Licensing

    known = {name.lower(): terms for name, terms in {**_KNOWN, **own}.items()}

    def single(name: str) -> Ruling:
        terms = known.get(name.lower())
        if terms is None:
            return Ruling((f"the terms of {name} are unknown",) if use == "commercial" else ())
        limits = {"is non-commercial": not terms.commercial, "allows no derivatives": not terms.derivatives}
        refusals = [f"{name} {limit}" for limit, holds in limits.items() if holds and use == "commercial"]
        if terms.expires and date.fromisoformat(terms.expires) < today:
            refusals.append(f"{name} expired on {terms.expires}")
        return Ruling(tuple(refusals), (name,) * terms.share_alike, (name,) * terms.attribution, terms.expires)

    def walk(node: Any) -> Ruling:
        if isinstance(node, LicenseWithExceptionSymbol):
            rider = node.exception_symbol.key
            rulings = [single(node.license_symbol.key), *([] if _GRANTS_MORE.search(rider) else [single(rider)])]
        elif isinstance(node, AND | OR):
            rulings = [walk(part) for part in node.args]
        else:
            return single(node.key)
        if isinstance(node, OR):
            return min(rulings, key=lambda r: (len(r.refusals), len(r.share_alike), bool(r.expires), r.attribution))
        lists = ("refusals", "share_alike", "attribution")
        joined = {key: tuple(dict.fromkeys(item for r in rulings for item in getattr(r, key))) for key in lists}
        return Ruling(**joined, expires=min((r.expires for r in rulings if r.expires), default=None))

    text = spelled(expression)
    if text is None:
        return Ruling(("no licence is stated",) if use == "commercial" else ())
    try:
        return walk(Licensing().parse(text)) if len(text) <= _LONGEST_EXPRESSION else single(text[:80])
    except (ExpressionError, IndexError, AssertionError, AttributeError, RecursionError):
        return single(text)


def read_terms(snapshot: Snapshot) -> dict[str, Terms]:
    """The newest version of each of the team's own terms."""
    documents = ((name, snapshot.document(_KIND, name)) for name in snapshot.names(_KIND))
    return {name: Terms(**row["document"]["terms"]) for name, row in documents if row}


def write_terms(change: Change, name: str, terms: Terms, author: str) -> None:
    name = next((old for old in change.base.names(_KIND) if old.lower() == name.lower()), name)
    if read_terms(change.base).get(name) != terms:
        change.add_document(_KIND, name, {"terms": asdict(terms), "author": author, "message": name})
