"""What the commands that learn share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NoReturn, TypedDict, TypeVar

import typer

from regrasp.cli.flags import Default
from regrasp.cli.options import StoreOption, WorkersOption
from regrasp.cli.output import say, say_by_reason
from regrasp.cli.terminal import EXIT_FLAGGED, print_json

if TYPE_CHECKING:
    from regrasp.learn.results import ReadingResult

CamerasOption = Annotated[
    list[str],
    typer.Option("--camera", metavar="NAME", help="A camera to look at. Repeatable. By default all, up to four."),
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda or mps. By default CUDA if it is there.")
]
PerSecondOption = Annotated[
    float, typer.Option(metavar="FRAMES", help="Look at this many frames a second, or more."), Default(2)
]
PresetOption = Annotated[
    str, typer.Option(metavar="NAME", help="The size of the networks: cpu, or paper as published."), Default("cpu")
]
WordingsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Other ways to say each task: a sheet with task and wording.")
]
ReviewWaiver = Annotated[
    str | None, typer.Option(metavar="REASON", help="Use a release though a person has since rejected some of it.")
]
LicenseWaiver = Annotated[
    str | None, typer.Option(metavar="REASON", help="Use a release though a licence no longer allows it.")
]
SeedOption = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same result."), Default(0)]


class TrainingFlags(TypedDict):
    frame_encoder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A DINOv2 on the Hugging Face Hub, or its folder.")
    ]
    text_encoder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A sentence model on the Hub, or its folder.")
    ]
    seed: SeedOption
    device: DeviceOption
    store: StoreOption
    workers: WorkersOption


_Result = TypeVar("_Result", bound="ReadingResult")


def finish(found: _Result, as_json: bool, present: Callable[[_Result], None]) -> NoReturn:
    skipped = found["skipped"]
    if as_json:
        print_json(found)
    else:
        present(found)
        say(*found["notes"])
        say_by_reason("Skipped", skipped)
    raise typer.Exit(EXIT_FLAGGED if skipped else 0)
