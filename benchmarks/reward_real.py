"""The real videos of the reward benchmark, with the outcomes that their authors gave them.

Two sets state no licence, so they are looked for in .bench/real, and skipped if they are not there:
git clone https://github.com/openvla-oft/openvla-oft.github.io .bench/real/oft
git clone https://github.com/generative-value-learning/generative-value-learning.github.io .bench/real/gvl
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from common import DATA, WORK

_OFT_TASKS = {"scoop": "Scoop the food into the bowl", "put": "Put the vegetable into the pot"}
_MARKED = re.compile(
    r'>(✅|❌)</h5>\s*<video[^>]*>\s*<source src="(static/videos/\w+--([a-z]+)_[^"]*rollout--5x\.mov)"'
)


@dataclass(frozen=True)
class RealVideo:
    path: Path
    task: str
    is_success: bool


def oft():
    """Policies on an ALOHA. The two tasks that have failures too."""
    page = WORK / "real/oft/index.html"
    marked = _MARKED.findall(page.read_text("utf-8")) if page.exists() else []
    return [
        RealVideo(page.parent / path, _OFT_TASKS[verb], mark == "✅")
        for mark, path, verb in marked
        if verb in _OFT_TASKS
    ]


def gvl():
    """One success and one failure of each task, on an ALOHA."""
    folders = [path.parent for path in sorted(WORK.glob("real/gvl/static/videos/converted/*/fail.mp4"))]
    return [
        RealVideo(folder / f"{name}.mp4", folder.name.replace("-", " ").capitalize(), name == "success")
        for folder in folders
        for name in ("success", "fail")
    ]


def droid():
    """Each has a scene and a task of its own, and some have no instruction, so all get the same."""
    home = DATA / "custom/droid_json"
    return [
        RealVideo(
            home / "videos" / path.parent.name / path.stem / "0.mp4",
            "Move the object",
            bool(json.loads(path.read_text())["success"]),
        )
        for path in sorted(home.glob("annotation/*/*.json"))
    ]
