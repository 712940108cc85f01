"""The Hub's client is real but for its two calls that list and fetch a bucket's files."""

import pytest
from huggingface_hub import BucketFile, HfApi
from support import snapshot

import regrasp


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    files, fetched = {}, []

    def listed(self, bucket_id, prefix=None, **_):
        assert bucket_id == "lab/robots"
        known = {"type": "file", "xetHash": "0", "mtime": "2026-01-01T00:00:00.000Z"}
        return [BucketFile(path=p, size=len(files[p]), **known) for p in files if p.startswith(prefix or "")]

    def fetch(self, bucket_id, wanted, **_):
        for remote, local in wanted:
            fetched.append(path := getattr(remote, "path", remote))
            (tmp_path / local).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / local).write_bytes(files[path])

    monkeypatch.setattr(HfApi, "list_bucket_tree", listed)
    monkeypatch.setattr(HfApi, "download_bucket_files", fetch)
    monkeypatch.setenv("REGRASP_CACHE", str(tmp_path / "cache"))
    return files, fetched


def ids(source):
    return [episode.id for episode in regrasp.check(source, video=False, workers=1).episodes]


def test_a_folder_of_a_bucket_is_fetched_once_and_follows_its_changes(bucket, apart, shared):
    files, fetched = bucket
    files |= {f"cups/{path.as_posix()}": content for path, content in snapshot(apart).items()}
    files["cups-2/other.bin"] = b"not asked for"

    assert ids("hf://buckets/lab/robots/cups") == ids("hf://buckets/lab/robots/cups/") == ids(apart)
    assert sorted(fetched) == sorted(path for path in files if path.startswith("cups/"))

    files.clear()
    files |= {f"cups/{path.as_posix()}": content for path, content in snapshot(shared).items()}
    assert ids("hf://buckets/lab/robots/cups") == ids(shared)


@pytest.mark.parametrize(
    ("address", "message"),
    [("lab", "OWNER/NAME"), ("lab/robots/../x", "OWNER/NAME"), ("../..", "OWNER/NAME"), ("lab/robots/x", "is empty")],
)
def test_a_wrong_address_is_explained(bucket, address, message):
    with pytest.raises(regrasp.RegraspError, match=message):
        regrasp.check(f"hf://buckets/{address}")
