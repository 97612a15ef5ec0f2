"""What an image's URL may name. The web here is a mock on loopback."""

import base64
import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from drivers import DriverError, open_driver

BYTES = bytes(range(256)) * 40 + b"\xfb\xff"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    out = tmp_path_factory.mktemp("sources") / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        with open_driver("prepare_image") as driver:
            patch.undo()

            def run(url, **policy):
                driver(url=url, out=str(out), **policy)
                return out.read_bytes()

            yield run


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        target = unquote(self.path[4:]) if self.path.startswith("/to/") else self.path == "/loop" and "/loop"
        self.send_response(302 if target else 404 if self.path == "/missing" else 200)
        if target:
            self.send_header("Location", target)
        self.end_headers()
        with suppress(OSError):
            while self.path in ("/endless", "/slow"):
                self.wfile.write(BYTES * (100 if self.path == "/endless" else 1))
                time.sleep(0.2 if self.path == "/slow" else 0)
            self.wfile.write(b"moved" if target else BYTES)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.paths = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("length", [0, 1, 2, 3, 3071, 3072, 3073, len(BYTES)])
def test_base64_in_all_its_spellings(read, length):
    data = BYTES[len(BYTES) - length :]
    plain = base64.b64encode(data).decode()
    wrapped = base64.encodebytes(data).decode()
    unpadded = base64.urlsafe_b64encode(data).decode().rstrip("=")
    for text in (plain, wrapped, wrapped.replace("\n", "\r\n"), quote(wrapped, safe=""), unpadded):
        assert read(f"data:image/jpeg;base64,{text}") == data


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("data:image/png,abcd", "must start like"),
        ("data:", "must start like"),
        ("data:;base64,ab*d", "not base64"),
        ("data:;base64,abcde", "not base64"),
        ("data:;base64,ab\0d", "not base64"),
        ("data:;base64,ab==abcd", "after its padding"),
        ("cat.png", "must start with data:"),
        ("", "must start with data:"),
        ("file:///a\0b", "no NUL"),
    ],
)
def test_a_malformed_url_is_refused(read, url, cause):
    with pytest.raises(DriverError, match=cause):
        read(url)


def test_files_are_read_only_under_the_allowed_folder(read, tmp_path):
    allowed = tmp_path / "open"
    for folder in (allowed, tmp_path / "open-not"):
        folder.mkdir()
        (folder / "a cät.png").write_bytes(BYTES)
    (tmp_path / "door").symlink_to(allowed)
    (allowed / "inward").symlink_to("a cät.png")
    (allowed / "outward").symlink_to("../open-not/a cät.png")
    os.mkfifo(allowed / "pipe")
    for url in ((allowed / "a cät.png").as_uri(), f"file://localhost{allowed}/inward"):
        assert read(url, local_path=str(tmp_path / "door")) == BYTES
        with pytest.raises(DriverError, match="not read without --allowed-local-media-path"):
            read(url)
    others = ["outward", "../open-not/a cät.png", "%2e%2e/open-not/a cät.png", "pipe", "", "no", "inward%00x"]
    for name in others:
        with pytest.raises(DriverError, match="not a file under"):
            read(f"file://{allowed}/{name}", local_path=str(allowed))


def test_only_allowed_hosts_are_reached(read, site, tmp_path):
    for policy in ({}, {"domains": "localhost,127.0.0.11,27.0.0.1"}):
        with pytest.raises(DriverError, match="127.0.0.1 is not among --allowed-media-domains"):
            read(f"{site.url}/a", **policy)
    with pytest.raises(DriverError, match="127.0.0.1 is not among"):
        read(f"http://localhost@127.0.0.1:{site.server_port}/a", domains="localhost")
    assert site.paths == []
    elsewhere = f"{site.url}/to/" + quote(f"http://localhost:{site.server_port}/b", safe="")
    with pytest.raises(DriverError, match="localhost is not among"):
        read(elsewhere, domains="127.0.0.1")
    assert "/b" not in site.paths
    assert read(elsewhere, domains="LocalHost, 127.0.0.1") == BYTES
    assert read(f"{site.url}/to/%2Fb", domains="127.0.0.1") == BYTES
    (tmp_path / "a").write_bytes(BYTES)
    with pytest.raises(DriverError, match="not a web address"):
        read(
            f"{site.url}/to/{quote((tmp_path / 'a').as_uri())}", domains="127.0.0.1", local_path=str(tmp_path)
        )


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "answered 404"),
        ("loop", "more than 5 redirects"),
        ("endless", "over the limit"),
        ("slow", "did not arrive in 10 seconds"),
    ],
)
def test_a_fetch_is_bounded(read, site, path, cause):
    with pytest.raises(DriverError, match=cause):
        read(f"{site.url}/{path}", domains="127.0.0.1")
