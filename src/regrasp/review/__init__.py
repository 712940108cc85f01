"""`regrasp review`: what the review app reads, and the decisions that it saves.

It keeps the `episodes` and `findings` views as tables, and after a small commit reads again only what that touched. A
page's SQL runs in another process, because DuckDB's own limits cover neither long text nor lists. Each camera is cut
out of its file before it is served, so a browser never seeks among other episodes' frames.
"""
