"""`regrasp vocab`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from regrasp.cli.flags import CommandGroup
from regrasp.cli.options import JsonFlag, StoreOption
from regrasp.cli.output import print_table, say
from regrasp.cli.terminal import print_json
from regrasp.model.errors import RegraspError
from regrasp.model.validation import adapter
from regrasp.model.wording import count_of, suggestion

app = CommandGroup(
    "Agree on the words for labels, the required facts about episodes, and objects' attributes.", name="vocab"
)

KeyArgument = Annotated[str, typer.Argument(help="Such as failure_mode, takeover_reason or phase.")]
TermArgument = Annotated[str, typer.Argument(help="A value of that key, such as slip.")]
VersionOption = Annotated[int | None, typer.Option(min=1, help="By default the newest.")]


@app.command("list")
def list_terms(
    key: Annotated[str | None, typer.Argument(help="By default every key.")] = None,
    version: VersionOption = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the values that labels may have, with their meanings."""
    from regrasp.workflows.vocab import get_vocabulary

    vocabulary = get_vocabulary(version, store=store)
    if key is not None and key not in vocabulary.terms:
        raise RegraspError(f"the vocabulary has no key {key!r}. {suggestion(key, vocabulary.terms)}")
    rows = [
        {"key": name, "term": word, **asdict(term)}
        for name, terms in vocabulary.terms.items()
        for word, term in terms.items()
        if key in (None, name)
    ]
    if as_json:
        print_json({"version": vocabulary.version, "terms": rows})
        return
    for row in rows:
        row["state"] = f"now {row['maps_to']}" if row["maps_to"] else "retired" if row["retired"] else ""
    print_table(["key", "term", *["state"] * any(row["state"] for row in rows), "meaning"], rows)
    say(f"Vocabulary version {vocabulary.version}")


@app.command()
def add(
    key: KeyArgument,
    term: TermArgument,
    meaning: Annotated[str, typer.Argument(help="One sentence. It can never be changed.")],
    new_key: Annotated[bool, typer.Option("--new-key", help="Start a list of terms for another key.")] = False,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a value that a label may have."""
    from regrasp.workflows.vocab import add_term

    _report(add_term(key, term, meaning, new_key=new_key, store=store), as_json)


@app.command()
def retire(key: KeyArgument, term: TermArgument, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Refuse a term in new labels; old ones keep it."""
    from regrasp.workflows.vocab import retire_term

    _report(retire_term(key, term, store=store), as_json)


@app.command("map")
def map_forward(
    key: KeyArgument, old: TermArgument, new: TermArgument, store: StoreOption = None, as_json: JsonFlag = False
) -> None:
    """Retire a term, and let queries read it as another."""
    from regrasp.workflows.vocab import retire_term

    _report(retire_term(key, old, new, store=store), as_json)


@app.command()
def schema(
    file: Annotated[str | None, typer.Argument(help="A TOML file, which becomes the next version.")] = None,
    version: VersionOption = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print or set the context schema, which says what must be known of each episode."""
    from regrasp.store.context import KeyRule
    from regrasp.workflows.vocab import get_schema, set_schema

    found = set_schema(file, store=store) if file else get_schema(version, store=store)
    if as_json:
        print_json(asdict(found))
    elif file:
        say(f"The context schema is at version {found.version}, and {found.owner} owns it.")
    else:
        say(f"# Context schema, version {found.version}", f"owner = {_toml(found.owner)}")
        for key, rule in found.keys.items():
            settings = adapter(KeyRule).dump_python(rule, exclude_defaults=True).items()
            say("", f"[keys.{key if key.isascii() and key.isidentifier() else _toml(key)}]")
            say(*(f"{name} = {_toml(value)}" for name, value in settings))


@app.command()
def objects(
    file: Annotated[str, typer.Argument(help="A sheet with an object column, and a column for each attribute.")],
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give objects attributes, which SQL can then ask about."""
    from regrasp.workflows.vocab import describe_objects

    changed = describe_objects(file, store=store)
    if as_json:
        print_json({"objects": changed})
    else:
        say(f"{count_of(changed, 'object')} added or changed.")


def _toml(value: object) -> str:
    """JSON's strings, lists and booleans are TOML's too."""
    return json.dumps(value, ensure_ascii=False)


def _report(version: int, as_json: bool) -> None:
    if as_json:
        print_json({"version": version})
    else:
        say(f"Saved. The vocabulary is now at version {version}.")
