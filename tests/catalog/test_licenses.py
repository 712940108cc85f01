import shutil
from datetime import date

import pytest
from store.helpers import add_record, column
from support import read_json

from regrasp import Label, RegraspError, add_labels, convert, create_release, export, ingest
from regrasp.catalog.licenses import Terms, rule


@pytest.mark.parametrize(
    ("expression", "refusal", "share_alike"),
    [
        ("mit", None, ()),
        ("cc-by-nc-4.0", "non-commercial", ()),
        ("CC-BY-ND-4.0", "no derivatives", ()),
        ("CC-BY-SA-4.0", None, ("CC-BY-SA-4.0",)),
        ("gpl-3.0", None, ("GPL-3.0-only",)),
        ("GPL-2.0-only WITH Classpath-exception-2.0", None, ("GPL-2.0-only",)),
        ("Apache-2.0 WITH Commons-Clause", "Commons-Clause are unknown", ()),
        ("CC-BY-NC-4.0 OR ODbL-1.0 OR MIT", None, ()),
        ("MIT AND (CC-BY-NC-4.0 OR CC-BY-ND-4.0)", "CC-BY-N", ()),
        ("LicenseRef-ours AND MIT", None, ()),
        ("LicenseRef-old", "expired on 2025-12-31", ()),
        ("LicenseRef-theirs", "unknown", ()),
        ("other", "unknown", ()),
        ("MIT AND (", "unknown", ()),
        ("free for all, really!", "unknown", ()),
        (None, "no licence", ()),
    ],
)
def test_an_expression_is_read_for_commercial_use(expression, refusal, share_alike):
    own = {"LicenseRef-ours": Terms(expires="2026-01-01"), "LicenseRef-old": Terms(expires="2025-12-31")}

    ruling = rule(expression, "commercial", own, date(2026, 1, 1))

    assert (refusal in ruling.refusals[0]) if refusal else not ruling.refusals
    assert ruling.share_alike == share_alike
    assert bool(rule(expression, "research", own, date(2026, 1, 1)).refusals) == (expression == "LicenseRef-old")


@pytest.fixture
def two(apart, shared):
    """Four episodes whose card says non-commercial, and four under share-alike terms."""
    (apart / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    return ingest(apart).added, ingest(shared, license="CC-BY-SA-4.0", context={"attribution": "Acme Lab"}).added


def test_commercial_use_is_refused_by_episode_unless_they_are_skipped_or_waived(two, run, tmp_path):
    refused = run("release", "create", "v1", "--use", "commercial", "--workers", 1)
    assert refused.status == 2 and "not legal advice" in refused.err
    assert [f"{name}:{n}" in refused.err for name in ("apart", "shared") for n in range(4)] == [True] * 4 + [False] * 4

    skipped = create_release("v1", use="commercial", skip_unlicensed=True, workers=1)
    assert (skipped.parts["train"], skipped.details["share_alike"]) == (two[1], ["CC-BY-SA-4.0"])

    waived = create_release("v2", use="commercial", waive_license="letter of 3 May", workers=1)
    assert waived.details["waivers"]["license"]["episodes"] == 4 and "letter of 3 May" in run("log").out
    export("v2", tmp_path / "out", to="lerobot-v3", workers=1)
    add_labels([Label(two[1][0], {"license": "CC-BY-ND-4.0"})])
    with pytest.raises(RegraspError, match=two[1][0]):
        export("v1", tmp_path / "later", to="lerobot-v3", workers=1)
    card = (tmp_path / "out/README.md").read_text("utf-8")
    assert all(text in card for text in ("license: other", "Acme Lab", "letter of 3 May", "must keep `CC-BY-SA-4.0`"))


@pytest.mark.parametrize("way", ["export", "convert"])
def test_each_episode_keeps_its_own_licence_through_pooling_and_another_ingest(two, store, tmp_path, way):
    add_labels([Label(two[1][0], {"license": None})])
    if way == "export":
        create_release("v1", workers=1)
        export("v1", tmp_path / "pool", to="lerobot-v3", workers=1)
    else:
        convert(store, tmp_path / "pool", to="lerobot-v3", workers=1)

    ingest(tmp_path / "pool", store=tmp_path / "second")

    licenses = [text and text.upper() for text in column("license", store=tmp_path / "second")]
    assert licenses == ["CC-BY-NC-4.0"] * 4 + [None] + ["CC-BY-SA-4.0"] * 3


def test_the_same_episodes_under_another_licence_are_flagged_and_bound_by_both(apart, tmp_path, run):
    ids = ingest(apart, license="MIT").added
    ingest(shutil.copytree(apart, tmp_path / "original"), license="CC-BY-NC-4.0")

    report = run("license", "report", "--use", "commercial", "--json")
    assert report.status == 1 and report.json["refused"] == ids
    assert [(flag["flag"], flag["episodes"]) for flag in report.json["flags"]] == [("other_license", ids)]

    add_labels([Label(episode, {"license": "MIT"}) for episode in ids])
    report = run("license", "report", "--use", "commercial", "--json")
    assert report.status == 0 and [flag["flag"] for flag in report.json["flags"]] == ["other_name"]


def test_a_licence_given_against_the_card_is_flagged(apart, run):
    (apart / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    ingest(apart, license="MIT")

    assert "The card of apart says CC-BY-NC-4.0, but it is kept as MIT." in run("license", "report").out


def test_sources_of_one_name_are_told_apart_by_content(apart, shared, tmp_path, run):
    ingest(apart, license="MIT")
    ingest(shutil.copytree(shared, tmp_path / "mirror/apart"), license="CC-BY-NC-4.0")
    ingest(shutil.copytree(apart, tmp_path / "moved"), store=tmp_path / "second")

    report = run("license", "report", "--json").json
    [moved] = run("license", "report", "--json", "--store", tmp_path / "second").json["sources"]

    assert [flag["flag"] for flag in report["flags"]] == ["same_name"]
    assert [source["content_hash"] == moved["content_hash"] for source in report["sources"]] == [True, False]


def test_consent_that_is_withdrawn_later_is_hidden_neither_by_a_waiver_nor_by_research_use(ids, run, tmp_path):
    run("license", "define", "consent")
    add_record("release", "open", {"train": ids[:1]})
    add_labels([Label(ids[0], {"license": "LicenseRef-consent"})])
    create_release("waived", where="source_index = 0", use="commercial", waive_license="by letter", workers=1)

    run("license", "define", "consent", "--expires", "2020-01-01")

    for name in ("open", "waived"):
        with pytest.raises(RegraspError, match="expired on 2020"):
            export(name, tmp_path / name, to="mcap", workers=1)


def test_a_teams_own_terms_allow_a_release_until_they_expire(apart, run, tmp_path):
    ingest(apart, license="LicenseRef-acme")
    with pytest.raises(RegraspError, match="LicenseRef-acme are unknown"):
        create_release("v1", use="commercial", workers=1)
    assert run("license", "define", "acme", "--expires", "next year").status == 2

    run("license", "define", "acme", "--commercial", "--expires", "2999-01-01", "--note", "secret price")
    create_release("v1", use="commercial", workers=1)
    run("license", "define", "LicenseRef-ACME", "--commercial", "--expires", "2020-01-01", "--note", "secret price")

    with pytest.raises(RegraspError, match="expired on 2020-01-01"):
        export("v1", tmp_path / "out", to="lerobot-v3", workers=1)
    export("v1", tmp_path / "out", to="lerobot-v3", waive_license="renewal agreed", workers=1)
    assert "renewal agreed" in run("log").out
    assert "secret price" not in str(read_json(tmp_path / "out/meta/release.json"))
