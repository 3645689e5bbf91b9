"""A Hub of models on loopback. A repo has commits, each of which is a folder."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class ModelHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.commits, self.requests, self.downloads = f"http://127.0.0.1:{self.server_port}", {}, 0, []

    def push(self, repo, folder):
        """Returns the commit, which `main` now is."""
        commit = hashlib.sha1(f"{repo} {len(self.commits)}".encode()).hexdigest()
        self.commits[repo, commit] = self.commits[repo, "main"] = commit, Path(folder)
        return commit

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _version(commit, path):
    return hashlib.sha1(f"{commit} {path.name}".encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status, length, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def do_GET(self):
        self.server.requests += 1
        owner, name, kind, *rest = unquote(urlsplit(self.path).path).removeprefix("/api/models").strip("/").split("/")
        if not (found := self.server.commits.get((f"{owner}/{name}", rest[0]))):
            return self.begin(404, 0, X_Error_Code="RepoNotFound")
        commit, folder = found
        files = sorted(path for path in folder.iterdir() if path.is_file())
        if kind == "resolve":
            return self.file(commit, folder / rest[1])
        tree = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": _version(commit, f)} for f in files]
        info = {"id": f"{owner}/{name}", "sha": commit, "siblings": [{"rfilename": path.name} for path in files]}
        body = json.dumps(tree if kind == "tree" else info).encode()
        self.begin(200, len(body))
        return self.wfile.write(body)

    do_HEAD = do_GET

    def file(self, commit, path):
        if not path.is_file():
            return self.begin(404, 0, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        self.begin(200, path.stat().st_size, ETag=f'"{_version(commit, path)}"', X_Repo_Commit=commit)
        if self.command == "GET":
            self.server.downloads.append(path.name)
            with open(path, "rb") as file:
                shutil.copyfileobj(file, self.wfile)
        return None
