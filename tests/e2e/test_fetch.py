"""`longhaul fetch` against mock hubs on loopback."""

import hashlib
import json
import os
import pty
import random
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download

TEMPLATES = "additional_chat_templates"
MODEL, COMMIT = "acme/tiny", "c0ffee" + "0" * 34
WEIGHTS = random.Random(0).randbytes(300_000)
DIGEST = hashlib.sha256(WEIGHTS).hexdigest()
CONFIG = b"""{"model_type": "llama", "vocab_size": 8, "hidden_size": 4, "intermediate_size": 4,
    "num_hidden_layers": 1, "num_attention_heads": 2}"""
NEEDED = {"config.json": CONFIG, "tokenizer.json": b"{ }", "chat_template.jinja": b"", "model.safetensors": WEIGHTS}
UNNEEDED = {"README.md": b"hello", "pytorch_model.bin": b"pickle", "consolidated.safetensors": b"twin"}


def entry(name, content):
    git_id = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    listed = {"type": "file", "path": name, "oid": git_id, "size": len(content)}
    if name.endswith(".safetensors"):
        listed["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return listed


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def serve(self, content, cut=None):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.reply(206 if start else 200, content[start:], cut=cut)

    def do_GET(self):
        hub = self.server
        path, _, query = self.path.partition("?")
        name = path.rsplit("/", 1)[1]
        hub.requests.append((name, self.headers))
        if hub.faults.get(name):
            hub.faults[name].pop(0)(self)
        elif path == f"/api/models/{MODEL}/revision/main":
            self.reply(200, json.dumps({"sha": COMMIT}).encode())
        elif path == f"/api/models/{MODEL}/tree/{COMMIT}":
            folders = [{"type": "directory", "path": name} for name in ["onnx", *[TEMPLATES] * bool(hub.templates)]]
            entries = [*folders, *(entry(*file) for file in hub.files.items())]
            link = {} if query else {"Link": f'<{hub.url}{path}?cursor=3>; rel="next"'}
            self.reply(200, json.dumps(entries[3:] if query else entries[:3]).encode(), link)
        elif path == f"/api/models/{MODEL}/tree/{COMMIT}/{TEMPLATES}":
            entries = [entry(f"{TEMPLATES}/{name}", content) for name, content in hub.templates.items()]
            self.reply(200, json.dumps(entries).encode())
        elif path == f"/{MODEL}/resolve/{COMMIT}/{TEMPLATES}/{name}":
            self.serve(hub.templates[name])
        elif path == f"/{MODEL}/resolve/{COMMIT}/{name}":
            self.serve(hub.files[name])
        else:
            self.reply(401, headers={"X-Error-Code": "RepoNotFound"})


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.templates, self.requests = NEEDED | UNNEEDED, {}, []
        self.faults = {}  # by the last part of the path: what answers the next requests
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sent(self, header, name="model.safetensors"):
        return [headers[header] for asked, headers in self.requests if asked == name]


def answer(status, body=b"", **headers):
    return lambda request: request.reply(status, body, {key.replace("_", "-"): text for key, text in headers.items()})


def cut_after(size):
    return lambda request: request.serve(WEIGHTS, size)


@pytest.fixture
def hub():
    with Hub() as server:
        yield server


@pytest.fixture(autouse=True)
def repository(tmp_path, hub, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("MODELSCOPE_CACHE", str(tmp_path / "modelscope"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
    return tmp_path / "hub/models--acme--tiny"


def fetch(*flags, model=MODEL, code=0, **variables):
    command = ["longhaul", "fetch", model, *flags]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == code, done.stderr
    return done


def fetched(done):
    return {file.name: file.read_bytes() for file in Path(done.stdout.strip()).iterdir()}


def test_fills_the_cache_as_huggingface_hub_does(repository):
    done = fetch()
    assert fetched(done) == NEEDED
    assert "\x1b" not in done.stderr
    assert done.stdout == snapshot_download(MODEL, cache_dir=repository.parent, local_files_only=True) + "\n"
    assert (repository / "snapshots" / COMMIT / "model.safetensors").readlink() == Path("../../blobs", DIGEST)
    scan = scan_cache_dir(repository.parent)
    assert ([repo.repo_id for repo in scan.repos], scan.warnings) == ([MODEL], [])


def test_a_whole_model_costs_no_request(hub, repository):
    first = fetch()
    hub.requests.clear()
    assert (
        fetch().stdout == fetch(HF_HUB_OFFLINE="1").stdout == fetch(model=first.stdout.strip()).stdout == first.stdout
    )
    assert not hub.requests

    (repository / "snapshots" / COMMIT / "tokenizer.json").resolve().unlink()
    assert fetched(fetch()) == NEEDED
    assert not hub.sent("Host")


def test_a_cache_filled_by_transformers_serves_offline(repository):
    fetch()
    (repository / ".no_exist" / COMMIT / "chat_template.json").unlink()
    assert fetched(fetch(HF_HUB_OFFLINE="1")) == NEEDED


def test_takes_the_further_templates(hub):
    hub.templates = {"tool_use.jinja": b"{{ tools }}", "notes.md": b"unneeded"}
    folder = Path(fetch().stdout.strip(), TEMPLATES)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"tool_use.jinja": b"{{ tools }}"}


def test_weights_can_wait(hub):
    assert "model.safetensors" not in fetched(fetch("--weights", "false"))
    assert not hub.sent("Host")
    assert fetched(fetch()) == NEEDED


def shard(hub, names):
    del hub.files["model.safetensors"]
    index = json.dumps({"weight_map": {f"tensor{number}": name for number, name in enumerate(names)}}).encode()
    hub.files |= {"model.safetensors.index.json": index} | {name: name.encode() for name in names}


def test_takes_the_shards_that_the_index_names(hub):
    shard(hub, ["a.safetensors", "b.safetensors", "a.safetensors"])
    assert fetched(fetch()) == {name: content for name, content in hub.files.items() if name not in UNNEEDED}


def test_names_from_the_server_stay_inside_the_cache(hub, tmp_path):
    hub.faults["main"] = [answer(200, json.dumps({"sha": "../../../outside"}).encode())]
    assert "commit" in fetch(code=1).stderr
    listing = [entry("config.json", b"{}") | {"oid": "../../../outside"}, entry("model.safetensors", WEIGHTS)]
    hub.faults[COMMIT] = [answer(200, json.dumps(listing).encode())]
    assert "digest" in fetch(code=1).stderr
    shard(hub, ["../../../../outside.safetensors"])
    assert "not a path inside it" in fetch(code=1).stderr
    del hub.files["../../../../outside.safetensors"]
    assert "not a plain file name" in fetch(code=2).stderr
    assert not list(tmp_path.rglob("outside*"))


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, tmp_path, from_file):
    (tmp_path / "token").write_text("from-file\n")
    with Hub() as storage:
        path = f"/{MODEL}/resolve/{COMMIT}/model.safetensors"
        hub.faults["model.safetensors"] = [
            answer(307, Location=path),
            answer(302, b"moved", Location=storage.url + path),
        ]
        assert fetched(fetch(HF_TOKEN="" if from_file else "from-variable")) == NEEDED
    assert hub.sent("Authorization") == ["Bearer from-file" if from_file else "Bearer from-variable"] * 2
    assert storage.sent("Authorization") == [None]


def test_an_implicit_token_can_be_withheld(hub, tmp_path):
    (tmp_path / "token").write_text("from-file\n")
    variables = dict(HF_HUB_DISABLE_IMPLICIT_TOKEN="1", HF_TOKEN="from-variable")
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in fetch(model="acme/private", code=2, **variables).stderr
    assert fetched(fetch(**variables)) == NEEDED
    assert {headers["Authorization"] for _, headers in hub.requests} == {None}


def test_a_rate_limit_is_waited_out(hub):
    asked_at = []

    def limit(request):
        asked_at.append(time.monotonic())
        answer(429, RateLimit='"api";r=40;t=3000, "resolvers"; r=0; t=1')(request)

    def serve(request):
        asked_at.append(time.monotonic())
        request.serve(WEIGHTS)

    hub.faults["model.safetensors"] = [limit, serve]
    assert fetched(fetch()) == NEEDED
    assert asked_at[1] - asked_at[0] >= 1


@pytest.mark.parametrize("headers", [dict(RateLimit='"api";r=0;t=7200'), dict(Retry_After="1e999")])
def test_a_wait_of_hours_is_left_to_the_user(hub, headers):
    hub.faults["main"] = [answer(429, **headers)]
    assert "asks for a wait of" in fetch(code=1).stderr
    assert len(hub.requests) == 1


def test_a_403_is_final_and_names_who_gave_it(hub):
    with Hub() as storage:
        hub.faults["model.safetensors"] = [answer(302, Location=f"{storage.url}/blob?signature=secret")]
        storage.faults["blob"] = [answer(403)]
        said = fetch(code=1).stderr
    assert f"ask for access to {storage.url}," in said
    assert not any(word in said for word in ("again", "resumes", "secret"))
    assert len(storage.requests) == 1


def test_a_redirect_off_the_web_is_not_followed(hub, tmp_path):
    (tmp_path / "local").write_bytes(WEIGHTS)
    hub.faults["model.safetensors"] = [answer(302, Location=(tmp_path / "local").as_uri())]
    assert "not a secure web address" in fetch(code=1).stderr


def test_retries_and_resumes(hub):
    hub.faults["main"] = [answer(429, Retry_After="0")]
    hub.faults["model.safetensors"] = [answer(503, b"busy"), *[cut_after(1000)] * 6]
    assert fetched(fetch()) == NEEDED
    assert hub.sent("Range") == [None, None, *(f"bytes={count}000-" for count in range(1, 7))]


def test_starts_again_when_the_server_cannot_resume(hub):
    hub.faults["model.safetensors"] = [cut_after(1000), answer(200, WEIGHTS)]
    assert fetched(fetch()) == NEEDED
    assert len(hub.sent("Host")) == 2


def test_a_stalled_download_is_taken_up_again(hub):
    hub.faults["model.safetensors"] = [lambda request: request.rfile.read(1)]  # returns when the client hangs up
    assert fetched(fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")) == NEEDED


def test_a_later_fetch_resumes_and_until_then_the_model_is_not_there(hub, repository):
    hub.faults["model.safetensors"] = [cut_after(1000), *[answer(500)] * 4]
    assert "HTTP status 500" in fetch(code=1).stderr
    assert not (repository / "refs/main").exists()
    assert fetched(fetch()) == NEEDED
    assert hub.sent("Range")[-1] == "bytes=1000-"


@pytest.mark.parametrize("leftover", [b"damaged", WEIGHTS, WEIGHTS + b"more"], ids=["damaged", "whole", "too long"])
def test_a_leftover_is_checked(hub, repository, leftover):
    (repository / "blobs").mkdir(parents=True)
    (repository / "blobs" / f"{DIGEST}.incomplete").write_bytes(leftover)
    assert fetched(fetch()) == NEEDED
    assert bool(hub.sent("Host")) == (leftover != WEIGHTS)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("model.safetensors", WEIGHTS[::-1]),
        ("model.safetensors", WEIGHTS[:9]),
        ("config.json", b"[]"),
        ("config.json", b"{} "),
    ],
    ids=["altered", "short", "altered small file", "long"],
)
def test_wrong_content_never_enters_the_cache(hub, repository, name, body):
    hub.faults[name] = [answer(200, body)] * 2
    assert name in fetch(code=1).stderr.splitlines()[-1]
    assert not (repository / "snapshots" / COMMIT / name).exists()
    hub.faults.clear()
    assert fetched(fetch()) == NEEDED


def test_two_fetches_at_once_download_each_file_once(hub):
    started, release = threading.Event(), threading.Event()

    def hold(request):
        started.set()
        release.wait(60)
        request.serve(WEIGHTS)

    def start():
        return subprocess.Popen(["longhaul", "fetch", MODEL], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    hub.faults["model.safetensors"] = [hold]
    first = start()
    assert started.wait(60)
    second = start()
    assert "waiting" in second.stderr.readline()
    release.set()
    assert first.communicate(timeout=60)[0] == second.communicate(timeout=60)[0]
    assert (first.returncode, second.returncode, len(hub.sent("Host"))) == (0, 0, 1)
    assert fetched(fetch()) == NEEDED


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    subprocess.run(["longhaul", "fetch", MODEL], stdout=subprocess.DEVNULL, stderr=terminal, timeout=60, check=True)
    assert b"[" + b"#" * 24 + b"] 100%" in os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)


def test_models_that_cannot_be_had_are_bad_input(hub):
    assert "check the spelling" in fetch(model="acme/unknown", code=2).stderr
    assert "not a model id" in fetch(model="a/b/c", code=2).stderr
    assert "unknown key revision" in fetch("--revision", "v2", code=2).stderr
    hub.faults["config.json"] = [answer(401, X_Error_Code="GatedRepo")]
    assert "accept its terms" in fetch(code=2).stderr
    del hub.files["model.safetensors"]
    assert "pickled" in fetch(code=2).stderr
    del hub.files["config.json"]
    assert "no config.json" in fetch(code=2).stderr


def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub):
    hub.files |= {"config.json": CONFIG.replace(b"llama", b"mamba"), "preprocessor_config.json": b"{}"}
    assert 'model_type is "mamba"' in fetch(code=2).stderr
    assert not hub.sent("Host")
    assert (Path(fetch("--weights", "false").stdout.strip()) / "preprocessor_config.json").exists()


def test_a_hub_out_of_reach_is_a_failure(hub):
    assert "HF_HUB_OFFLINE" in fetch(code=1, HF_HUB_OFFLINE="true").stderr
    assert not hub.requests
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = fetch(code=1, HF_ENDPOINT=f"http://127.0.0.1:{closed.getsockname()[1]}").stderr
    assert "cannot reach" in message
    assert "trying again" not in message
    hub.faults["main"] = [answer(403, b"blocked"), answer(200, b"<html>log in</html>")]
    assert "403" in fetch(code=1).stderr
    assert "login page" in fetch(code=1).stderr
