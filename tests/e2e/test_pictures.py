"""Pictures in the data: their tokens and pixels against transformers' processors, and runs that meet bad ones."""

import base64
import io
import json
import struct
import subprocess
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
import transformers
from harness import logged, longhaul, write_lines
from PIL import Image
from transformers.image_utils import load_image

PAD, FRAMED = "<|image_pad|>", "<|vision_start|><|image_pad|><|vision_end|>"
SPECIAL = ["<|im_end|>", "<|vision_start|>", "<|vision_end|>", PAD, "<image>", "<fake_token_around_image>"]
SPECIAL += ["<end_of_utterance>", "<global-img>", *(f"<row_{y}_col_{x}>" for y in (1, 2, 3) for x in (1, 2, 3))]
IDS = {token: 257 + index for index, token in enumerate(SPECIAL)}
TEXT = dict(vocab_size=280, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2)
TEXT |= dict(num_key_value_heads=2, head_dim=16, max_position_embeddings=4096)


def make_model(folder, family):
    """Without weights. Returns its tokenizer and its image processor."""
    vocabulary = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(vocabulary)}, [("Ċ", "Ċ")]))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    tower = dict(hidden_size=8, intermediate_size=8, patch_size=4)
    if family == "idefics3":  # as SmolVLM's, its template takes only parts, and spaces a turn by the first
        header, picture = "{{ m.role }}:{{ '' if m.content[0].type == 'image' else ' ' }}", "<image>"
        tower |= dict(image_size=16, num_hidden_layers=1, num_attention_heads=1)
        parts = dict(text_config=TEXT | dict(model_type="llama"), scale_factor=2, image_token_id=IDS[picture])
        sizes = dict(size=dict(longest_edge=48), max_image_size=dict(longest_edge=16))
        processor = transformers.Idefics3ImageProcessorPil(**sizes)
    else:
        header, picture = "{{ m.role }}\n", FRAMED
        tower |= dict(depth=1, num_heads=1, out_hidden_size=16, num_position_embeddings=9, deepstack_visual_indexes=[0])
        rope = dict(rope_type="default", rope_theta=1e4, mrope_section=[4, 2, 2], mrope_interleaved=True)
        parts = dict(text_config=TEXT | dict(rope_parameters=rope), image_token_id=IDS[PAD])
        parts |= dict(vision_start_token_id=IDS["<|vision_start|>"], vision_end_token_id=IDS["<|vision_end|>"])
        processor = transformers.Qwen2VLImageProcessorPil(patch_size=4, size=dict(shortest_edge=256, longest_edge=2560))
    template = (
        f"{{% for m in messages %}}{header}{{% for part in m.content %}}{{{{ '{picture}' if part.type == 'image' else "
        "part.text }}{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}assistant"
        + (":" if family == "idefics3" else "\n")
        + "{% endif %}"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=SPECIAL[0], chat_template=template
    )
    for part in (tokenizer, processor, transformers.AutoConfig.for_model(family, vision_config=tower, **parts)):
        part.save_pretrained(folder)
    return tokenizer, processor


def noise(width, height, channels=3, seed=0):
    return np.random.default_rng([width, height, seed]).integers(0, 256, (height, width, channels), dtype=np.uint8)


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def raw_png(lines, depth, colour, interlaced=0):
    """Of 24 x 16 pixels, in a form that Pillow reads but does not write."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 24, 16, depth, colour, 0, 0, interlaced))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines)))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def every_kind():
    rgb, rgba = Image.fromarray(noise(24, 16)), Image.fromarray(noise(24, 16, 4))
    files = [encoded(rgba.convert(mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")]
    files += [encoded(rgb.quantize(7), transparency=2, bits=4), encoded(rgb, transparency=(1, 2, 3))]
    files += [raw_png(noise(24, 16, 2 * channels), 16, colour) for channels, colour in ((2, 4), (3, 2), (4, 6))]
    files += [raw_png(noise(24, 16, 2) & np.uint8([1, 255]), 16, 0), raw_png(noise(6, 16, 1), 2, 0)]
    passes = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
    files.append(raw_png([line for y, x, dy, dx in passes for line in noise(24, 16)[y::dy, x::dx]], 8, 2, 1))
    files += [encoded(rgb.convert("L"), "JPEG"), encoded(rgb, "JPEG", progressive=True), encoded(rgb, "JPEG")]
    files.append(encoded(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG"))
    files += [encoded(rgb, "WEBP"), encoded(rgba, "WEBP"), encoded(rgba, "WEBP", lossless=True)]
    files.append(encoded(rgb, "WEBP", save_all=True, append_images=[rgb.rotate(180)]))
    files += [encoded(rgb, "JPEG", exif=turned(orientation)) for orientation in range(1, 10)]
    files += [encoded(rgb, kind, exif=turned(6)) for kind in ("PNG", "WEBP")]
    files.append(encoded(rgb)[:-12] + chunk(b"eXIf", turned(8).tobytes()[6:]) + chunk(b"IEND", b""))
    files.append(encoded(rgb, "JPEG", xmp=b'<x tiff:Orientation="6"/>'))
    sizes = ((1, 1), (3, 50), (20, 28), (33, 9), (200, 131), (47, 48), (48, 48), (90, 300), (199, 1))
    return files + [encoded(Image.fromarray(noise(*size))) for size in sizes]


def chat(question, answer="Yes.", **fields):
    return dict(messages=[dict(role="user", content=question), dict(role="assistant", content=answer)], **fields)


def samples_of(keys):
    return [json.loads(line) for line in longhaul("encode", keys).stdout.splitlines()]


def patches_of(keys):
    flags = [f"--{key}={value}" for key, value in keys.items()]
    out = io.BytesIO(subprocess.run(["picture_driver", *flags], stdout=subprocess.PIPE, check=True).stdout)
    while count := out.read(8):
        yield np.frombuffer(out.read(4 * struct.unpack("q", count)[0]), np.float32).reshape(-1, 3, 4, 4)


def processed(tokenizer, processor, image, parts, **options):
    """The ids, and the patches [n, 3, 4, 4]."""
    messages = chat(parts, [dict(type="text", text="Yes.")])["messages"]
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    if isinstance(processor, transformers.Idefics3ImageProcessorPil):
        both = transformers.Idefics3Processor(processor, tokenizer, image_seq_len=4)
        out = both(text=text, images=[image], **options)
        tiles = np.array(out["pixel_values"]).reshape(-1, 3, 4, 4, 4, 4)
        return out["input_ids"][0], tiles.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3, 4, 4)
    patches = np.array(processor(images=[image])["pixel_values"]).reshape(-1, 3, 2, 4, 4)[:, :, 0]
    return tokenizer(text.replace(PAD, PAD * (len(patches) // 4))).input_ids, patches


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_vl", {}),
        ("qwen3_vl", dict(max_pixels=900)),
        ("idefics3", {}),
        ("idefics3", dict(do_image_splitting=False)),
    ],
)
def test_tokens_and_pixels_are_the_processors(tmp_path, family, options):
    tokenizer, processor = make_model(tmp_path / "model", family)
    files = [tmp_path / f"{number}.picture" for number in range(len(every_kind()))]
    for file, content in zip(files, every_kind(), strict=True):
        file.write_bytes(content)
    if "max_pixels" in options:
        files.pop()  # shrunk, it would have no height
    questions = ["<image>\nIs it?", "Is\n<image> it?"] * len(files)
    records = [chat(question, images=[file.name]) for question, file in zip(questions, files, strict=False)]
    keys = dict(model=tmp_path / "model", dataset=write_lines(tmp_path / "data.jsonl", records), strict=True) | options
    levels = 255 * np.reshape(processor.image_std, (3, 1, 1))
    for file, question, sample, patches in zip(
        files, questions[: len(files)], samples_of(keys), patches_of(keys), strict=True
    ):
        image, (before, after) = load_image(str(file)), question.split("<image>")
        if image.width * image.height > options.get("max_pixels", np.inf):
            ratio = image.width / image.height
            height = (options["max_pixels"] / ratio) ** 0.5
            image = image.resize((int(height * ratio), int(height)), Image.Resampling.BILINEAR)
        parts = [dict(type="text", text=before)] * bool(before) + [dict(type="image"), dict(type="text", text=after)]
        ids, wanted = processed(tokenizer, processor, image, parts, **options if family == "idefics3" else {})
        assert sample["input_ids"] == ids, file
        assert tokenizer.decode([label for label in sample["labels"] if label >= 0]).strip() == "Yes.<|im_end|>"
        assert (np.abs(patches - wanted) * levels).max() < 0.01, file


def test_every_way_to_give_a_picture_gives_the_same(tmp_path, reads_parquet):
    make_model(tmp_path / "model", "qwen3_vl")
    content = encoded(Image.fromarray(noise(24, 16)))
    (tmp_path / "a.png").write_bytes(content)
    url = dict(url="data:image/png;base64," + base64.b64encode(content).decode())
    records = [chat("<image>Q", image=given) for given in ("a.png", base64.encodebytes(content).decode())]
    records.append(chat([dict(type="image_url", image_url=url), dict(type="text", text="Q")]))
    write_lines(tmp_path / "a.jsonl", records)
    columns = [[content], [[dict(bytes=content, path="x")]], [dict(bytes=None, path="a.png")]] if reads_parquet else []
    for name, column in enumerate(columns):
        pq.write_table(pa.table(dict(query=["Q"], response=["Yes."], images=column)), tmp_path / f"b{name}.parquet")
    (tmp_path / "e.csv").write_text("query,response,images\nQ,Yes.,['a.png']\n")
    keys = dict(model=tmp_path / "model", dataset=tmp_path / "*.[jpc]*[ltv]", strict=True)
    samples = samples_of(keys)
    assert [sample["input_ids"] for sample in samples] == [samples[0]["input_ids"]] * (4 + len(columns))

    again = keys | dict(dataset=write_lines(tmp_path / "again", samples))
    assert samples_of(again) == samples
    patches = list(patches_of(again))
    assert len(patches) == len(samples) and all((each == patches[0]).all() for each in patches)
    shown = longhaul("encode", keys | dict(show=1)).stdout
    assert f"user\n⟪picture {tmp_path}/a.png: 8 tokens, 1 tile of 6 x 4 patches⟫Q<|im_end|>" in shown


def picture_job(folder, name, records):
    if not (folder / "model").exists():
        make_model(folder / "model", "qwen3_vl")
        for number in range(6):
            Image.fromarray(noise(24, 16, seed=number)).save(folder / f"{number}.jpg")
        (folder / "cut.jpg").write_bytes((folder / "0.jpg").read_bytes()[:-100])
    keys = dict(model=folder / "model", model_init="random", device="cpu", cache_dir=folder / "cache", logging_steps=1)
    keys |= dict(packing=False, dataset_shuffle=False, global_batch_size=3, max_steps=4, learning_rate=0.01)
    return keys | dict(dataset=write_lines(folder / f"{name}.jsonl", records), output_dir=folder / name)


def curve(keys):
    lines = logged(keys["output_dir"])
    return [line[name] for line in lines for name in ("loss", "grad_norm", "eval_loss") if name in line]


def test_a_picture_that_breaks_in_training_masks_its_record_on_every_layout(tmp_path):
    records = [chat("<image>Q", "Yes" * (number + 1), image=f"{number}.jpg") for number in range(6)]
    expected = picture_job(tmp_path, "sound", [records[0], dict(input_ids=[1, 2], labels=[-100] * 2), *records[2:]])
    longhaul("train", expected | dict(val_dataset=expected["dataset"]))
    records[1] = chat("<image><image>Q", images=["1.jpg", "cut.jpg"])
    layouts = (dict(sequence_parallel_size=2), dict(pipeline_model_parallel_size=2, streaming=True))
    for number, layout in enumerate(layouts):
        keys = picture_job(tmp_path, f"broken-{number}", records) | layout
        said = longhaul("train", keys | dict(val_dataset=keys["dataset"]), ranks=2).stderr
        assert said.count(f"broken-{number}.jsonl:2: a picture is broken: {tmp_path}/cut.jpg") == 1
        assert curve(keys) == pytest.approx(curve(expected), rel=1e-4)
        assert logged(keys["output_dir"])[0]["picture_wait_seconds"] >= 0


def test_a_pair_with_a_broken_picture_leaves_the_step(tmp_path):
    names = ("0", "1", "cut", "cut", "cut", "cut")  # the second step has no pair left
    records = [chat("<image>Q", image=f"{name}.jpg", rejected_response="No.") for name in names]
    objective = dict(rlhf_type="dpo", rpo_alpha=1, lr_scheduler_type="constant", max_steps=2)
    keys = picture_job(tmp_path, "broken", records) | objective
    expected = picture_job(tmp_path, "sound", records[:2]) | objective | dict(max_steps=1)
    longhaul("train", keys)
    longhaul("train", expected)
    assert curve(keys) == pytest.approx([*curve(expected), 0, 0], rel=1e-4)


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_a_stream_of_pairs_with_pictures_on_a_ring_equals_whole_sequences_on_one_rank(tmp_path, objective):
    records = [chat("<image>Q", image=f"{number}.jpg", rejected_response="No.") for number in range(3)]
    records += [chat("Q", rejected_response="No."), chat("See <image>", image="3.jpg", rejected_images=["4.jpg"])]
    both = dict(rlhf_type=objective, tuner_type="lora", freeze_vit=False, global_batch_size=5, max_steps=3)
    expected = picture_job(tmp_path, "whole", records) | both | dict(share_prompts=False)
    keys = picture_job(tmp_path, "ring", records) | both | dict(streaming=True, zero_stage=3)
    longhaul("train", expected)
    longhaul("train", keys | dict(sequence_parallel_size=2, context_parallel_size=2), ranks=2)
    assert curve(keys) == pytest.approx(curve(expected), rel=1e-4)
    assert abs(logged(keys["output_dir"])[-1]["rewards/margins"]) > 1e-4


def test_a_pair_that_the_reference_could_not_see_stays_out_and_spoils_no_other(tmp_path):
    records = [chat("<image>Q", image=name, rejected_response="No.") for name in ("large.png", "0.jpg", "1.jpg")]
    objective = dict(rlhf_type="dpo", lr_scheduler_type="constant", max_steps=2, micro_batch_size=3)
    keys = picture_job(tmp_path, "mended", records) | objective
    expected = picture_job(tmp_path, "sound", records[1:]) | objective
    file = tmp_path / "large.png"
    Image.fromarray(noise(160, 160)).save(file)
    sound = file.read_bytes()
    file.write_bytes(sound[:30000] + bytes(100) + sound[30100:])  # where its stamp does not look
    assert "mended.jsonl:1: a picture is broken" in longhaul("train", keys | dict(exit_interval=1), code=75).stderr
    file.write_bytes(sound)
    assert "mended.jsonl:1: the reference found a picture broken" in longhaul("train", keys).stderr
    longhaul("train", expected)
    assert curve(keys) == pytest.approx(curve(expected), rel=1e-4)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_changed_picture_is_noticed_on_resume(tmp_path, streaming):
    records = [chat("<image>Q", image=f"{number}.jpg") for number in range(6)]
    keys = picture_job(tmp_path, "run", records) | dict(streaming=streaming)
    longhaul("train", keys | dict(exit_interval=1), code=75)
    original = (tmp_path / "4.jpg").read_bytes()
    (tmp_path / "4.jpg").write_bytes((tmp_path / "5.jpg").read_bytes())
    assert "resume_allow_changes: [dataset]" in longhaul("train", keys, code=2).stderr
    (tmp_path / "4.jpg").write_bytes(original)
    longhaul("train", keys)
