"""Options that say how a source is read and how a copy is shaped."""

from typing import Annotated, TypedDict

import typer

FpsOption = Annotated[float | None, typer.Option(help="The copy's frames a second, if not the source's.")]
FeaturesOption = Annotated[
    list[str] | None, typer.Option(metavar="NAMES", help="Keep only these streams, such as action,observation.*")
]
RenameOption = Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a stream. Repeatable.")]


class ReadingFlags(TypedDict):
    rig: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="The robot: a rig file or a rig's name. With several sources, SOURCE=FILE."),
    ]
    cut: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="Cut long recordings into episodes: marker:TOPIC, gap:SECONDS or a sheet."),
    ]
    source_fps: Annotated[float | None, typer.Option(help="The frames a second of sources that do not record them.")]


class RecipeFlags(TypedDict):
    """The keywords of `Recipe.parse`."""

    fps: FpsOption
    features: FeaturesOption
    actions: Annotated[str | None, typer.Option(metavar="MODE", help="Write actions as absolute, delta or velocity.")]
    rotation: Annotated[
        str | None,
        typer.Option(
            metavar="FORM", help="Write rotations as quat_xyzw, quat_wxyz, euler_xyz, rotvec, rot6d or matrix."
        ),
    ]
    gripper: Annotated[
        str | None, typer.Option(metavar="SENSE", help="Scale grippers to 0..1: open-high or closed-high.")
    ]
    units: Annotated[str | None, typer.Option(metavar="si", help="Write metres and radians.")]
    frame: Annotated[str | None, typer.Option(metavar="shared", help="Write poses in the frame that the rigs share.")]
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Fit every camera into this size.")]
    rename: RenameOption
    pad: Annotated[bool, typer.Option("--pad", help="Join unlike robots, and pad what one lacks with zeros.")]
    max_gap: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Bridge gaps in states and cameras up to this long.")
    ]
