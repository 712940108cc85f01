"""S3 keys that are no paths."""

from datetime import UTC, datetime

import httpx
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from store.servers import BUCKET

from regrasp.files.locations import open_destination, open_folder
from regrasp.files.s3 import S3Error
from regrasp.files.s3_listing import signed_headers


def test_a_key_that_is_no_path_is_named_and_the_others_are_read(moto, prefix, caplog, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for name in ("a b+c.txt", "logs//run.txt", "logs/z.txt", "z.txt"):
        moto.client().put_object(Bucket=BUCKET, Key=f"{prefix.rpartition('/')[2]}/{name}", Body=name.encode())

    files = open_folder(prefix).files()

    assert list(files) == ["a b+c.txt", "logs/z.txt", "z.txt"] and "logs//run.txt" in caplog.text
    assert all(file.open().read() == name.encode() for name, file in files.items())
    with pytest.raises(S3Error, match=r"logs//run\.txt.*Rename"):
        open_destination(prefix).refuse_if_unsafe(())


def test_the_listing_is_signed_as_botocore_signs_it():
    url = "http://127.0.0.1:9000/bucket?list-type=2&prefix=a%20b%2F"
    request = AWSRequest("GET", url)
    S3SigV4Auth(Credentials("key", "secret", "session"), "s3", "eu-west-1").add_auth(request)
    now = datetime.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    settings = {"access_key_id": "key", "secret_access_key": "secret", "token": "session"}

    headers = signed_headers(httpx.URL(url), "eu-west-1", settings, now)

    assert headers["authorization"] == request.headers["Authorization"]
