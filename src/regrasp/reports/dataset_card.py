"""An export's README: a dataset card in the Hub's form."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from regrasp.catalog.licenses import hub_identifier
from regrasp.catalog.purposes import PURPOSES
from regrasp.exports.credit import credit_section
from regrasp.formats.lerobot import layout
from regrasp.model.wording import count_of, some_of
from regrasp.reports.figures import duration


def write_release_card(folder: Path, card: Mapping[str, Any]) -> None:
    """Replace the copy's card, but for the credit that it quotes. `card` is the content of `meta/release.json`."""
    environment = Environment(
        loader=PackageLoader("regrasp.reports"), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"code": _code, "tally": _tally, "span": duration, "count_of": count_of}
    licenses = [entry["license"] for entry in card["licensing"]["licenses"]]
    recipe = {key: json.dumps(value) for key, value in (card["recipe"] or {}).items() if value}
    text = environment.get_template("card.md").render(
        {**card, "recipe": recipe},
        episodes=sum(entry["episodes"] for entry in card["licensing"]["licenses"]),
        hub_license=hub_identifier(licenses[0]) if len(licenses) == 1 else "other",
        meaning=PURPOSES[card["purpose"] or "imitation"].meaning,
        is_lerobot=(folder / layout.INFO).exists(),
    )
    text = text.rstrip() + "\n" + credit_section(folder)
    (folder / layout.CARD).write_text(text, "utf-8", errors="replace", newline="\n")


def _code(text: object) -> str:
    """Inside a code span, Markdown and HTML are only text; a bar would still end a table's cell."""
    return "`" + (" ".join(str(text).replace("`", "'").replace("|", "/").split())[:400] or " ") + "`"


def _tally(counts: Mapping[str, int]) -> str:
    return some_of((f"{name if name == 'unknown' else _code(name)} ({count:,})" for name, count in counts.items()), 20)
