"""The one command that `check` and `review` each end with."""

from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path

from regrasp.cli.output import say
from regrasp.model.wording import shell_command


def say_next(sentence: str, *arguments: str) -> None:
    """The command is on one line however long, so that it can be copied."""
    say(f"Next, {sentence}:", f"  {shell_command(['regrasp', *arguments])}")


def option_words(options: Mapping[str, object]) -> list[str]:
    """The options that were given, for a suggested command to repeat."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    given = ((name, one) for name, values in listed.items() for one in values if one is not None)
    return [word for name, value in given for word in (f"--{name.replace('_', '-')}", str(value))]


def say_review(source: str | None, options: Sequence[str]) -> None:
    """`source` is `None` for a store, which `options` name unless it is the usual one."""
    from regrasp.files.links import usual_store

    if source is not None and (store := _outside(source, usual_store())) != usual_store():
        options = [*options, "--store", store]
    say_next("watch the doubtful episodes and decide on each", "review", *filter(None, [source]), *options)


def say_convert(source: str, options: Sequence[str]) -> None:
    destination = unused_path(_outside(source, "clean"))
    say_next(
        "write a clean copy to train on",
        "convert",
        source,
        destination,
        "--to",
        "lerobot-v3",
        "--keep",
        "pass",
        *options,
    )


def say_release(store: str, options: Sequence[str]) -> None:
    from regrasp.catalog.lookup import snapshot_of

    taken = snapshot_of(store).names("release")
    name = next(name for number in count(1) if (name := f"v{number}") not in taken)
    say_next("freeze the episodes that passed as a release", "release", "create", name, *options)


def _outside(source: str, path: str) -> str:
    """Nothing is written into a source, which may be the working folder."""
    folder, place = Path(source).resolve(), Path(path).resolve()
    return str(folder.parent / place.name) if "://" not in path and place.is_relative_to(folder) else path


def unused_path(path: str) -> str:
    return next(one for one in chain([path], (f"{path}-{number}" for number in count(2))) if not Path(one).exists())
