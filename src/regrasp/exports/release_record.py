"""What an exported part says of itself in `meta/release.json`, and in its card."""

from collections.abc import Mapping
from typing import Any

from regrasp._version import __version__
from regrasp.exports.plan import Plan
from regrasp.exports.record import source_info
from regrasp.exports.write import Copy
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.parts import RELEASE_FILE, TRAIN
from regrasp.releases.frozen import FrozenRelease


def write_release_record(
    release: FrozenRelease, part: str, copy: Copy, plan: Plan, missing: Mapping[str, str]
) -> dict[str, Any]:
    """Returns what was written. `missing` has the reason for each episode of the release that is in no copy."""
    record, ids = release.record, [written.id for written in copy.written]
    elsewhere = {episode for name, own in record.parts.items() if name not in (TRAIN, part) for episode in own}
    sources = {written.dataset for written in copy.written}
    document = {
        **release.describe(part, ids),
        "frames": sum(written.frames for written in copy.written),
        "rate_hz": plan.pooling.rate_hz,
        "missing": len(missing.keys() - elsewhere),
        "source_info": [source_info(dataset) for dataset in plan.datasets if dataset.name in sources],
        "episodes": [
            {
                "episode_index": number,
                "id": written.id,
                "frames": written.frames,
                "license": release.license_of(written.id),
            }
            | {"weight": 1.0, **record.recipes.get(written.id, {})}
            | ({"unread": written.unread} if written.unread else {})
            for number, written in enumerate(copy.written)
        ],
    }
    public: dict[str, Any] = copy.redactor.document(document)
    write_json(copy.folder / RELEASE_FILE, {"written_by": f"regrasp {__version__}", **public})
    return public
