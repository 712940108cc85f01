"""The few routes of the Hugging Face Hub that downloads and uploads use, on loopback."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})
    refs: dict = field(default_factory=lambda: {"main": "0" * 40})
    last_title: str = "Upload files"

    def commit(self, files):
        sha = hashlib.sha1(f"{len(self.commits)}{sorted(files)}".encode()).hexdigest()
        self.commits[sha], self.refs["main"] = files, sha
        return sha

    def files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos = {}
        self.refuses_commits = self.refuses_tags = False
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body=None, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def route(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_user = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self.answer({})
        if not is_user and (self.command in ("POST", "DELETE") or path == "/api/whoami-v2"):
            return self.answer({"error": "Invalid credentials in Authorization header"}, 401)
        if path == "/api/whoami-v2":
            return self.answer({"name": "me"})
        if path.startswith("/api/repos/"):
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            if path.endswith("delete"):
                del self.server.repos[name]
            else:
                self.server.repos[name] = Repo(request.get("private", request.get("visibility") == "private"))
            return self.answer({"url": f"{self.server.url}/datasets/{name}"})
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)(?:/([^/]+)(?:/(.*))?)?)?", path)
        repo = match and self.server.repos.get(match[1])
        if not repo or (repo.private and not is_user):
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        sha = repo.refs.get(match[3] or "main", match[3])
        if sha not in repo.commits:
            return self.answer({}, 404, X_Error_Code="RevisionNotFound")
        return self.in_repo(match[1], repo, match[2], match[3], sha, match[4], body)

    def in_repo(self, name, repo, verb, revision, sha, path, body):
        files = repo.files(sha)
        if verb in (None, "revision"):
            siblings = [{"rfilename": file} for file in files]
            return self.answer({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})
        if verb == "refs":
            refs = [{"name": ref, "ref": ref, "targetCommit": commit} for ref, commit in repo.refs.items()]
            return self.answer({"branches": refs[:1], "tags": refs[1:], "converts": []})
        if verb == "tree":
            oids = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
            return self.answer([{"type": "file", "path": f, "size": len(files[f]), "oid": oids[f]} for f in files])
        if verb == "commits":
            date = "2026-01-01T00:00:00.000Z"
            return self.answer([{"id": sha, "authors": [], "date": date, "title": repo.last_title, "message": ""}])
        if verb == "resolve":
            return self.answer(files[path], X_Repo_Commit=sha, ETag=f'"{hashlib.sha1(files[path]).hexdigest()}"')
        if verb == "preupload":
            asked = json.loads(body)["files"]
            return self.answer(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in asked]}
            )
        if verb == "tag":
            if self.server.refuses_tags:
                return self.answer({"error": "quota"}, 403)
            if self.command == "DELETE":
                del repo.refs[revision]
            elif repo.refs.setdefault(json.loads(body)["tag"], sha) != sha:
                return self.answer({"error": "tag exists"}, 409)
            return self.answer({})
        if self.server.refuses_commits:
            return self.answer({"error": "quota"}, 403)
        files = dict(files)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "header":
                repo.last_title = line["value"]["summary"]
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        sha = repo.commit(files)
        return self.answer({"commitOid": sha, "commitUrl": f"{self.server.url}/datasets/{name}/commit/{sha}"})

    do_GET = do_HEAD = do_POST = do_DELETE = route
