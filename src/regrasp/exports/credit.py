"""Carrying the sources' licence files and cards into a copy.

The copy's `README.md` quotes their cards and RLDS citations. It also has their `LICENSE`, `NOTICE`, `COPYING`,
`CITATION`, `CREDITS` and `ATTRIBUTION` files and their `licenses/` folder, each file up to 16 MB. A file that not all
pooled sources share goes to `licenses/SOURCE/`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from regrasp.align.pooling import source_title
from regrasp.catalog.licenses import read_terms
from regrasp.exports.privacy import Redactor
from regrasp.files.damage import read_whole
from regrasp.formats.credit import LICENSES, is_credit
from regrasp.formats.documents import as_text, read_object
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.card import license_front
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError
from regrasp.sources.entry import Entry
from regrasp.store.store import Snapshot

_HEADING = "\n## Credit from the sources\n"
_OUR_CARD = re.compile(r"Written by Regrasp and compared|\A(---\nlicense: .*\n---\n)?\Z")
_MOST_BYTES = 16 << 20
_RLDS_INFO = "dataset_info.json"


def carry_credit(
    datasets: Sequence[Dataset], terms: Sequence[tuple[str, str]], folder: Path, redactor: Redactor
) -> None:
    """Quote the sources' cards and `terms` at the end of the copy's card, and copy their licence files.

    A file that not all sources share goes to `licenses/SOURCE/`, so that it does not seem to cover the others.
    """
    titles = [re.sub(r"[^\w-]+", "_", redactor.document(source_title(d))).strip("_") or "source" for d in datasets]
    held = [_credit_of(dataset) for dataset in datasets]
    holders = Counter(item for files in held for item in files.items())
    quotes: dict[str, None] = {}
    for number, (title, dataset, files) in enumerate(zip(titles, datasets, held, strict=True)):
        place = Path(LICENSES, f"{title}-{number + 1}" if titles.count(title) > 1 else title)
        for path, content in files.items():
            is_shared = holders[path, content] == len(held)
            if _is_card(path):
                text = content.decode("utf-8-sig", "replace")
                quotes |= dict.fromkeys(_quotes(titles[0] if is_shared else title, path, text, redactor))
                continue
            target = folder / path if is_shared else folder / place / path
            target.parent.mkdir(parents=True, exist_ok=True)
            text = content.decode(errors="surrogateescape")
            target.write_bytes(content if b"\0" in content else redactor.credit(text).encode(errors="surrogateescape"))
        if citation := _rlds_citation(dataset):
            quotes[_quoted(title, _RLDS_INFO, redactor.credit(citation))] = None
    quotes |= dict.fromkeys(_quoted(name, "terms", text) for name, text in terms)
    card = folder / layout.CARD
    front = "" if card.exists() else license_front([dataset.license for dataset in datasets])
    if front or quotes:
        with card.open("a", encoding="utf-8", errors="replace", newline="\n") as stream:
            stream.write(f"---\n{front}---\n" * bool(front) + (_HEADING + "".join(quotes)) * bool(quotes))


def credit_section(folder: Path) -> str:
    """What `carry_credit` quoted, for a card that replaces the first."""
    text = (folder / layout.CARD).read_text("utf-8") if (folder / layout.CARD).exists() else ""
    return "".join(text.partition(_HEADING)[1:])


def defined_credit(entries: Sequence[Entry], catalog: Snapshot | None) -> list[tuple[str, str]]:
    """The wording that a store's own terms and its key `attribution` ask for, each under a name."""
    names = {name.strip("()").lower() for text in {entry.license for entry in entries} for name in (text or "").split()}
    terms = read_terms(catalog) if catalog and names else {}
    credits = sorted({str(text) for entry in entries if (text := entry.labels.get("attribution"))})
    own = [(name, own.credit) for name, own in terms.items() if own.credit and name.lower() in names]
    return [*own, *(("attribution", text) for text in credits)]


def _credit_of(dataset: Dataset) -> dict[str, bytes]:
    files = dataset.metadata_files
    return {path: read_whole(files[path], _MOST_BYTES) for path in sorted(files) if is_credit(path)}


def _is_card(path: str) -> bool:
    name = PurePosixPath(path).name.lower()
    return name.startswith("readme") and not name.endswith(".pdf")


def _quotes(title: str, path: str, text: str, redactor: Redactor) -> Iterator[str]:
    """Of an earlier copy's card only the credit is kept, so that copies of copies do not grow."""
    own, _, earlier = text.replace("\r\n", "\n").partition(_HEADING)
    if not _OUR_CARD.search(own):
        yield _quoted(title, path, redactor.prose(own))
    if earlier:
        yield redactor.prose(earlier)


def _quoted(title: str, path: str, text: str) -> str:
    """Inside a fence that the text cannot close, Markdown and HTML are only text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"\n`{title}` says in its `{PurePosixPath(path).name}`:\n\n{fence}text\n{text.strip()}\n{fence}\n"


def _rlds_citation(dataset: Dataset) -> str:
    with suppress(KeyError, DamagedFileError):  # The reader reports a damaged one.
        return as_text(read_object(dataset.metadata_files[_RLDS_INFO]).get("citation")).strip()
    return ""
