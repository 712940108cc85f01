"""`python -m manual [reference] [tutorials]` writes both, or the one that is named."""

import sys

from manual import DOCS, reference, tutorials

if __name__ == "__main__":
    wanted = sys.argv[1:] or ["reference", "tutorials"]
    if "reference" in wanted:
        (DOCS / "reference").mkdir(exist_ok=True)
        for name, page in reference.PAGES.items():
            (DOCS / "reference" / name).write_text(reference.generate(page), "utf-8")
    if "tutorials" in wanted:
        for path in tutorials.PAGES:
            path.write_text(tutorials.follow(path.read_text("utf-8")), "utf-8")
