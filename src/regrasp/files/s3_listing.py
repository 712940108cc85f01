"""Listing a prefix that obstore cannot: it fails a whole page for one key that is no path, such as `a//b`."""

import hashlib
import hmac
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

import httpx

_TIMEOUT_S = 60


def list_keys(bucket: str, prefix: str, settings: Mapping[str, str]) -> Iterator[tuple[str, int, str | None]]:
    """Each key with its size and tag. Raises `httpx.HTTPError` and `ElementTree.ParseError`."""
    region = settings.get("region", "us-east-1")
    endpoint = settings.get("endpoint", f"https://s3.{region}.amazonaws.com").rstrip("/")
    query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
    with httpx.Client(timeout=_TIMEOUT_S) as client:
        while True:
            url = httpx.URL(f"{endpoint}/{bucket}?{urlencode(sorted(query.items()), quote_via=quote)}")
            headers = {} if "skip_signature" in settings else signed_headers(url, region, settings, datetime.now(UTC))
            page = ElementTree.fromstring(client.get(url, headers=headers).raise_for_status().content)
            decode = unquote_plus if page.findtext("{*}EncodingType") else str
            for entry in page.iterfind("{*}Contents"):
                key, size = entry.findtext("{*}Key", ""), entry.findtext("{*}Size", "0")
                yield decode(key), int(size), entry.findtext("{*}ETag")
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token


def signed_headers(url: httpx.URL, region: str, settings: Mapping[str, str], now: datetime) -> dict[str, str]:
    """AWS Signature Version 4, for a GET whose query is sorted."""
    stamp, no_body = f"{now:%Y%m%dT%H%M%SZ}", hashlib.sha256().hexdigest()
    headers = {"host": url.netloc.decode(), "x-amz-content-sha256": no_body, "x-amz-date": stamp}
    headers |= {"x-amz-security-token": settings["token"]} if "token" in settings else {}
    names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join(["GET", quote(url.path), url.query.decode(), lines, names, no_body])
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{settings['secret_access_key']}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    credential = f"Credential={settings['access_key_id']}/{scope}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {credential}, SignedHeaders={names}, Signature={key.hex()}"}
