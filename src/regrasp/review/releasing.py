"""The SQL condition with which a release freezes a list of episodes."""

from regrasp.model.errors import RegraspError
from regrasp.review.browse import selected
from regrasp.review.filters import Filter, condition_of, tables_for
from regrasp.review.payloads import EpisodeQuery
from regrasp.review.session import ReviewSession
from regrasp.review.tables import among


def release_condition(session: ReviewSession, query: EpisodeQuery) -> str | None:
    """Filters that `release create --where` could take stay readable. Any other list is frozen by its IDs.

    So a page's own SQL never runs outside its bounded process.
    """
    filters = [*map(Filter.parse, query.filters)]
    with session.reading() as index:
        columns = index.columns()
    if "disputed" not in columns:  # A release leaves those out in any case.
        filters = [one for one in filters if not _excludes_disputes(one)]
    needs_the_app = {*tables_for([one.key for one in filters])} - {"findings"}
    if not (query.search.strip() or query.where.strip() or query.like or needs_the_app):
        return condition_of(filters, columns) if filters else None
    with selected(session, query) as found:
        ids = found.ids()
        likeness = query.like and f"the likeness to {found.index.episode(query.like).title}"
    if not ids:
        raise RegraspError("no episode is in this list, so no release was created. Widen the search or the filters.")
    conditions = ", ".join(filter(None, [*query.filters, query.search and f"“{query.search}”", query.where, likeness]))
    comment = "".join(letter for letter in " ".join(conditions.split()) if letter.isprintable())
    return f"-- The episodes that matched {comment} in the review app\n{among('id', ids)}"


def _excludes_disputes(one: Filter) -> bool:
    return one.key == "disputed" and one.relation == ("!=" if one.value else "=")
