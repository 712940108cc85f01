"""Work that takes longer than a page should wait: reports, the gate, releases and exports."""

import logging
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress

Work = Callable[[Progress], object]
_IN_A_TERMINAL = "The same command in a terminal has options for this."


@dataclass
class BackgroundJob:
    """`stage`, `done` and `total` say how far it is. It ends with a `result` or an `error`."""

    number: int
    name: str
    state: Literal["running", "done", "failed"] = "running"
    stage: str = "Waiting"
    done: int = 0
    total: int = 0
    result: object = None
    error: str | None = None


class JobRunner:
    """They run one at a time, so that reviewing stays quick."""

    def __init__(self) -> None:
        self.all: list[BackgroundJob] = []
        self._list_lock, self._run_lock = threading.Lock(), threading.Lock()

    def start(
        self, name: str, work: Work, *, repeat: bool = True, join: bool = True, remedy: str = _IN_A_TERMINAL
    ) -> BackgroundJob:
        """With `join`, a running job of that name is given instead; without `repeat`, so is one that is done.

        `remedy` takes the place of advice to pass an option, which a page cannot do.
        """
        with self._list_lock:
            for job in self.all if join else ():
                if job.name == name and (job.state == "running" or (job.state == "done" and not repeat)):
                    return job
            self.all.append(job := BackgroundJob(len(self.all), name))
        threading.Thread(target=self._run, args=(job, work, remedy), daemon=True).start()
        return job

    def _run(self, job: BackgroundJob, work: Work, remedy: str) -> None:
        def progress(stage: str, done: int, total: int) -> None:
            job.stage, job.done, job.total = stage, done, total

        with self._run_lock:
            try:
                progress("Reading the store", 0, 0)
                job.result, job.state = work(progress), "done"
            except (RegraspError, OSError) as error:
                job.error, job.state = _without_options(str(error), remedy), "failed"
            except Exception:
                logging.getLogger(__name__).exception("%s failed", job.name)
                job.error, job.state = "This is a fault in Regrasp. The terminal has the details.", "failed"


def _without_options(message: str, remedy: str) -> str:
    """Advice is a sentence of its own, or the last clause in brackets. What explains the cause stays."""
    cause, *rest = re.split(r"(?<=\.) (?=[A-Z`]|--)", re.sub(r"; [^;()]*--\w[^()]*(?=\))", "", message))
    kept = " ".join([cause, *(sentence for sentence in rest if not re.search(r"(^|[ (])--\w", sentence))])
    return message if kept == message else f"{kept} {remedy}"
