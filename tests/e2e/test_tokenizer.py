"""The tokenizer against transformers' AutoTokenizer, on seeded random text."""

import itertools
import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, Qwen3_5Tokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = CONTRACTIONS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
LLAMA3 = CONTRACTIONS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*" + SPACES
ENDING, DIGITS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"
HARMONY = (
    rf"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|{DIGITS}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*" + SPACES
)
DEEPSEEK = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
DEEPSEEK += r"| ?[\p{P}\p{S}]+[\r\n]*" + SPACES

SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
FLAGGED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("lone", single_word=True, normalized=False),
    AddedToken("Caf\u00e9", normalized=True),
    AddedToken("<|im", normalized=False),
]
WORDS = (
    "the The THE quick haul long longer aaaa aa don't DON'T we'll I'M it'\u017f x'\u212a 7 42 2024 1234567 3.14 \u00bd "
    "\u0663\u0664 ... !? // <| |> <0x41> \u2581 \u2581\u2581 _ e\u0301 Cafe\u0301 a\u0301\u0323 \u212b \ufb01 "
    "\u1112\u1161\u11ab \ud55c\u11a7 \u0958 \u0b47\u0b3e \u4e2d\u6587 \u65e5\u672c\u8a9e \u043c\u0438\u0440 \ufffd "
    "\U0001f600 \U0001f468\u200d\U0001f469 \ufdfa \x00 \x04 \x7f \ufeff \u0130 \u03a3"
).split(" ")
GAPS = [
    "",
    "",
    " ",
    " ",
    " ",
    "  ",
    "     ",
    "\n",
    "\n\n",
    "\r\n",
    " \n ",
    *"\t\v\f\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000",
]
# Blocks that are the same in every Unicode version in use by either side.
BLOCKS = [(0, 0x7F), (0x80, 0x24F), (0x300, 0x36F), (0x391, 0x4FF), (0x900, 0x97F), (0x1100, 0x11FF), (0x1E00, 0x206F)]
BLOCKS += [(0x3041, 0x30FF), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0xFF01, 0xFFEE), (0x1F600, 0x1F64F)]


def random_texts(seed, count):
    rng = random.Random(seed)
    added = SPECIAL + [token.content for token in FLAGGED]

    def fragment():
        kind = rng.random()
        if kind < 0.3:
            block = rng.choice(BLOCKS)
            return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 6)))
        return rng.choice(added if kind < 0.42 else WORDS)

    return [
        "".join(rng.choice(GAPS if rng.random() < 0.4 else [fragment()]) for _ in range(rng.randint(0, 30)))
        for _ in range(count)
    ]


TEXTS = ["", " ", "a" * 3001, " " * 2000 + "x", "\u4e2d" * 700, "a" + "\u0301\u0323" * 300, *random_texts(1, 400)]


def run(directory, texts):
    data = [text if isinstance(text, bytes) else text.encode() for text in texts]
    stream = b"".join(b"%d\n%b" % (len(text), text) for text in data)
    return subprocess.run(["tokenizer_driver", directory], input=stream, capture_output=True, timeout=300, check=False)


def encode(directory, texts):
    """The prefix ids, and for each text its ids, begins, ends and decoded bytes."""
    done = run(directory, texts)
    assert done.returncode == 0, done.stderr
    lines = [list(map(int, line.split())) for line in done.stdout.splitlines()]
    return lines[0], [lines[at : at + 4] for at in range(1, len(lines), 4)]


def in_characters(text, begins, ends):
    character = [index for index, letter in enumerate(text) for _ in letter.encode()]
    return [(character[begin], character[end - 1] + 1) for begin, end in zip(begins, ends, strict=True)]


def assert_same(directory, offsets=False, texts=TEXTS, loader=AutoTokenizer):
    """With `offsets`, also compares those. Hugging Face's are off after a dropped, composed or reordered character."""
    reference = loader.from_pretrained(directory)
    prefix, results = encode(directory, texts)
    for text, (ids, begins, ends, decoded) in zip(texts, results, strict=True):
        expected = reference(text, add_special_tokens=False, return_offsets_mapping=True)
        assert ids == expected.input_ids, f"{directory.name}: {text!a}"
        assert prefix + ids == reference(text).input_ids
        assert bytes(decoded).decode() == reference.decode(ids), ascii(text)
        assert (begins, ends) == (sorted(begins), sorted(ends))
        assert all(begin < end <= len(text.encode()) for begin, end in zip(begins, ends, strict=True))
        if offsets:
            assert in_characters(text, begins, ends) == expected.offset_mapping, ascii(text)


def trained(normalizer=None, splitter=None, decoder=None, alphabet=(), byte_tokens=False, added=FLAGGED, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, splitter, decoder
    bytes_as_tokens = [f"<0x{byte:02X}>" for byte in range(256)] if byte_tokens else []
    trainer = trainers.BpeTrainer(
        vocab_size=1100,
        special_tokens=SPECIAL + bytes_as_tokens,
        initial_alphabet=list(alphabet),
        limit_alphabet=len(alphabet) or 150,
        show_progress=False,
    )
    tokenizer.train_from_iterator(random_texts(0, 300), trainer)
    tokenizer.add_tokens(added)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"] not in bytes_as_tokens]
    return spec


def byte_level(pattern=None, normalizer=None, prefix_space=False, **options):
    steps = [pre.Split(Regex(pattern), "isolated")] if pattern else []
    splitter = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=prefix_space, use_regex=not pattern)])
    return trained(normalizer, splitter, decoders.ByteLevel(), pre.ByteLevel.alphabet(), **options)


def sentencepiece(words_apart=True):
    """In the form of Llama 2's file."""
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    spec = trained(
        normalizers.Sequence([normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]),
        pre.Split(Regex("\u2581*[^\u2581]+"), "isolated") if words_apart else None,
        decoders.Sequence(steps),
        byte_tokens=True,
        unk_token="<unk>",
        fuse_unk=True,
        byte_fallback=True,
    )
    return spec | {"pre_tokenizer": None}


def save(directory, spec, model_type="llama", **settings):
    directory.mkdir(exist_ok=True)
    (directory / "tokenizer.json").write_text(json.dumps(spec))
    (directory / "config.json").write_text(json.dumps({"model_type": model_type}))
    (directory / "tokenizer_config.json").write_text(json.dumps(settings))
    return directory


@pytest.mark.parametrize("as_it_stands", [False, True])
def test_smollm2(tmp_path, as_it_stands):
    try:
        names = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
        directory = Path(
            snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=names, cache_dir=tmp_path)
        )
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    assert_same(save(tmp_path, json.loads((directory / "tokenizer.json").read_text())) if as_it_stands else directory)


@pytest.mark.parametrize("pattern", [None, LLAMA3, TEKKEN, HARMONY], ids=["gpt2", "llama3", "tekken", "gpt-oss"])
def test_byte_level(tmp_path, pattern):
    spec = byte_level(pattern, ignore_merges=pattern is not None)
    del spec["model"]["merges"][::3]  # leaves tokens that only ignore_merges reaches
    assert_same(save(tmp_path, spec, tokenizer_class="PreTrainedTokenizerFast"), offsets=True)


def test_deepseek_splits_three_times_and_is_no_llama_whatever_it_states(tmp_path):
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in (DIGITS, "[\u4e00-\u9fa5\u3040-\u30ff]+", DEEPSEEK)]
    splitter = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    spec = trained(normalizers.Sequence([]), splitter, decoders.ByteLevel(), pre.ByteLevel.alphabet())
    assert_same(save(tmp_path, spec, "deepseek_v3", tokenizer_class="LlamaTokenizerFast"), offsets=True)


@pytest.mark.parametrize("words_apart", [True, False])
def test_byte_fallback(tmp_path, words_apart):
    spec = sentencepiece(words_apart)
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    assert_same(save(tmp_path, spec), offsets=True)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"legacy": True, "add_bos_token": False, "add_eos_token": True}),
        ("llama", {"add_prefix_space": False}),
        ("mistral", {"legacy": False}),
    ],
)
def test_llama_class(tmp_path, model_type, settings):
    assert_same(save(tmp_path, sentencepiece(), model_type, tokenizer_class="LlamaTokenizer", **settings), offsets=True)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("qwen2", {"tokenizer_class": "LlamaTokenizerFast", "eos_token": "<right>"}),
        ("qwen3", {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True}),
        ("qwen3", {"tokenizer_class": "PreTrainedTokenizerFast", "split_special_tokens": True}),
        ("qwen3", {}),
        ("gpt2", {"add_prefix_space": True}),
        ("llama", {"tokenizer_class": "GPT2Tokenizer"}),
    ],
)
def test_byte_level_classes(tmp_path, model_type, settings):
    assert_same(save(tmp_path, byte_level(LLAMA3), model_type, **settings))


@pytest.mark.parametrize(("model_type", "stated"), [("llama", "Qwen3_5Tokenizer"), ("qwen3_5", "Qwen2Tokenizer")])
def test_qwen3_5_keeps_combining_marks_in_words_whatever_the_hub_states(tmp_path, model_type, stated):
    spec = byte_level(r"\S+|\s+", normalizers.NFC())
    ours = save(tmp_path / "ours", spec, model_type, tokenizer_class=stated, eos_token="<right>")
    assert_same(ours, loader=Qwen3_5Tokenizer)
    older = save(tmp_path / "older", spec, "qwen2", eos_token="<right>")
    assert encode(ours, ["a\u0301\u0323"]) != encode(older, ["a\u0301\u0323"])


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gemma3", {"extra_special_tokens": {"boi_token": "<boi>"}}),
        ("gemma4", {"tokenizer_class": "GemmaTokenizer", "eos_token": "<right>", "extra_special_tokens": ["<boi>"]}),
    ],
)
def test_gemma_class(tmp_path, model_type, settings):
    """Like Gemma's, the vocabulary has a merge that joins a letter to the space after it."""
    spec = sentencepiece()
    vocab = spec["model"]["vocab"]
    vocab.setdefault("h\u2581", len(vocab))
    spec["model"]["merges"].insert(0, ["h", "\u2581"])
    texts = ["oh oh  oh the <bos><boi> <mask>", *TEXTS]
    assert_same(save(tmp_path, spec, model_type, **settings), offsets=True, texts=texts)


def types_that_the_source_names():
    source = Path(__file__).parents[2] / "src"
    files = [*source.glob("arch/families/*.cpp"), source / "text/tokenizer/transformers_classes.cpp"]
    words = {word for file in files for word in re.findall(r'"(\w+)"', file.read_text())}
    return sorted(words & {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "mistral3"})


def test_every_model_type_gets_the_class_of_transformers(tmp_path):
    """A new family fails here if transformers overrides its class, and transformers_classes.cpp does not say so."""
    words, pieces = byte_level(LLAMA3), sentencepiece()
    texts = ["the quick 1234567  42 Cafe\u0301<s> haul", *TEXTS[6:16]]
    for model_type in types_that_the_source_names():
        loader = Qwen3_5Tokenizer if model_type.startswith("qwen3_5") else AutoTokenizer  # as in transformers 5.27
        spec, stated = (pieces, "LlamaTokenizer") if "gemma" in model_type else (words, "GPT2Tokenizer")
        for settings in [{}, {"tokenizer_class": stated}]:
            assert_same(
                save(tmp_path / f"{model_type}-{len(settings)}", spec, model_type, **settings),
                texts=texts,
                loader=loader,
            )


@pytest.mark.parametrize("version", ["4.50.0", "5.0.0.dev0", "5.1.0"])
def test_the_fix_of_mistrals_pattern(tmp_path, version):
    spec = byte_level(LLAMA3, added=[])
    vocab = spec["model"]["vocab"]
    vocab |= {f"#{index}#": index for index in range(len(vocab), 100_001)}  # a smaller one is left alone
    save(tmp_path, spec, fix_mistral_regex=True)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral3", "transformers_version": version}))
    assert_same(tmp_path, texts=TEXTS[6:60])


def test_a_class_that_would_lose_spaces_is_set_aside(tmp_path):
    spec = byte_level(LLAMA3)
    misnamed = run(save(tmp_path / "misnamed", spec, tokenizer_class="LlamaTokenizerFast"), TEXTS)
    assert b"does not fit" in misnamed.stderr
    assert misnamed.stdout == run(save(tmp_path / "plain", spec), TEXTS).stdout


@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer"])
def test_tokens_from_the_other_files(tmp_path, name):
    spec = byte_level(added=[])
    size = len(spec["model"]["vocab"])
    settings = {"tokenizer_class": name, "pad_token": "<both>", "image_token": "<|im"}
    settings["additional_special_tokens"] = ["lone"]
    listed = {size + 1: {"content": "<right>", "rstrip": True}, size: {"content": "<left>", "special": True}}
    assert_same(save(tmp_path / "listed", spec, added_tokens_decoder=listed, **settings))

    old = save(tmp_path / "old", spec, **settings)
    (old / "added_tokens.json").write_text(json.dumps({"<right>": size}))
    (old / "special_tokens_map.json").write_text(json.dumps({"mask_token": {"content": "<left>", "lstrip": True}}))
    assert_same(old)


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.NFC(),
        normalizers.NFD(),
        normalizers.NFKC(),
        normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase()]),
        normalizers.Sequence([normalizers.Lowercase(), normalizers.Strip(left=False)]),
        normalizers.Sequence(
            [normalizers.Strip(), normalizers.Replace(Regex(r"\s{2,}"), " "), normalizers.Replace("a", "")]
        ),
    ],
    ids=["nfc", "nfd", "nfkc", "nfkd", "lowercase", "replace"],
)
def test_normalizers(tmp_path, normalizer):
    assert_same(save(tmp_path, byte_level(QWEN, normalizer)))


def test_offsets_point_into_the_text_before_normalizing(tmp_path):
    parts = ["e\u0301", " \u1112\u1161\u11ab", "<s>", "\ufdfa", "\n", "a\u0301\u0323", " the", "</s>", "\u212b", "7"]
    ((_, begins, ends, _),) = encode(save(tmp_path, byte_level(QWEN, normalizers.NFKC())), ["".join(parts)])[1]
    cuts = [0, *itertools.accumulate(len(part.encode()) for part in parts)]
    spans = list(zip(begins, ends, strict=True))
    for low, high in itertools.pairwise(cuts):
        covered = {at for begin, end in spans if begin < high and end > low for at in range(begin, end)}
        assert covered == set(range(low, high))


SPLITTERS = {
    f"{behavior}-{invert}": pre.Split(Regex(r"\s|\d+"), behavior, invert)
    for behavior in ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
    for invert in [False, True]
}
SPLITTERS |= {f"metaspace-{scheme}": pre.Metaspace(prepend_scheme=scheme) for scheme in ["always", "first", "never"]}
SPLITTERS |= {
    "empty-matches": pre.Split(Regex(r"[aeh]*"), "isolated"),
    "script": pre.Split(Regex(r"\p{Han}+|\p{Katakana}+|[\u0400-\u04ff]+|.$"), "isolated"),
    "digits": pre.Sequence([pre.Split("a", "isolated"), pre.Digits(False)]),
}


@pytest.mark.parametrize("name", SPLITTERS)
def test_pre_tokenizers_and_unknown_characters(tmp_path, name):
    decoder = decoders.Metaspace(prepend_scheme=name.split("-")[1]) if name.startswith("metaspace") else None
    spec = trained(None, SPLITTERS[name], decoder, unk_token="<unk>", fuse_unk=name.endswith("True"))
    assert_same(save(tmp_path, spec), offsets=True, texts=TEXTS[:150])


def test_a_template_on_both_sides(tmp_path):
    tokenizer = Tokenizer.from_str(json.dumps(byte_level()))
    template = processors.TemplateProcessing("<s> <s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), template])
    prefix, ((_, begins, ends, _),) = encode(save(tmp_path, json.loads(tokenizer.to_str())), [" the "])
    assert (prefix, begins[0], ends[-1]) == ([1, 1], 0, 5)


@pytest.mark.parametrize("style", ["qwen", "tekken", "sentencepiece", "deep"])
def test_long_unbroken_text(tmp_path, style):
    """At this length, quadratic work would pass the time limit of `run`."""
    spec = {
        "qwen": lambda: byte_level(QWEN, normalizers.NFC()),
        "tekken": lambda: byte_level(TEKKEN),
        "sentencepiece": sentencepiece,
        "deep": lambda: byte_level(r"(?:a|\s)+"),  # overflows the stack of PCRE2's compiled code
    }[style]()
    texts = [unit * (400_000 // len(unit.encode())) + "." for unit in ["a", "Q", " ", "\u4e2d", "a ", "\u0301\u0316"]]
    texts[-1] = "." + texts[-1]
    for text, (_, _, ends, decoded) in zip(texts, encode(save(tmp_path, spec), texts)[1], strict=True):
        assert ends[-1] == len(text.encode())
        assert sorted(decoded) == sorted(text.encode())


@pytest.fixture(scope="module")
def small():
    return byte_level()


@pytest.mark.parametrize(
    "text", [b"ab\xff", b"ab\xc3", b"ab\xc0\x80", b"ab\xed\xa0\x80", b"ab\xf4\x90\x80\x80", b"ab\xe4\xb8x"]
)
def test_invalid_utf8_is_refused(tmp_path, small, text):
    done = run(save(tmp_path, small), [text])
    assert done.returncode == 2
    assert b"not valid UTF-8 at byte 2" in done.stderr


def test_a_text_past_the_limit_is_refused(tmp_path, small):
    done = run(save(tmp_path, small), [b"a" * (2**26 + 1)])
    assert done.returncode == 2
    assert b"larger than the limit of 64.0 MiB" in done.stderr


def split_on(pattern):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "Precompiled"}}, "Precompiled"),
        ({"normalizer": {"type": "Prepend"}}, "malformed"),
        ({"pre_tokenizer": {"type": "BertPreTokenizer"}}, "BertPreTokenizer"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ({"decoder": {"type": "WordPiece"}}, "WordPiece"),
        ({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}}, "Unigram"),
        ({"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"model": {"vocab": {"a": 0}, "merges": [], "end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a a"]}}, "'aa'"),
        ({"model": {"vocab": {"a": 0}, "merges": [["a"]]}}, "merge 1"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, "id -1"),
        ({"model": {"vocab": {"a": 2**24 + 1}, "merges": []}}, "id 16777217, past the limit of 16,777,216"),
        (split_on(r"\w+"), r"'\w'"),
        (split_on(r"[a-z&&b]"), "'&&'"),
        (split_on("(a"), "parenthesis"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, small, change, message):
    done = run(save(tmp_path, small | change), [])
    assert done.returncode == 2
    assert message in done.stderr.decode()
    assert "tokenizer.json" in done.stderr.decode()


def test_bad_files_are_refused(tmp_path, small):
    assert b"save_pretrained" in run(tmp_path, []).stderr
    assert b"T5Tokenizer" in run(save(tmp_path, small, tokenizer_class="T5Tokenizer"), []).stderr
    (tmp_path / "tokenizer.json").write_text(json.dumps(small)[:5000])
    assert b"not valid JSON" in run(tmp_path, []).stderr
