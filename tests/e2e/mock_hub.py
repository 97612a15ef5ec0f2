"""A small Hugging Face hub on loopback, with faults to order, and a second host for its large files."""

import hashlib
import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote

Answer = tuple[int, dict[str, str], bytes]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        hub: MockHub = self.server.hub  # type: ignore[attr-defined]
        is_storage = self.server is hub.storage
        hub.requests.append({"path": self.path, "is_storage": is_storage, **self.headers})
        status, headers, body = hub.answer(unquote(self.path), is_storage, self.headers.get("Authorization"))
        wanted = self.headers.get("Range")
        if status == 200 and wanted and not hub.ignores_range:
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            status, body = 206, body[start:]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        fault = hub.faults.pop(0) if is_storage and hub.faults else None
        self.wfile.write(body[: len(body) * 6 // 10] if fault else body)
        if fault == "stall":
            hub.released.wait()

    def log_message(self, *_: Any) -> None:
        pass


class MockHub:
    """Serves `files` as the model org/model, as a context manager."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.requests: list[dict[str, Any]] = []
        self.faults: list[str] = []  # "cut" or "stall", at 60% of the next large downloads
        self.released = threading.Event()
        self.ignores_range = False
        self.listed_as: str | None = None  # in place of the commit
        self.token: str | None = None  # makes the model gated
        self.edit_entry: Callable[[dict[str, Any]], object] = lambda _: None
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        self.url = f"http://127.0.0.1:{self.front.server_port}"
        for server in (self.front, self.storage):
            server.hub = self  # type: ignore[attr-defined]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.released.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    @property
    def commit(self) -> str:
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()

    def entry(self, name: str) -> dict[str, Any]:
        data = self.files[name]
        entry: dict[str, Any] = {"type": "file", "path": name, "size": len(data)}
        entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        if name.endswith((".safetensors", ".bin")):
            entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
        self.edit_entry(entry)
        return entry

    def list_folder(self, prefix: str) -> list[dict[str, Any]]:
        inside = [name.removeprefix(prefix) for name in self.files if name.startswith(prefix)]
        folders = sorted({name.partition("/")[0] for name in inside if "/" in name})
        files = [self.entry(prefix + name) for name in inside if "/" not in name]
        return files + [{"type": "directory", "path": prefix + name, "size": 0} for name in folders]

    def answer(self, path: str, is_storage: bool, authorization: str | None) -> Answer:
        name = path.rpartition("/")[2]
        tree = f"/api/models/org/model/tree/{self.listed_as or self.commit}"
        entries = self.list_folder("") if path.startswith(tree) else []
        if is_storage:
            return 200, {}, self.files[path[1:]]
        if path.startswith(f"{tree}/"):
            return 200, {}, json.dumps(self.list_folder(f"{name}/")).encode()
        if path.startswith("/api/models/org/model/revision/"):
            if name not in ("main", "v1", self.commit):
                return 404, {"X-Error-Code": "RevisionNotFound"}, b""
            return 200, {}, json.dumps({"sha": self.commit}).encode()
        if path == tree:
            return 200, {"Link": f'<{self.url}{tree}?cursor=2>; rel="next"'}, json.dumps(entries[:2]).encode()
        if path == f"{tree}?cursor=2":
            return 200, {}, json.dumps(entries[2:]).encode()
        if path.startswith("/api/models/org/model/tree/"):
            return 404, {}, b""
        if not path.startswith(f"/org/model/resolve/{self.commit}/"):
            return 401, {}, b"Invalid username or password."
        if self.token and authorization != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        name = path.partition(f"{self.commit}/")[2]
        if "lfs" in self.entry(name):
            return 302, {"Location": f"http://localhost:{self.storage.server_port}/{name}"}, b""
        return 200, {}, self.files[name]

    def large_requests(self) -> list[dict[str, Any]]:
        return [request for request in self.requests if request["is_storage"]]
