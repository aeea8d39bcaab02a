"""The round trip through the real huggingface_hub client, against a stand-in Hub on loopback."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest


class Hub(BaseHTTPRequestHandler):
    def reply(self, body, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path.endswith("/create"):
            request = json.loads(body)
            hub.created.append(request)
            return self.reply({"url": f"{hub.url}/me/{request['name']}"})
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if self.path.endswith("/validate-yaml") and b"no-such-licence" in body:
            return self.reply({"errors": [{"message": "unknown licence"}]}, 400)
        if "/commit/" not in self.path:
            return self.reply({})
        if "/broken/" in self.path:
            return self.reply({"error": "no space"}, 403)
        items = [item["value"] for item in map(json.loads, body.splitlines()) if item["key"] == "file"]
        sha = hashlib.sha1(body).hexdigest()
        hub.commits[sha] = {item["path"]: base64.b64decode(item["content"]) for item in items}
        self.reply({"commitOid": sha, "commitUrl": f"{hub.url}/me/model/commit/{sha}"})

    def do_GET(self):
        path, commits = unquote(self.path.split("?")[0]), self.server.commits
        if not commits:
            return self.reply({}, 404)
        sha = next((sha for sha in commits if sha in path), list(commits)[-1])
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in commits[sha].items()}
        if found := re.search(r"/resolve/\w+/(.*)", path):
            return self.reply(commits[sha][found[1]], ETag=f'"{tags[found[1]]}"', X_Repo_Commit=sha)
        if "/tree/" in path:
            return self.reply([{"type": "file", "path": n, "size": len(commits[sha][n]), "oid": tags[n]} for n in tags])
        self.reply({"id": "me/model", "sha": sha, "siblings": [{"rfilename": name} for name in tags]})

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.created, server.commits = f"http://127.0.0.1:{server.server_port}", [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def python(code, hub, folder, **variables):
    """In a process of its own, since the client reads its settings on import."""
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "cache"), "HF_TOKEN": "test", "HF_HUB_DISABLE_XET": "1"}
    settings["HF_HUB_ETAG_TIMEOUT"] = "60"  # An inherited one of years overflows httpx2's wait for a connection.
    environment = {**os.environ, **settings, "NO_PROXY": "127.0.0.1", **variables}
    command = [sys.executable, "-c", f"from eda_diffusers import EDARestorationPipeline as Pipeline\n{code}"]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


ROUND_TRIP = """
import torch
mri = Pipeline.from_pretrained("mri-bias")
mri.push_to_hub("me/model")
from huggingface_hub import model_info
first = model_info("me/model").sha
Pipeline.from_pretrained("ct-metal").push_to_hub("model", private=False)
import os
os.mkdir("me")
assert Pipeline.from_pretrained("me/model").task.modality == "CT"
earlier = Pipeline.from_pretrained("me/model", revision=first)
torch.testing.assert_close(earlier.unet.state_dict(), mri.unet.state_dict())
"""


def test_push_then_load_by_id_by_revision_and_offline(hub, tmp_path):
    result = python(ROUND_TRIP, hub, tmp_path)
    assert result.returncode == 0, result.stderr
    assert [request.get("private") or request.get("visibility") == "private" for request in hub.created] == [
        True,
        False,
    ]
    for files in hub.commits.values():
        assert 'from_pretrained("me/model")' in files["README.md"].decode()
        assert all(name.endswith((".json", ".safetensors", ".md")) for name in files)
        assert not any(b"/pretrained/" in content for content in files.values())
    hub.commits.clear()
    result = python('print(Pipeline.from_pretrained("me/model").task.modality)', hub, tmp_path, HF_HUB_OFFLINE="1")
    assert result.stdout.strip() == "CT", result.stderr


def test_training_uploads_only_the_model_and_survives_a_failed_upload(hub, pairs, tmp_path):
    code = """
from eda_diffusers import train
from eda_diffusers.tasks.general.recipe import RestorationRecipe
for name in ("model", "broken"):
    flags = "--train_data_dir pairs --widths 8 --resolution 32 --max_train_steps 1 --keep last --push_to_hub"
    train(RestorationRecipe, [*flags.split(), "--output_dir", name])
"""
    result = python(code, hub, tmp_path)
    assert result.returncode and "no space" in result.stderr
    [files] = hub.commits.values()
    assert {name.split("/")[0] for name in files} == {"README.md", "model_index.json", "scheduler", "task", "unet"}
    assert all((tmp_path / "broken" / name).exists() for name in files)


def test_the_id_the_login_and_the_licence_are_checked_before_training(hub, tmp_path):
    code = """
import os
from eda_diffusers import train
from eda_diffusers.tasks.general.recipe import RestorationRecipe
for flags in ("--hub_model_id a/b/c", "--license no-such-licence", ""):
    if not flags:
        del os.environ["HF_TOKEN"]
    try:
        train(RestorationRecipe, f"--push_to_hub {flags}".split())
    except ValueError as error:
        print(str(error).splitlines()[0])
"""
    identity, licence, login = python(code, hub, tmp_path).stdout.splitlines()
    assert "a/b/c" in identity and "no-such-licence" in licence and "hf auth login" in login and not hub.created
