"""Datasets of a mock hub on loopback, `fetch CONFIG`, and folders as `datasets` saves them."""

import hashlib
import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import peft
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from harness import ROOT, logged, longhaul, save_model
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

TINY = ROOT / "inputs/tiny-model"
FIRST, SECOND = "a" * 40, "b" * 40
CARD = b"""---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/train*
  - split: test
    path: data/test*
- config_name: other
  data_files: "other set/*.jsonl"
---
"""


def records(*numbers):
    return [dict(input_ids=[number, 1, 2]) for number in numbers]


def lines(*numbers):
    return "".join(json.dumps(record) + "\n" for record in records(*numbers)).encode()


CHATS = {
    "README.md": CARD,
    "data/train-00000-of-00002.jsonl": lines(10, 11),
    "data/train-00001-of-00002.jsonl": lines(12),
    "data/test-00000-of-00001.jsonl": lines(20),
    "other set/ü #1?.jsonl": lines(30),
    "build.py": b"unneeded",
}


def listed(name, content):
    entry = dict(type="file", path=name, size=len(content))
    entry["oid"] = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    if name.startswith("data/"):
        entry["lfs"] = dict(oid=hashlib.sha256(content).hexdigest(), size=len(content), pointerSize=130)
    return entry


class Handler(BaseHTTPRequestHandler):
    """Enough of the protocol for huggingface_hub too. A page of a listing has three entries."""

    def log_message(self, *_):
        pass

    def answer(self):
        hub, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query)
        hub.asked.append(path)
        for page, commits in hub.repositories.items():
            api, main = "/api/" + (page if page.startswith("datasets/") else "models/" + page), [*commits][-1]
            if path == f"{api}/revision/main":
                siblings = [dict(rfilename=name) for name in commits[main]]
                return 200, json.dumps(dict(id=page, sha=main, siblings=siblings)).encode(), {}
            for revision, commit in [("main", main), *zip(commits, commits, strict=True)]:
                files, name = commits[commit], path.removeprefix(f"/{page}/resolve/{revision}/")
                if path == f"{api}/tree/{revision}":
                    deep, at = query.get("recursive", [""])[0].lower() == "true", int(query.get("cursor", [0])[0])
                    entries = [listed(*file) for file in files.items() if deep or "/" not in file[0]]
                    link = f'<{hub.url}{url.path}?recursive={deep}&cursor={at + 3}>; rel="next"'
                    return 200, json.dumps(entries[at : at + 3]).encode(), {"Link": link} if entries[at + 3 :] else {}
                if name in files and name not in hub.broken:
                    entry = listed(name, files[name])
                    return 200, files[name], {"X-Repo-Commit": commit, "ETag": entry.get("lfs", entry)["oid"]}
                if name in files:
                    return 400, b"", {}
        return 401, b"", {"X-Error-Code": "RepoNotFound"}

    def do_GET(self):
        status, body, headers = self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.asked, server.broken = f"http://127.0.0.1:{server.server_port}", [], set()
    server.repositories = {"datasets/acme/chats": {FIRST: CHATS}}
    server.others = dict(repo_type="dataset", cache_dir=tmp_path / "hf/hub", endpoint=server.url, token=False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def fetch(*entries, code=0):
    return longhaul("fetch", dict(dataset=list(entries)), code=code)


def numbers(*entries):
    printed = longhaul("encode", dict(model=TINY, dataset=list(entries), dataset_shuffle=False)).stdout
    return [json.loads(line)["input_ids"][0] for line in printed.splitlines()]


def refusal(entry, command="encode", **keys):
    return longhaul(command, dict(model=TINY, dataset=[entry], cache_dir="cache") | keys, code=2).stderr


def test_a_fetched_dataset_is_found_offline_with_its_subsets_and_splits(hub):
    assert "`longhaul fetch --dataset acme/chats@test`" in refusal("acme/chats@test#5")
    snapshot = Path(fetch("acme/chats").stdout.strip())
    assert sorted(file.name[:5] for file in snapshot.rglob("*.*")) == ["READM", "test-", "train", "train"]
    name = "data/test-00000-of-00001.jsonl"
    assert hf_hub_download("acme/chats", name, local_files_only=True, **hub.others) == str(snapshot / name)
    assert scan_cache_dir(hub.others["cache_dir"]).warnings == []
    assert "is not wholly in the Hugging Face cache" in refusal("acme/chats:other")

    # Neither a later fetch nor another program moves it to a newer commit.
    hub.repositories["datasets/acme/chats"][SECOND] = CHATS | {"README.md": b"new", "other set/new.jsonl": lines(31)}
    hf_hub_download("acme/chats", "README.md", **hub.others)
    assert fetch("acme/chats:other#7").stdout == f"{snapshot}\n"
    hub.asked.clear()
    fetch("acme/chats:all")
    entries = ["acme/chats", "hf::acme/chats:default/other", "acme/chats@test", "acme/chats:test#2", "acme/chats#1"]
    assert numbers(*entries) == [10, 11, 12, 10, 11, 12, 30, 20, 20, 20, 10]
    assert "its only split is trained on" in refusal("acme/chats:other", "prepare", val_dataset="acme/chats:other")
    assert not hub.asked

    (snapshot.parents[1] / "refs/main").unlink()
    assert fetch("acme/chats").stdout.strip().endswith(SECOND)


def test_a_part_never_passes_for_the_whole(hub):
    hf_hub_download("acme/chats", "data/train-00000-of-00002.jsonl", **hub.others)
    assert "is not wholly in" in refusal("acme/chats")
    hub.broken = {"data/train-00001-of-00002.jsonl"}
    fetch("acme/chats", code=1)
    assert "is not wholly in" in refusal("acme/chats")


def test_a_cache_that_huggingface_hub_filled_serves(hub):
    snapshot_download("acme/chats", **hub.others)
    hub.asked.clear()
    assert numbers("acme/chats:all") == [10, 11, 12, 30]
    assert not hub.asked


def test_what_cannot_be_had_is_named(hub, tmp_path):
    hub.repositories["datasets/acme/script"] = {FIRST: {"script.py": b"", "data.zip": b""}}
    hub.repositories["datasets/acme/outside"] = {FIRST: {"../../../../outside.json": b"{}"}}
    assert "has no dataset acme/unknown" in fetch("acme/unknown", code=2).stderr
    assert "its subsets are default, other" in fetch("acme/chats:third", code=2).stderr
    assert "If a script or an archive holds its data" in fetch("acme/script", code=2).stderr
    assert "not a path inside it" in fetch("acme/outside", code=1).stderr
    assert "ModelScope" in fetch("ms::acme/chats", code=2).stderr
    hub.asked.clear()
    (tmp_path / "private").mkdir()
    assert fetch("private/mistyped", "secret/plans.jsonl", "corpus/*").stderr.count("is taken for a path") == 3
    assert not hub.asked


def test_fetching_a_config_gets_all_that_the_run_needs(hub, tmp_path):
    save_model(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.name_or_path = "acme/base"
    peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained(
        tmp_path / "adapter", save_embedding_layers=False
    )
    for name, folder in dict(base="base", teacher="base", reference="base", adapter="adapter").items():
        files = {file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()}
        hub.repositories[f"acme/{name}"] = {FIRST: files}
    (tmp_path / "base").rename("gone")
    keys = "adapters: acme/adapter\ndataset: acme/chats:other\nval_dataset: acme/chats\noutput_dir: run\n"
    Path("run.yaml").write_text(keys + "tuner_type: lora\nmax_steps: 1\ncache_dir: cache\ndevice: cpu")

    def fetched(flags=""):
        return [Path(line).parts[-3] for line in longhaul(f"fetch run.yaml {flags}", {}).stdout.splitlines()]

    assert fetched() == ["models--acme--adapter", "models--acme--base", "datasets--acme--chats"]
    assert not any("train-" in path for path in hub.asked)
    assert "models--acme--teacher" in fetched("--rlhf_type gkd --teacher_model acme/teacher")
    assert "models--acme--reference" in fetched("--rlhf_type dpo --ref_model acme/reference")
    hub.asked.clear()
    assert "the split test of default" in longhaul("train run.yaml", {}).stderr
    assert "eval_loss" in logged("run")[-1]
    assert not hub.asked


def arrow_bytes(table, new=pa.ipc.new_stream):
    out = io.BytesIO()
    with new(out, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return out.getvalue()


def save_to_disk(folder, *shards):
    folder.mkdir(parents=True)
    names = [f"data-{at:05}-of-{len(shards):05}.arrow" for at in range(len(shards))]
    for name, shard in zip([*names, "cache-0123.arrow"], [*shards, [99]], strict=True):
        (folder / name).write_bytes(arrow_bytes(pa.Table.from_pylist(records(*shard))))
    (folder / "state.json").write_text(json.dumps(dict(_data_files=[dict(filename=name) for name in names])))
    (folder / "dataset_info.json").write_text("{}")


@pytest.fixture
def saved(tmp_path):
    save_to_disk(tmp_path / "saved/train", [10, 11, 12], [13])
    save_to_disk(tmp_path / "saved/held", [20])
    (tmp_path / "saved/dataset_dict.json").write_text('{"splits": ["train", "held"]}')
    if "built without Arrow" in longhaul("--version", {}).stdout + refusal(
        tmp_path / "saved", cache_dir=tmp_path / "cache", max_length=2, strict=True
    ):
        pytest.skip("this build reads no Arrow")
    return tmp_path / "saved"


def test_saved_folders_and_arrow_files(saved, tmp_path):
    feather = tmp_path / "table.feather"
    feather.write_bytes(arrow_bytes(pa.Table.from_pylist(records(30, 31, 32)), pa.ipc.new_file))
    assert numbers(saved, f"{saved}@held", saved / "held", feather) == [10, 11, 12, 13, 20, 20, 30, 31, 32]
    shard = saved / "train/data-00000-of-00002.arrow"
    shard.write_bytes(shard.read_bytes()[:-8])
    assert "damaged or cut short" in refusal(saved)


def test_a_stream_mixes_tables_with_other_files_and_resumes_in_them(saved, tmp_path):
    """Each dataset has a length of its own, by which the log shows it."""
    save_model(tmp_path / "model")
    tables = [pa.Table.from_pylist([dict(input_ids=[at] * length) for at in range(60)]) for length in (2, 101)]
    pq.write_table(tables[0], tmp_path / "short.parquet", compression="none", use_dictionary=False)
    (tmp_path / "long.arrow").write_bytes(arrow_bytes(tables[1]))
    keys = dict(model=tmp_path / "model", dataset=[tmp_path / "short.parquet", tmp_path / "long.arrow"], device="cpu")
    keys |= dict(streaming=True, shuffle_buffer_size=1, packing=False, global_batch_size=9, max_steps=2)
    keys |= dict(logging_steps=1, exit_interval=1, output_dir=tmp_path / "run")
    longhaul("train", keys, code=75)
    longhaul("train", keys)
    first, both = (line["tokens"] for line in logged(tmp_path / "run"))
    assert 9 * 2 < first < 9 * 101 and 9 * 2 < both - first < 9 * 101
