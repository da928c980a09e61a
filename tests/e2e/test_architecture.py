"""The folders are those of docs/architecture.md, and includes point only up its table."""

import re

from harness import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
FOLDERS = re.findall(r"^\| `(\w+)` \|", PAGE[PAGE.index("## Folders") : PAGE.index("## Core types")], re.MULTILINE)
PEERS = ({"parallel", "shards"}, {"train", "generate"})  # neither of a pair uses the other


def test_the_page_lists_the_folders_in_the_order_of_the_build():
    assert re.search(r"foreach\(layer ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split() == FOLDERS
    for parent in ("src", "include/longhaul"):
        assert sorted(folder.name for folder in (ROOT / parent).iterdir()) == sorted(FOLDERS)


def test_a_folder_includes_only_folders_above_it():
    for place, folder in enumerate(FOLDERS):
        allowed = set(FOLDERS[:place]).difference(*(pair for pair in PEERS if folder in pair)) | {folder}
        for file in (file for parent in ("src", "include/longhaul") for file in (ROOT / parent / folder).rglob("*.*")):
            text = file.read_text()
            assert set(re.findall(r'#include "(?:longhaul/)?([^/"]+)/', text)) <= allowed, file
            assert place >= FOLDERS.index("kernels") or not re.search(
                "#include <(ATen|c10|torch)/(?!headeronly/)", text
            ), file


def test_only_the_families_spell_a_tensors_name():
    names = re.compile(
        r'"[^"\n]*(_proj\b|lm_head|embed_tokens|layernorm|self_attn|\bmlp\.|model\.(layers|norm)\b)[^"\n]*"'
    )
    users_words = ("src/config/keys.cpp", "src/config/ms_swift_keys.cpp")  # examples, and Megatron's names for modules
    spelling = {
        str(file.relative_to(ROOT))
        for parent in ("src", "include")
        for file in (ROOT / parent).rglob("*.*")
        if any(names.fullmatch(text) for text in re.findall(r'"(?:\\.|[^"\\\n])*"', file.read_text()))
    }
    assert "src/arch/families/builder.cpp" in spelling
    assert [file for file in spelling if not file.startswith(("src/arch/families/", *users_words))] == []


def test_the_troubleshooting_page_quotes_real_messages():
    sources = [file for folder in ("src", "jobs", "cmake") for file in (ROOT / folder).rglob("*.*")]
    text = "".join(file.read_text() for file in sources)
    for cell in re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE):
        for message in re.findall("`(.*?)`", cell):
            assert all(part in text for part in message.split(" N ")), message


def test_every_link_between_the_pages_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], page
    assert all(f"(docs/{page.name})" in (ROOT / "README.md").read_text() for page in (ROOT / "docs").glob("*.md"))
