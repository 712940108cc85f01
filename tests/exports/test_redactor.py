"""What counts as private, and what must be left as it is."""

import hashlib
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from PIL.ExifTags import Base

from regrasp.exports.privacy import Redactor
from regrasp.model.episode import Episode, Manifest
from regrasp.model.stream import Camera, Clock, Role, StreamSpec
from regrasp.store.pseudonyms import Pseudonyms

PSEUDONYMS = Pseudonyms("a key")
ANN = PSEUDONYMS.of("Ann Lee")
REDACTOR = Redactor(PSEUDONYMS)


@pytest.mark.parametrize(
    "key",
    [
        "operator",
        "Operator_Name",
        "operatorId",
        "supervisor",
        "reviewed_by",
        "approvedBy",
        "meta/annotator",
        "authors",
        "user_name",
        "email",
        "/operator.data",
        "labeller",
        "collected_by",
        "first_name",
    ],
)
def test_a_person_is_known_by_the_usual_keys(key):
    assert REDACTOR.document({"more": [{key: "ann  LEE"}]}) == {"more": [{key: ANN}]}


@pytest.mark.parametrize(
    "document",
    [
        {"operator": {"name": "Zed Marker", "hand": "left"}},
        {"operators": {"1": "Zed Marker", "left_arm": "Marker Two"}},
        {"reviewers": {"Zed Marker": "pass"}},
        {"config": json.dumps({"supervisor": "Zed Marker"})},
        {"spans": [{"key": "reviewer", "value": "Zed Marker"}]},
        {"operator": "Zed Marker", "note": "Marker dropped it", "recording": "zed_marker_03.hdf5"},
        {"note": "Operator: Zed Marker, second shift"},
        {"operator_left": "Zed Marker", "reviewer_a": "Marker A", "operator_on_duty": "Marker B", "qa_by": "Marker C"},
        {"output": "/bigdisk/marker/run1", "raw": "/ssd1/marker/raw/ep0.zarr", "command": "record --user marker"},
        {"note": "ask zed.marker@example.org"},
        {"note": "copied from /home/marker/day 1/raw.bag by marker."},
        {"note": r"see C:\Users\Zed Marker\raw and \\marker\share\raw"},
        {"note": "rtsp://cam:marker@10.0.0.2/live, ~/marker/x, ../../home/marker, s3://marker/day1"},
        {"note": "failed to open /bigdisk/marker/raw.mcap"},
        {"raw_path": "/bigdisk/Zed Marker", "/mnt/marker/raw": 1},
        {"hostname": "marker-pc", "note": "marker-pc froze, and so did marker2.lab.local"},
    ],
)
def test_a_name_is_found_wherever_it_is_written(document):
    public = REDACTOR.document(document)

    assert "marker" not in json.dumps(public).lower()
    assert REDACTOR.document(public) == public


def test_what_gives_the_data_its_meaning_is_left_as_it_is():
    document = {
        "task": "Hand the cup to Ann Lee",
        "attribution": "Ann Lee, Example Lab",
        "outcome": "success",
        "ended_by": "timeout",
        "operator_notes": "slipped at 3/4 of the way and/or later",
        "contact_left": "table",
        "operator_intervened": True,
        "collector_policy_id": "act-2",
        "teleoperator": {"type": "so101_leader", "port": "/dev/ttyACM0"},
        "reviewer": "human",
        "pilot": {"handedness": "both", "experience": "novice"},
        "operators": 3,
        "firmware": "10.1.2.3",
        "unread": ["/camera/color/image_raw cannot be decoded", "/joint_states"],
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "location": "hf://datasets/lab/cups@main",
        "homepage": "https://example.org/data/cups/index.json",
    }

    assert REDACTOR.document({**document, "operator": "Ann Lee"}) == {**document, "operator": ANN}


def test_a_pseudonym_cannot_be_made_without_the_key():
    assert Pseudonyms("another key").of("Ann Lee") != ANN
    assert ANN.removeprefix("op-") not in hashlib.sha256(b"ann lee").hexdigest()


def test_a_column_keeps_its_type_and_its_gaps():
    values = pa.array([{"reviewer": "Ann Lee", "score": 1.5}, None, {"reviewer": None, "score": 2.0}])

    public = REDACTOR.column("review", values)

    assert public.type == values.type
    assert public.to_pylist() == [{"reviewer": ANN, "score": 1.5}, None, {"reviewer": None, "score": 2.0}]


def test_a_card_keeps_its_credit_but_not_its_crew():
    card = 'Credit: Ann Lee\nOperator: Ann Lee\n{"supervisor": "Ann Lee"}\n'

    assert REDACTOR.prose(card) == f'Credit: Ann Lee\nOperator: {ANN}\n{{"supervisor": "{ANN}"}}\n'


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_picture_loses_its_tags_and_keeps_its_pixels(kind):
    picture, exif = Image.radial_gradient("L").convert("RGB"), Image.Exif()
    exif[Base.Artist] = "Ann Lee"
    plain, tagged = io.BytesIO(), io.BytesIO()
    picture.save(plain, kind)
    picture.save(tagged, kind, exif=exif, comment="Ann Lee")
    spec = StreamSpec("front", Role.CAMERA, "image", (256, 256, 3))
    camera = Camera(spec, np.arange(2), Clock.HOST, [tagged.getvalue()] * 2)

    public, changed = REDACTOR.episode(Episode(Manifest("", 30), {"front": camera}))

    assert b"Ann Lee" in tagged.getvalue()
    assert (list(public.streams["front"].frames), changed) == ([plain.getvalue()] * 2, ("front",))
