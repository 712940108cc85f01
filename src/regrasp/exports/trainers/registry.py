"""Finding a trainer by the name that `--preset` gives."""

from collections.abc import Callable

from regrasp.exports.trainers.base import NoPreset, Trainer
from regrasp.exports.trainers.evo_rl import EvoRl
from regrasp.exports.trainers.hil_serl import HilSerl
from regrasp.exports.trainers.openpi import Openpi
from regrasp.exports.trainers.rw_rl import RwRl
from regrasp.model.errors import RegraspError
from regrasp.model.plugins import load_plugins
from regrasp.model.wording import suggestion

TRAINERS: dict[str, Callable[[], Trainer]] = {
    "dagger": Trainer,
    "hil-serl": HilSerl,
    "evo-rl": EvoRl,
    "rw-rl": RwRl,
    "openpi": Openpi,
}


def trainer_for(preset: str | None, option: str = "--preset") -> Trainer:
    if preset is None:
        return NoPreset()
    known = TRAINERS if preset in TRAINERS else {**load_plugins("regrasp.trainers"), **TRAINERS}
    if preset not in known:
        raise RegraspError(f"{option} {preset}: there is no such choice. {suggestion(preset, known)}")
    return known[preset]()
