"""Reading LeRobot's scores: tables beside the data, with a row for some or all frames."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.formats.documents import as_object, parse_json
from regrasp.formats.lerobot.sarm import SCORE_KEYS
from regrasp.formats.parquet import read_table
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File


class ScoreTable:
    """`values` has the scores, in order of episode and frame. Raises `DamagedFileError`."""

    def __init__(self, file: File) -> None:
        table = read_table(file)
        keys = [table[key] for key in SCORE_KEYS[1:] if table.schema.names.count(key) == 1]
        if len(keys) < 2 or any(key.null_count or not pa.types.is_integer(key.type) for key in keys):
            raise DamagedFileError("it lacks whole numbers in episode_index and frame_index")
        table = table.sort_by([(key, "ascending") for key in SCORE_KEYS[1:]])
        self._episodes, self._frames = (table[key].to_numpy().astype(np.int64) for key in SCORE_KEYS[1:])
        columns = zip(table.schema.names, table.columns, strict=True)
        self.values = pa.table({name: column for name, column in columns if name not in SCORE_KEYS})
        if not self.values.num_columns:
            raise DamagedFileError("it has no column of scores")
        footer = (table.schema.metadata or {}).items()
        self.footer = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in footer if k != b"pandas"}

    def find(self, episode: int, length: int) -> tuple[int, NDArray[np.int64]]:
        """An episode's first row in `values`, and the frames that are scored."""
        first, stop = np.searchsorted(self._episodes, [episode, episode + 1]).tolist()
        frames = self._frames[first:stop]
        if len(frames) and not 0 <= frames[0] <= frames[-1] < length:
            raise DamagedFileError(f"its rows do not fit the frames of episode {episode}")
        return first, frames

    def categories(self, signal: str) -> list[str]:
        """The names of a signal's values, if they are positions in such a list."""
        with suppress(ValueError):
            signals = as_object(
                as_object(parse_json(self.footer.get("lerobot.scores.info", "").encode())).get("signals")
            )
            if isinstance(labels := as_object(signals.get(signal)).get("labels"), list):
                return list(map(str, labels))
        return []
