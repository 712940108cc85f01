from learn.conftest import _cache, _own_cache, encoders  # noqa: F401
