"""A store is immutable objects, a log and a catalog.

Keys:
    `regrasp-store.json`: It has `format`, `min_reader` and `written_by`.
    `log/000000000001.json`: One commit, numbered from 1 without gaps.
    `tables/ab/HASH.parquet`: The rows that one commit added to one table.
    `episodes/ab/HASH.parquet`: A pack of episodes.
    `raw/ab/HASH.EXT`: A source's file.
    `pseudonyms.json`: The `key` for pseudonyms, or a `check` of one that is kept elsewhere.
    `archiving/HASH.json`: The `objects` on their way to an `archive`, so that a purge finds them.
    `catalog/`, `damaged.json`, `tmp/`: Spare copies, caches and unfinished files, which can be deleted.

`HASH` is the content's SHA-256, and `ab` its first two digits. After a `gc`, `archive` or `purge`, new objects are
named `HASH-N`, where `N` is the newest such commit. A deleted name is thus never written again, and a slow deletion is
harmless.

An archive has a folder for each store, named by 16 digits of its first commit's hash, with `regrasp-archive.json` and
`raw/`. On a drive without hard links, a log entry, `regrasp-store.json` and `pseudonyms.json` are folders that hold a
file named `content`.
"""

from regrasp.model.files import STORE_MARKER

MARKER = STORE_MARKER  # Here, so that asking whether a folder is a store imports nothing heavy.
