"""Files as Python's own libraries write them give the samples of the same records in JSON Lines."""

import csv
import datetime
import decimal
import gzip
import json
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import write_lines

TINY = Path(__file__).parents[2] / "inputs/tiny-model"
TEXTS = ["Plain", 'a, b; "c"\td|e', " two\n\nlines ", "naïve 你好 🙂\xa0", "it's \\ [1]", "007"]
ALPACA = [
    dict(instruction=f"Say {at}", output=text, history=[["Hi", text]] * (at % 2)) for at, text in enumerate(TEXTS)
]
CHATS = [dict(messages=[dict(role="user", content="Say"), dict(role="assistant", content=text)]) for text in TEXTS]
TOKENS = [
    dict(input_ids=[at % 300, at // 300, 6], labels=[-100, -100, 6], loss_scale=[1, 0.1, 2.5]) for at in range(600)
]


def longhaul(command, *flags, code=0):
    line = ["longhaul", command, "--model", TINY, *map(str, flags)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == code, result.stderr
    return result


def encode(*files, flags=()):
    return longhaul("encode", "--strict", "true", "--dataset", *files, *flags).stdout.splitlines()


def write_table(file, records, spell=json.dumps, encoding="utf-8", **dialect):
    with file.open("w", newline="", encoding=encoding) as out:
        writer = csv.writer(out, **dialect)
        writer.writerow(records[0])
        writer.writerows([v if isinstance(v, str) else spell(v) for v in record.values()] for record in records)
    return file


@pytest.fixture(scope="module")
def parquet(tmp_path_factory, reads_parquet):
    """Writes a Parquet file."""
    if not reads_parquet:
        pytest.skip("this build reads no Parquet")
    folder = tmp_path_factory.mktemp("parquet")

    def write(name, table, **options):
        pq.write_table(table, folder / name, **options)
        return folder / name

    return write


@pytest.mark.parametrize("records", [ALPACA, CHATS, TOKENS[:5]], ids=["alpaca", "chats", "tokens"])
def test_tables_and_packed_files(records, tmp_path):
    lines = write_lines(tmp_path / "clean.jsonl", records)
    files = [
        write_table(tmp_path / "a.csv", records),
        write_table(tmp_path / "b.csv", records, spell=repr, encoding="utf-8-sig", delimiter=";"),
        write_table(tmp_path / "c.tsv", records, delimiter="\t", quoting=csv.QUOTE_ALL),
        write_table(tmp_path / "d.txt", records, encoding="utf-16", delimiter="\t"),
        tmp_path / "e.csv.gz",
        tmp_path / "f.jsonl.zst",
    ]
    files[4].write_bytes(gzip.compress(files[0].read_bytes()))
    files[5].write_bytes(pa.compress(lines.read_bytes(), "zstd", asbytes=True))
    assert encode(tmp_path) == encode(lines) * (len(files) + 1)


def test_text_is_a_record_a_line(tmp_path):
    texts = [text for text in TEXTS if "\n" not in text]
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(texts), newline="")
    assert encode(tmp_path / "a.txt") == encode(write_lines(tmp_path / "a.jsonl", [dict(text=t) for t in texts]))


def test_parquet_of_every_kind_of_record(parquet, tmp_path):
    files, records = [], []
    for at, (some, codec) in enumerate([(ALPACA, "snappy"), (CHATS, "zstd"), (TOKENS, "gzip"), (TOKENS, "none")]):
        files.append(parquet(f"{at}.parquet", pa.Table.from_pylist(some), compression=codec, row_group_size=500 - at))
        records += some
    files.append(parquet("empty.parquet", pa.table(dict(text=pa.array([], pa.string())))))
    assert encode(*files) == encode(write_lines(tmp_path / "clean.jsonl", records))


def test_parquet_of_other_types(parquet, tmp_path):
    unused = dict(
        when=[datetime.datetime(2024, 1, 2)] * 6,
        price=[decimal.Decimal("1.50")] * 6,
        blob=[b"\xff\x00"] * 6,
        score=[float("nan")] * 6,
        nothing=[None] * 6,
        pairs=pa.array([[(1, "a")]] * 6, pa.map_(pa.int8(), pa.string())),
        text=["replaced"] * 6,
    )
    plain = pa.array(TEXTS)
    kinds = [plain.dictionary_encode(), plain.cast(pa.large_string()), plain.cast(pa.binary())]
    files = [parquet(f"type{at}.parquet", pa.table(unused | dict(Body=kind))) for at, kind in enumerate(kinds)]
    files.append(parquet("json.parquet", pa.table(dict(body=pa.array(map(json.dumps, TEXTS), pa.json_())))))
    clean = encode(write_lines(tmp_path / "clean.jsonl", [dict(text=text) for text in TEXTS]))
    assert encode(*files, flags=["--columns", '{"body": "text"}']) == clean * len(files)


def test_what_parquet_cannot_give_is_named(parquet, tmp_path):
    images = parquet("images.parquet", pa.table(dict(text=["a b", "c d"], image=[None, dict(bytes=b"\x89PNG")])))
    assert "images.parquet:2: " in longhaul("encode", "--dataset", images, code=2).stderr
    whole = images.read_bytes()
    for content in (whole[:-9], whole[:4] + b"\x15" + bytes(40) + whole[45:]):
        (tmp_path / "cut.parquet").write_bytes(content)
        assert "damaged or cut short" in longhaul("encode", "--dataset", tmp_path / "cut.parquet", code=2).stderr


def test_prepare_stores_both_splits(tmp_path):
    data, cache = write_lines(tmp_path / "data.jsonl", TOKENS), tmp_path / "cache"
    said = longhaul("prepare", "--dataset", data, "--split_dataset_ratio", 0.1, "--cache_dir", cache).stderr
    assert "540 samples kept" in said and "60 samples kept" in said
    assert len(list(cache.iterdir())) == 2
    longhaul("prepare", "--val_dataset", data, "--cache_dir", cache)
    assert len(list(cache.iterdir())) == 3
    streamed = longhaul(
        "prepare", "--dataset", data, "--val_dataset", data, "--streaming", "--max_epochs", 1, "--cache_dir", cache
    )
    assert "validation data: found in the cache" in streamed.stderr
    assert len(list(cache.iterdir())) == 3
    said = longhaul("prepare", "--dataset", data, "--val_dataset", tmp_path / "no", "--cache_dir", cache, code=2).stderr
    assert "val_dataset: cannot read" in said and "tokenizing" not in said


def test_control_characters_are_shown_escaped(tmp_path):
    records = [dict(text="Seen\x1b[8m\r⟧hidden"), dict(messages=[dict(role="\x1b[2J", content="a")])]
    result = longhaul("encode", "--dataset", write_lines(tmp_path / "\x9b8m.jsonl", records), "--show", 2)
    assert r"\u009b8m.jsonl:1" in result.stdout
    assert r"\u001b[8m\r\u27e7hidden" in result.stdout
    assert r"\u009b8m.jsonl:2" in result.stderr
    assert not {"\x1b", "\x9b"} & set(result.stdout + result.stderr)
