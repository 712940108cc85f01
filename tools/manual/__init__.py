"""Generates the parts of the manual that come from the code. `make docs` runs it."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
