"""Where the schemas of datasets that are to be pooled disagree."""

from collections.abc import Iterator, Sequence
from itertools import product

from regrasp.model.dataset import Dataset
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

Specs = dict[str, StreamSpec]
"""One dataset's streams as they would be written, by name."""


def find_clashes(
    datasets: Sequence[Dataset], specs: Sequence[Specs], mains: Sequence[str], cameras: Specs
) -> Iterator[tuple[Dataset, Dataset, list[str]]]:
    robots = [dataset.embodiment for dataset in datasets if dataset.embodiment]
    for first, (dataset, own) in product(reference_positions(specs, mains), zip(datasets, specs, strict=True)):
        differences = [
            f"{name} ({_outline(specs[first].get(name))} against {_outline(own.get(name))})"
            for name in (*mains, *cameras)
            if clash(specs[first].get(name), own.get(name))
        ]
        if robots and differ(robots[0], dataset.embodiment):
            differences.append(f"robot ({robots[0]} against {dataset.embodiment})")
        if differences:
            yield datasets[first], dataset, differences


def reference_positions(specs: Sequence[Specs], mains: Sequence[str]) -> list[int]:
    """The first dataset, and the first to name each stream's channels: one with no names agrees with any."""
    named = (next((n for n, own in enumerate(specs) if name in own and own[name].channels), 0) for name in mains)
    return sorted({0, *named})


def differ(one: object, other: object) -> bool:
    """What is not known agrees with anything."""
    return one is not None and other is not None and one != other


def clash(one: StreamSpec | None, other: StreamSpec | None) -> bool:
    if one is None or other is None:
        return one is not other
    if one.is_camera or other.is_camera:
        return one.is_camera != other.is_camera or one.shape[-1] != other.shape[-1]
    return (
        (one.shape, one.is_numeric) != (other.shape, other.is_numeric)
        or differ(one.channels, other.channels)
        or (bool(one.convention.get("position_at")) and differ(one.frame, other.frame))
        or differ(one.convention.get("space"), other.convention.get("space"))
    )


def is_unshared(name: str, specs: Sequence[Specs]) -> bool:
    held = [own[name] for own in specs if name in own]
    return any(clash(held[0], spec) for spec in held) or (
        len(held) < len(specs) and held[0].role in (Role.STATE, Role.ACTION)
    )


def _outline(spec: StreamSpec | None) -> str:
    if spec is None:
        return "absent"
    names = f" named {some_of(spec.channels, 2)}" if spec.channels else ""
    frame = f" in the frame {spec.frame}" if spec.frame and not spec.is_camera else ""
    return (
        f"{spec.convention.get('space', 'numbers') if spec.is_numeric else spec.dtype} {list(spec.shape)}{names}{frame}"
    )


def undeclared_notes(specs: Sequence[Specs], mains: Sequence[str]) -> Iterator[str]:
    for name in mains:
        known = {
            "names of its channels": [own[name].channels is not None for own in specs],
            "units": [any(own[name].channel_units) for own in specs],
            "convention": ["mode" in own[name].convention for own in specs],
        }
        if lacking := [what for what, stated in known.items() if any(stated) and not all(stated)]:
            yield f"Some sources do not declare the {' or '.join(lacking)} for {name}; their values are alike in size."
