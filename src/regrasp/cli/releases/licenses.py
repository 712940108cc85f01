"""`regrasp license`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from regrasp.cli.flags import CommandGroup
from regrasp.cli.options import JsonFlag, StoreOption, UseOption, WhereOption
from regrasp.cli.output import print_listing, print_table, say, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, print_json

app = CommandGroup("Keep track of sources' licences, and of terms of your own. It is no legal advice.", name="license")


@app.command()
def report(
    where: WhereOption = None, use: UseOption = "research", store: StoreOption = None, as_json: JsonFlag = False
) -> None:
    """List each source's licence, and say whether it allows a use.

    An episode's licence is an SPDX expression. A correction with `label add license=MIT` counts first, then `ingest
    --license` or a sheet, then the episode's own field, and last the source's card. AND binds you to all its terms, and
    of OR the least restrictive counts. After WITH, an SPDX exception changes nothing, and any other rider counts as
    terms of its own.
    """
    from regrasp.workflows.licenses import clear_licenses

    found = clear_licenses(where, use, store=store).to_json()
    (print_json if as_json else print_licensing)(found)
    raise typer.Exit(0 if found["allowed"] else EXIT_FLAGGED)


@app.command()
def define(
    name: Annotated[str, typer.Argument(help="Such as LicenseRef-acme, or an SPDX identifier.")],
    commercial: Annotated[bool, typer.Option(help="Whether commercial use is allowed.")] = False,
    derivatives: Annotated[bool, typer.Option(help="Whether anything may be derived from the data.")] = True,
    share_alike: Annotated[bool, typer.Option("--share-alike", help="What is derived must keep these terms.")] = False,
    credit: Annotated[str, typer.Option(metavar="TEXT", help="The attribution that dataset cards must carry.")] = "",
    expires: Annotated[str | None, typer.Option(metavar="DATE", help="The last day of use, as 2027-06-30.")] = None,
    note: Annotated[str, typer.Option(help="Such as the contract or consent form. It stays in the store.")] = "",
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Define terms, such as a contract or a consent form. Defining a name again makes its next version."""
    from regrasp.catalog.licenses import Terms
    from regrasp.workflows.licenses import define_terms

    terms = Terms(commercial, derivatives, share_alike, bool(credit), expires, credit, note)
    name = define_terms(name, terms, store=store)
    if as_json:
        print_json({"name": name, **vars(terms)})
    else:
        say(f"Defined {name}. Give it to episodes with `ingest --license {name}` or `label add license={name}`.")


@app.command("list")
def list_all(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the terms that you have defined."""
    from regrasp.workflows.licenses import list_terms

    rows = [{"name": name, **vars(terms)} for name, terms in list_terms(store=store).items()]
    columns = ("name", "commercial", "derivatives", "share_alike", "expires", "credit", "note")
    print_listing(columns, rows, as_json, "No terms are defined. See `regrasp license define --help`.")


def print_licensing(found: Mapping[str, Any]) -> None:
    sources = [{**row, "content_hash": row["content_hash"][:23]} for row in found["sources"]]
    print_table(("name", "revision", "episodes", "licenses", "content_hash", "attribution"), sources)
    say("")
    duties = {"attribution": "credit the authors", "share_alike": "share under the same licence"}
    rows = [
        {
            "license": row["license"] or "not stated",
            "episodes": row["episodes"],
            f"{found['use']} use": "; ".join(row["refusals"]) or "not refused",
            "you must": [text for duty, text in duties.items() if row[duty]],
            "expires": row["expires"],
        }
        for row in found["licenses"]
    ]
    print_table(("license", "episodes", f"{found['use']} use", "you must", "expires"), rows)
    say("", *([f"Refused: {some_episodes(found['refused'])}"] if found["refused"] else []))
    say(*(flag["message"] for flag in found["flags"]), found["disclaimer"])
