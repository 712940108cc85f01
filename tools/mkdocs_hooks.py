"""Hooks for MkDocs. The README is the site's first page, and gives the order of the others."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
_DOCS = _ROOT / "docs"
_FROM_ROOT = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
_LINK = re.compile(r"\[([^][]*)\]\((?!\w+:|#)([^)#]+)(#[^)]*)?\)")


def on_config(config: MkDocsConfig) -> None:
    readme = (_ROOT / "README.md").read_text("utf-8")
    listed = re.findall(r"\(docs/([^)#]+\.md)", readme.partition("## Where to go next")[2])
    pages = dict.fromkeys([*listed, *sorted(path.relative_to(_DOCS).as_posix() for path in _DOCS.rglob("*.md"))])
    folders = {"Tutorials": "tutorials", "Guides": "", "Reference": "reference"}
    config.nav = [
        {"Start": "index.md"},
        *({title: [page for page in pages if page.rpartition("/")[0] == own]} for title, own in folders.items()),
        "changelog.md",
    ]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name, path in _FROM_ROOT.items():
        files.append(File.generated(config, name, abs_src_path=str(_ROOT / path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """A link to a file of the repository that the site lacks becomes its text, if that file exists."""
    folder = Path(page.file.abs_src_path).parent
    in_site = {_ROOT / path: _DOCS / name for name, path in _FROM_ROOT.items()}

    def relink(link: re.Match[str]) -> str:
        if not (target := (folder / link[2]).resolve()).exists():
            raise PluginError(f"{page.file.src_uri} links to {link[2]}, which does not exist.")
        if not (target := in_site.get(target, target)).is_relative_to(_DOCS):
            return link[1]
        return (
            f"[{link[1]}]({'../' * page.file.src_uri.count('/')}{target.relative_to(_DOCS).as_posix()}{link[3] or ''})"
        )

    pieces = re.split(r"(^```.*?^```)", markdown, flags=re.DOTALL | re.MULTILINE)
    return "".join(piece if piece.startswith("```") else _LINK.sub(relink, piece) for piece in pieces)
