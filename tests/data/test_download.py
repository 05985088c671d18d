"""Downloads, from an HTTP server on the loopback interface."""

import hashlib
import io
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from torch_geometric.datasets import Planetoid

from semigcn.data import load_planetoid, planetoid, planetoid_files
from semigcn.data.download import download_files
from semigcn.errors import InputError

from planetoid_samples import LABELS, make_planetoid_files

FILES = make_planetoid_files()
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


def make_archive():
    """Return a ``.tar.gz`` of ``FILES``, and of one other member outside their directory."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in {**FILES, "../outside": b"x"}.items():
            member = tarfile.TarInfo(f"data/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Serves ``FILES`` and their archive. Each request consumes one entry of the server's ``faults``."""

    def do_GET(self):
        self.server.num_requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = make_archive() if self.path.endswith(".tar.gz") else FILES[self.path[1:]]
        if fault in ("html", "503"):
            body = b"<html>Try again later</html>"
        self.send_response(503 if fault == "503" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "truncated" else body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.faults = []
        server.num_requests = 0
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(planetoid, "PUBLISHED_CHECKSUMS", CHECKSUMS)
        monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def test_downloads_are_retried_and_cached(server):
    server.faults = ["truncated", "html", None, "503"]
    num_retries = 3
    for _ in range(2):
        dataset = load_planetoid("cora")
        assert np.array_equal(dataset.data.y, LABELS)
        assert dataset.unpublished == ()
        assert server.num_requests == len(FILES) + num_retries


@pytest.mark.parametrize(
    ("fault", "expected_cause"),
    [("truncated", "was interrupted"), ("html", "not the published file"), ("503", "returned HTTP 503")],
)
def test_failed_download_is_neither_stored_nor_parsed(server, tmp_path, monkeypatch, fault, expected_cause):
    server.faults = [fault] * 3
    monkeypatch.setattr(
        planetoid_files, "parse_planetoid_files", lambda *_: pytest.fail("a failed download was parsed")
    )
    with pytest.raises(InputError, match=rf"cannot download ind\.cora\.x from .*{expected_cause}"):
        load_planetoid("cora")
    assert not list((tmp_path / "cache" / "raw").iterdir())


def test_corrupt_cached_file_is_downloaded_again(tmp_path):
    load_planetoid("cora")
    (tmp_path / "cache" / "raw" / "ind.cora.y").write_bytes(b"corrupt")
    assert load_planetoid("cora").unpublished == ()


def test_only_requested_files_are_extracted_from_an_archive(server, tmp_path):
    server.faults = ["truncated", "html"]
    download_files(f"{Planetoid.url}/all.tar.gz", CHECKSUMS, tmp_path / "raw")
    actual = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert actual == FILES
    assert server.num_requests == 3


def test_connection_error_lists_the_files_and_the_argument_to_pass(monkeypatch):
    expected_message = r"the connection failed\. Put ind\.cora\.x, .*index in a directory.*`folder`"
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{port}")
        with pytest.raises(InputError, match=expected_message):
            load_planetoid("cora")
