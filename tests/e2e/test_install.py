"""An installed copy that has been moved, as another user with an empty environment sees it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, longhaul
from private_slurm import Job, obstacle, private_slurm

BUILD = Path(shutil.which("longhaul")).parents[1]
SYSTEMS = {"Environment Modules": "/usr/share/modules/init/bash", "Lmod": "/usr/share/lmod/lmod/init/bash"}
ONE_MACHINE = dict(OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,vader", OMP_NUM_THREADS="1")
NOBODY = 65534


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        done = subprocess.run(["cmake", "--install", BUILD, "--prefix", f"{folder}/first"], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        yield Path(folder, "first").rename(Path(folder, "moved"))


@pytest.fixture
def home(prefix):
    with tempfile.TemporaryDirectory(dir=prefix.parent) as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def as_a_user(home, script):
    other = dict(user=NOBODY, group=NOBODY, extra_groups=[]) if os.getuid() == 0 else {}
    env = dict(PATH="/usr/bin:/bin", HOME=str(home)) | ONE_MACHINE
    done = subprocess.run(
        ["bash", "-c", script], cwd=home, env=env, capture_output=True, text=True, timeout=300, **other
    )
    assert done.returncode == 0, done.stderr
    return done


def loading(system, modulefiles):
    if not Path(SYSTEMS[system]).exists():
        pytest.skip(f"needs {system} (Debian has environment-modules and lmod, one at a time)")
    return f"source {SYSTEMS[system]} && module use {modulefiles} && module load longhaul"


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_module_is_all_that_training_needs(prefix, home, system):
    load = loading(system, prefix / "share/modulefiles")
    train = "mpirun --oversubscribe -n 2 longhaul train inputs/tiny.yaml --device cpu --max_steps 3"
    done = as_a_user(home, f"{load} && cp -r $LONGHAUL_HOME/share/longhaul/inputs . && {train}")
    assert " 2 on 1 node" in done.stderr and "warning" not in done.stderr.lower()
    assert (home / "output/tiny/final/model.safetensors").exists()


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_linked_modulefile_adds_two_programs_and_takes_them_away(prefix, home, system):
    (home / "site/longhaul").mkdir(parents=True)
    for file in (prefix / "share/modulefiles/longhaul").iterdir():
        (home / "site/longhaul" / file.name).symlink_to(file)
    asking = "module help longhaul && module whatis longhaul"
    done = as_a_user(home, f"{loading(system, home / 'site')} && echo $PATH && {asking} && module purge && echo $PATH")
    loaded, unloaded = (set(line.split(":")) for line in done.stdout.splitlines() if "/usr/bin" in line)
    assert sorted(file.name for folder in loaded - unloaded for file in Path(folder).iterdir()) == [
        "longhaul",
        "mpirun",
    ]
    assert "man longhaul" in done.stderr and "fine-tunes language models" in done.stderr


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_slim_tarballs_module_leads_to_the_script_that_finds_pytorch(prefix, home, system):
    shutil.copytree(prefix / "share/modulefiles", home / "share/modulefiles")
    for folder in ("bin", "libexec/longhaul"):
        (home / folder).mkdir(parents=True)
        (home / folder / "longhaul").touch(0o755)
    done = as_a_user(home, f"{loading(system, home / 'share/modulefiles')} && command -v longhaul")
    assert done.stdout == f"{home}/bin/longhaul\n"


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_sites_prerequisites_come_and_go_with_the_module(home, system):
    modulefiles, is_lmod = home / "share/modulefiles", system == "Lmod"
    for name in ("longhaul", "mpi", "cuda"):
        (modulefiles / name).mkdir(parents=True)
    for name in ("mpi", "cuda"):
        (modulefiles / name / "1").write_text(f"#%Module1.0\nsetenv SITE_{name} loaded\n")
    text = (ROOT / "modules" / ("modulefile.lua.in" if is_lmod else "modulefile.tcl.in")).read_text()
    file = modulefiles / "longhaul" / ("1.lua" if is_lmod else "1")
    file.write_text(text.replace("@LONGHAUL_MODULE_PREREQUISITES@", "mpi/1;cuda/1"))
    show = "echo $SITE_mpi,$SITE_cuda,$PATH"
    done = as_a_user(home, f"{loading(system, modulefiles)} && {show} && module unload longhaul && {show}")
    assert done.stdout.split() == [f"loaded,loaded,{home}/bin:/usr/bin:/bin", ",,/usr/bin:/bin"]  # no mpirun of ours


def test_no_library_comes_from_the_toolchain(prefix):
    listing = subprocess.run(["ldd", prefix / "bin/longhaul"], env={}, capture_output=True, text=True).stdout
    folders = {Path(path).resolve().parent for path in re.findall(r"=> (\S+)", listing)}
    assert "not found" not in listing and prefix / "lib/longhaul/lib" in folders
    assert all(folder.is_relative_to(prefix) or folder.parts[1] in ("usr", "lib", "lib64") for folder in folders)
    assert not [file for file in prefix.rglob("liblonghaul_*.so") if sys.prefix.encode() in file.read_bytes()]


NETWORK_STACK = dict(
    libibverbs="ibv_get_device_list",
    libmlx5="mlx5dv_is_supported",
    libefa="efadv_query_device",
    librdmacm="rdma_create_id",
    libfabric="fi_getinfo",
)
PROBE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
static void probe(const char* library, const char* function) {
  const int is_taken = dlsym(RTLD_DEFAULT, function) != NULL;
  void* opened = dlopen(library, RTLD_NOW);
  printf("%s %s\\n", library, !is_taken && opened && dlsym(opened, "of_the_site") ? "site" : "shadowed");
}
"""


def test_what_nccl_opens_is_the_sites_network_stack(prefix, home):
    """A driver binds to the library of its name that is loaded already, and to the first that has its functions."""

    def library(name, source):
        compiler = [os.environ["CC"], "-shared", "-fPIC", "-xc", "-", "-ldl", f"-Wl,-soname,{name}", "-o", home / name]
        subprocess.run(compiler, input=source, text=True, check=True)

    for name in NETWORK_STACK:
        library(f"{name}.so.1", "int of_the_site;")
    calls = "".join(f'probe("{name}.so.1", "{function}");' for name, function in NETWORK_STACK.items())
    library("probe.so", PROBE + f"__attribute__((constructor)) static void start(void) {{ {calls} }}")
    if prefix.joinpath("lib/longhaul/bin/mpirun").exists():  # a site's MPI loads the site's stack by itself
        subprocess.run(["patchelf", "--remove-rpath", home / "probe.so"], check=True)  # which names the toolchain
        done = as_a_user(home, f"LD_LIBRARY_PATH={home} LD_PRELOAD=probe.so {prefix}/bin/longhaul --version")
        assert done.stdout.splitlines()[: len(NETWORK_STACK)] == [f"{name}.so.1 site" for name in NETWORK_STACK]
    assert not [file for name in NETWORK_STACK for file in prefix.rglob(f"{name}[.-]*")]


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_installed_batch_scripts_run_under_slurm(prefix, home, system):
    if reason := obstacle():
        pytest.skip(reason)
    load = loading(system, prefix / "share/modulefiles")
    as_a_user(home, f"cp -r {prefix}/share/longhaul/inputs .")
    with private_slurm() as slurm:

        def submit(script, flags, options=""):
            sbatch = f"sbatch --parsable {options} $LONGHAUL_HOME/share/longhaul/jobs/{script}.sbatch"
            line = f"export SLURM_CONF={slurm.env['SLURM_CONF']} && {load} && {sbatch} {flags} --device=cpu"
            job = Job(slurm, as_a_user(home, line).stdout.strip())
            assert job.ending() == ("COMPLETED", 0), job.log()
            return job

        for script in ("train-cpu", "train-mpirun"):
            submit(script, f"inputs/tiny.yaml --max_steps=3 --output_dir={script}")
            assert json.loads((home / script / "allocations.json").read_text())["allocations"][0]["ranks"] == 2
            assert (home / script / "final").stat().st_uid == (os.getuid() or NOBODY)
        small = "--nodes=1 --ntasks-per-node=2 --gpus-per-node=0 --cpus-per-task=1"
        assert "collective" in submit("selftest", "", small).log()


def test_the_man_page_and_the_completion_know_every_command(prefix, home):
    commands = re.findall(r"^  ([a-z]+) ", longhaul("--help", {}).stdout, re.MULTILINE)
    page = (prefix / "share/man/man1/longhaul.1").read_text()
    assert re.findall(r"^\.BI? ([a-z]+)\b", page[page.index(".SH COMMANDS") :], re.MULTILINE) == commands

    def completed(*words):
        line = f"COMP_WORDS=(longhaul {' '.join(words)}) COMP_CWORD={len(words)}"
        source = f"source {prefix}/share/bash-completion/completions/longhaul"
        return as_a_user(
            home, f"{source}; {line}; _longhaul {prefix}/bin/longhaul; echo ${{COMPREPLY[@]}}"
        ).stdout.split()

    assert completed("''") == commands
    assert completed("train", "--lora_") == ["--lora_rank", "--lora_alpha", "--lora_dropout"]
    assert "--prompt" in completed("generate", "--p") and not completed("train", "mi")


def test_every_bundled_library_has_its_licence(prefix):
    folder = prefix / "share/doc/longhaul/licenses"
    rows = [line.split(" | ") for line in (folder / "README.md").read_text().splitlines() if line.startswith("| ")][1:]
    named = {name for row in rows for name in row[-1].removesuffix(" |").split(", ")}
    bundled = {file.name for file in (prefix / "lib/longhaul").rglob("*") if file.is_file() and not file.is_symlink()}
    assert bundled - named <= {"liblonghaul_no_fabric.so"}
    texts = {name.name: [file for file in name.rglob("*") if file.is_file()] for name in folder.iterdir()}
    for package, words in (("json", "MIT"), ("torch", "Redistribution")):
        assert any(
            words in file.read_text(errors="replace") for name in texts if package in name for file in texts[name]
        )
    assert all(file.stat().st_mode & 0o004 for files in texts.values() for file in files)


def test_the_version_names_the_commit_and_the_libraries():
    lines = longhaul("--version", {}).stdout.splitlines()
    facts = dict(line.split(": ") for line in lines[1:])
    assert list(facts) == ["commit", "MPI", "LibTorch", "CUDA", "NCCL", "cuDNN", "HDF5"]
    assert all(re.search(r"\d+\.\d+", text) for text in (lines[0], facts["MPI"], facts["LibTorch"], facts["HDF5"]))
    assert re.fullmatch("[0-9a-f]{12,}(-dirty)?|unknown", facts["commit"])


def test_configuring_stops_at_a_second_copy_of_a_library(tmp_path):
    def library(path, *options):
        path.parent.mkdir(exist_ok=True)
        shared = ["-shared", "-xc", "/dev/null", "-xnone", f"-Wl,--no-as-needed,-soname,{path.name}"]
        subprocess.run([os.environ["CC"], *shared, *options, "-o", path], check=True)
        return path

    first, second = (library(tmp_path / name / "libnccl.so.2") for name in ("first", "second"))
    user = library(tmp_path / "libuser.so", first, f"-Wl,-rpath,{first.parent}")
    (tmp_path / "link.so").symlink_to(first)

    def check(chosen):
        call = f'longhaul_require_one_copy({user} libnccl {chosen} "Set NCCL_ROOT")'
        (tmp_path / "check.cmake").write_text(f"include({ROOT}/cmake/SharedLibraries.cmake)\n{call}")
        return subprocess.run(["cmake", "-P", tmp_path / "check.cmake"], capture_output=True, text=True)

    assert check(tmp_path / "link.so").returncode == 0
    refused = check(second)
    assert refused.returncode == 1 and all(str(part) in refused.stderr for part in (first, second, "NCCL_ROOT"))
