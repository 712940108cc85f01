from store.conftest import _isolated, run, store  # noqa: F401
