"""Options that say how a source is read and how a copy is shaped. Their names are `Recipe.parse`'s."""

from typing import Annotated

import typer

RigOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="The robot: a rig file or a rig's name. With several sources, SOURCE=FILE."),
]
CutOption = Annotated[
    str | None,
    typer.Option(metavar="HOW", help="Cut long recordings into episodes: marker:TOPIC, gap:SECONDS or a sheet."),
]
SourceFpsOption = Annotated[float | None, typer.Option(help="The rate of sources that record none.")]

FpsOption = Annotated[float | None, typer.Option(help="The copy's rate, if not the source's.")]
FeaturesOption = Annotated[
    list[str] | None, typer.Option(metavar="NAMES", help="Keep only these streams, such as action,observation.*")
]
ActionsOption = Annotated[
    str | None, typer.Option(metavar="MODE", help="Write actions as absolute, delta or velocity.")
]
RotationOption = Annotated[
    str | None, typer.Option(metavar="FORM", help="quat_xyzw, quat_wxyz, euler_xyz, rotvec, rot6d or matrix.")
]
GripperOption = Annotated[
    str | None, typer.Option(metavar="SENSE", help="Scale grippers to 0..1: open-high or closed-high.")
]
UnitsOption = Annotated[str | None, typer.Option(metavar="si", help="Write metres and radians.")]
FrameOption = Annotated[str | None, typer.Option(metavar="shared", help="Write poses in the shared frame.")]
SizeOption = Annotated[str | None, typer.Option(metavar="WxH", help="Fit every camera into this size.")]
RenameOption = Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a stream. Repeatable.")]
PadFlag = Annotated[bool, typer.Option("--pad", help="Pool unlike robots, with zeros and masks.")]
MaxGapOption = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Bridge gaps in states and cameras up to this long.")
]
