"""`regrasp gc`: remove what interrupted and overtaken writers left behind."""

from datetime import timedelta

from regrasp.catalog.lookup import StorePath
from regrasp.model.errors import RegraspError
from regrasp.store.collecting import Garbage, collect
from regrasp.store.store import Store

DEFAULT_GRACE = timedelta(days=1)


def collect_garbage(store: StorePath = None, *, grace: timedelta = DEFAULT_GRACE, dry_run: bool = False) -> Garbage:
    """Remove the objects that no commit cites and that are older than `grace`.

    Any grace is safe beside a running writer; a short one can only make that writer do its work again.
    """
    if grace < timedelta(0):
        raise RegraspError("the grace period is negative. Give one such as 1d, 2h or 0.")
    return collect(Store.open(store), grace.total_seconds(), dry_run=dry_run)
