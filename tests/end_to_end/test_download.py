"""The demo's download, against a local server."""

import http.server
import os
import subprocess
import threading

import pytest
from harness import ROOT


@pytest.fixture
def hub(tmp_path):
    """Serves `hub.files`, honouring ranges, and notes each request's name and start."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rsplit("/", 1)[1]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.requests.append((name, start))
            if name not in server.files:
                return self.send_error(404)
            body = server.files[name]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(body) - start)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.end_headers()
            self.wfile.write(body[start:])

    def fetch():
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "XDG_CACHE_HOME": tmp_path}
        script = ROOT / "tools" / "fetch-smollm2"
        return subprocess.run([script], env={**os.environ, **env}, capture_output=True, text=True)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.fetch = {}, [], fetch
        server.folder = tmp_path / "tandem" / "SmolLM2-135M-Instruct"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("files", "cause"), [({}, "404"), ({"config.json": b"{}"}, "checksum")])
def test_a_failed_download_leaves_no_model_file(hub, files, cause):
    hub.files = files
    done = hub.fetch()
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert not (hub.folder / "config.json").exists()


@pytest.mark.slow
def test_a_download_resumes_and_is_not_repeated(hub, smollm):
    hub.files = {path.name: path.read_bytes() for path in smollm.iterdir()}
    hub.folder.mkdir(parents=True)
    (hub.folder / "tokenizer.json.part").write_bytes(hub.files["tokenizer.json"][:1000])
    assert hub.fetch().stdout == hub.fetch().stdout == f"{hub.folder}\n"
    assert {path.name: path.read_bytes() for path in hub.folder.iterdir()} == hub.files
    assert len(hub.requests) == len(hub.files)
    assert ("tokenizer.json", 1000) in hub.requests
