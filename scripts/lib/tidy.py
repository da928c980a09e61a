"""Runs clang-tidy in parallel on what CMake builds, and remembers what was clean.

Sources that are compiled together are checked together. A result is keyed by the sources, the project's headers that
they reach, the flags, the configuration and the toolchain, with the checkout's path left out, so that all checkouts
share the cache.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
FLAGS_WITH_A_VALUE = ("-isystem", "-include")
KEPT_FLAGS = ("-D", "-U", "-I", "-std=", "-pthread", "-fopenmp", "-m")


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]
    toolchain: str

    @functools.cached_property
    def files(self) -> set[Path]:
        """The source and the project's headers that it may include, whatever the preprocessor's conditions."""
        folders = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        found, unread = {self.source}, [self.source]
        while unread:
            file = unread.pop()
            for name in INCLUDE.findall(text_of(file)):
                paths = (folder / name for folder in [file.parent, *folders])
                header = next((path.resolve() for path in paths if path.is_file()), None)
                if header and header.is_relative_to(ROOT) and header not in found:
                    found.add(header)
                    unread.append(header)
        return found

    def key(self, tools: str) -> str:
        parts = [tools, self.toolchain, text_of(ROOT / ".clang-tidy"), *self.flags]
        for file in sorted(self.files):
            parts += [str(file), text_of(file)]
        return hashlib.sha256("\0".join(parts).replace(f"{ROOT}/", "").encode()).hexdigest()


@functools.cache
def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


@functools.cache
def standard_headers(compiler: str) -> tuple[str, ...]:
    """Flags that give clang this compiler's C++ library and sysroot. Clang's own built-in headers come between."""
    log = subprocess.run([compiler, "-E", "-v", "-x", "c++", "/dev/null"], capture_output=True, text=True, check=True)
    folders = [line[1:] for line in log.stderr.splitlines() if line.startswith(" /") and os.path.isdir(line[1:])]
    flags = ["-nostdlibinc"]
    for folder in sorted(folders, key=lambda folder: "/lib/gcc/" in folder and "/c++" not in folder):  # GCC's go last
        flags += ["-isystem" if "/c++" in folder else "-idirafter", folder]
    return tuple(flags)


def clang_flags(words: list[str]) -> list[str]:
    """What decides how a file parses. GCC's precompiled headers go, so each file must include what it uses."""
    flags: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word in FLAGS_WITH_A_VALUE and "cmake_pch" not in following:
            flags += [word, following]
        elif word.startswith(KEPT_FLAGS):
            flags.append(word)
    return flags


def read_units(builds: list[Path]) -> dict[Path, Unit]:
    """Each source of the project as the first of the builds that has it compiles it."""
    units: dict[Path, Unit] = {}
    for build in builds:
        entries = json.loads(text_of(build / "compile_commands.json"))
        compiler = next(shlex.split(entry["command"])[0] for entry in entries if entry["file"].endswith(".cpp"))
        for entry in entries:
            source, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
            is_generated = source.is_relative_to(build) and source.parent.name != "Unity"
            if source in units or is_generated or words[0] != compiler:
                continue  # nvcc's sources are read as the tests compile them for the host
            flags = ["-x", "c++", *clang_flags(words), *standard_headers(compiler)]
            units[source] = Unit(source, tuple(flags), text_of(build / "settings").split("\n", 1)[1])
    return units


def choose(units: dict[Path, Unit], files: list[Path]) -> list[Unit]:
    """The units of these sources, and one for each other file that they do not reach."""
    chosen = [units[file] for file in files if file in units]
    covered = {file for unit in chosen for file in unit.files}
    for file in files:
        if file in covered:
            continue
        user = next((unit for unit in units.values() if file in unit.files), None)
        if user:
            chosen.append(user)
            covered |= user.files
        else:
            print(f"clang-tidy: no configured build uses {file.relative_to(ROOT)}", file=sys.stderr)
    return chosen


def is_clean(unit: Unit, receipt: Path) -> bool:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit.source), "--", *unit.flags]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if run.returncode == 0:
        receipt.touch()
    else:
        print(run.stdout or f"clang-tidy ended with {run.returncode} on {unit.source}", flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    version = subprocess.run(["clang-tidy", "--version"], capture_output=True, text=True, check=True).stdout
    tools = "".join(line for line in version.splitlines() if "version" in line)
    units = choose(read_units(options.build), [file.resolve() for file in options.files])
    options.cache.mkdir(parents=True, exist_ok=True)
    receipts = {unit: options.cache / unit.key(tools) for unit in units}
    due = [unit for unit in units if not receipts[unit].exists()]
    print(f"clang-tidy: checking {len(due)} of {len(units)} sources; the rest are unchanged", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(lambda unit: is_clean(unit, receipts[unit]), due))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
