"""scripts/run and scripts/with-env, in a copy of the scripts whose package manager, build tools and program are stubs.

mpirun is the real one, because how it treats signals is what scripts/run has to get right.
"""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

MICROMAMBA = """#!/bin/bash
echo "micromamba $*" >>"$CALLS"
echo "chatter on standard output"
sleep "${SOLVE_S:-0}"
mkdir -p "$4/conda-meta"
if [ -n "${SOLVE_FAILS:-}" ]; then touch "$4/half-written"; exit 1; fi
"""

CMAKE = """#!/bin/bash
echo "cmake $*" >>"$CALLS"
echo "chatter on standard output"
mkdir -p "$4/bin" && cp "$PROGRAM" "$4/bin/longhaul"
"""

NINJA = """#!/bin/bash
echo "ninja $*" >>"$CALLS"
echo "ninja: no work to do."
exit "${NINJA_STATUS:-0}"
"""

PROGRAM = f"""#!{sys.executable} -S
import json, os, signal, sys, time
if sys.argv[1] == "fetch":
    with open(os.environ["CALLS"], "a") as calls:
        print("fetch", sys.argv[2], file=calls)
    sys.exit(int(os.environ.get("FETCH_STATUS", 0)))
if sys.argv[1] == "generate":
    print(json.dumps(sys.argv[2:]))
    sys.exit(int(os.environ.get("GENERATE_STATUS", 0)))

def note(name, text=""):
    with open(f"{{os.environ['NOTES']}}/{{name}}-{{os.environ['OMPI_COMM_WORLD_RANK']}}", "w") as file:
        file.write(text)

note("loading")
time.sleep(float(os.environ.get("LOADING_S", 0)))
asked = []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(1))
note("started", json.dumps(dict(arguments=sys.argv[1:], cwd=os.getcwd(), progress=os.environ["LONGHAUL_PROGRESS"])))
if "UNTIL_STOPPED" in os.environ:
    deadline = time.monotonic() + 100
    while not asked and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(1.5)  # longer than mpirun lets its ranks live after INT or TERM
    note("saved")
    time.sleep(0.5)
sys.exit(75 if asked else int(os.environ.get("TRAIN_STATUS", 0)))
"""


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Checkout:
    def __init__(self, home):
        self.home, self.root, self.cwd = home, home / "my checkout", home / "elsewhere"
        for folder in ("scripts", "env", "inputs"):
            shutil.copytree(ROOT / folder, self.root / folder)
        for folder in ("elsewhere", "stubs", "notes"):
            (home / folder).mkdir()
        for name, text in {"micromamba": MICROMAMBA, "cmake": CMAKE, "ninja": NINJA, "program": PROGRAM}.items():
            self.stub(name, text)
        self.stub("nvidia-smi", "#!/bin/sh\nexit 9\n")
        (home / "calls").touch()
        self.env = {
            "PATH": f"{home / 'stubs'}:{os.environ['PATH']}",
            "HOME": str(home),
            "CALLS": str(home / "calls"),
            "NOTES": str(home / "notes"),
            "PROGRAM": str(home / "stubs/program"),
        }

    def stub(self, name, text):
        (self.home / "stubs" / name).write_text(text)
        (self.home / "stubs" / name).chmod(0o755)

    def start(self, script, *arguments, stdout=subprocess.PIPE, **env):
        command = [self.root / "scripts" / script, *arguments]
        return subprocess.Popen(
            command, cwd=self.cwd, env=self.env | env, stdout=stdout, stderr=subprocess.PIPE, text=True, process_group=0
        )

    def run(self, script, *arguments, **options):
        process = self.start(script, *arguments, **options)
        output, errors = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def calls(self, program):
        return [line for line in (self.home / "calls").read_text().splitlines() if line.startswith(program)]

    def notes(self, name):
        return [file.read_text() for file in sorted((self.home / "notes").glob(f"{name}-*"))]

    def ranks(self):
        return [json.loads(text) for text in self.notes("started")]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_with_env_sets_up_once_and_is_transparent(checkout):
    first = checkout.run("with-env", "sh", "-c", 'pwd; command -v longhaul; echo "$0"; exit 7', "a  b")
    assert first.returncode == 7
    assert first.stdout.splitlines() == [str(checkout.cwd), str(checkout.root / "build/cpu/bin/longhaul"), "a  b"]
    second = checkout.run("with-env", "true")
    assert (second.returncode, second.stdout, second.stderr) == (0, "", "")
    assert [len(checkout.calls(name)) for name in ("micromamba", "cmake", "ninja")] == [1, 1, 2]
    assert "--override-channels --channel conda-forge" in checkout.calls("micromamba")[0]


def test_changed_pins_are_installed_and_rebuilt_but_comments_are_not(checkout):
    pins = checkout.root / "env/cpu.txt"
    for addition, installs in (("", 1), ("# a remark\n", 1), ("zstd=1.5\n", 2)):
        pins.write_text(pins.read_text() + addition)
        assert checkout.run("with-env", "true").returncode == 0
        assert len(checkout.calls("micromamba")) == len(checkout.calls("cmake")) == installs
    assert checkout.calls("micromamba")[1].endswith("zstd=1.5")


def test_an_interrupted_set_up_starts_afresh(checkout):
    failed = checkout.run("with-env", "echo", "ran", SOLVE_FAILS="1")
    assert failed.returncode != 0 and failed.stdout == ""
    assert checkout.run("with-env", "true").returncode == 0
    assert [call.split()[1] for call in checkout.calls("micromamba")] == ["create", "create"]
    assert not list(checkout.home.glob(".cache/longhaul/env/cpu/half-written"))


def test_concurrent_calls_share_one_set_up(checkout):
    processes = [checkout.start("with-env", "true", SOLVE_S="1") for _ in range(3)]
    assert [process.communicate(timeout=60)[0] for process in processes] == [""] * 3
    assert [process.returncode for process in processes] == [0] * 3
    assert len(checkout.calls("micromamba")) == len(checkout.calls("cmake")) == 1


def test_a_failed_build_runs_nothing(checkout):
    result = checkout.run("with-env", "echo", "ran", NINJA_STATUS="1")
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize("name", ["LONGHAUL_BUILD", "LONGHAUL_ROUTE", "LONGHAUL_TOOLCHAIN_DIR"])
def test_a_bad_variable_is_named(checkout, name):
    result = checkout.run("with-env", "true", **{name: "/two words"})
    assert result.returncode == 2 and name in result.stderr


def test_a_user_without_sudo_is_told_which_packages_are_missing(checkout):
    tools = checkout.home / "few-tools"
    tools.mkdir()
    for name in ("bash", "dirname", "readlink", "sed", "grep"):
        (tools / name).symlink_to(shutil.which(name))
    bare = checkout.run("with-env", "true", PATH=str(tools))
    assert bare.returncode == 2 and "no micromamba, mamba or conda, and no apt-get" in bare.stderr

    for name, text in {"id": "echo 1000", "apt-get": "exit 1", "dpkg-query": "echo installed cmake"}.items():
        checkout.stub(name, f"#!/bin/sh\n{text}\n")
        (tools / name).symlink_to(checkout.home / "stubs" / name)
    result = checkout.run("with-env", "true", PATH=str(tools))
    assert result.returncode == 2
    assert "apt-get install ca-certificates ccache g++ " in result.stderr


def test_install_builds_and_installs_into_an_absolute_prefix(checkout):
    assert checkout.run("install").returncode == 2 and not checkout.calls("")
    result = checkout.run("install", "my apps")
    assert result.returncode == 0 and "module load longhaul" in result.stderr
    assert checkout.calls("ninja")[-1].endswith(" longhaul")
    assert checkout.calls("cmake")[-1] == f"cmake --install {checkout.root}/build/cpu --prefix {checkout.cwd}/my apps"


def test_the_options_of_an_install_reach_no_other(checkout):
    for options, build in ((["-DMPI_HOME=/site"], "cpu-install"), ([], "cpu")):
        assert checkout.run("install", "apps", *options).returncode == 0
        configuring, installing = checkout.calls("cmake")[-2:]
        assert ("-DMPI_HOME=/site" in configuring) == bool(options) and f"/build/{build} " in installing


def test_run_fetches_and_trains_the_example_on_two_ranks_from_anywhere(checkout):
    assert checkout.run("run", "--max_steps", "3").returncode == 0
    assert checkout.calls("fetch") == [f"fetch {DEFAULT_MODEL}"]
    inputs = checkout.root / "inputs"
    arguments = ["train", f"{inputs}/smollm2-sft.yaml", "--max_steps", "3", "--dataset", f"{inputs}/helpdesk.jsonl"]
    assert checkout.ranks() == [{"arguments": arguments, "cwd": str(checkout.cwd), "progress": "plain"}] * 2


def test_run_ends_with_the_replies_before_and_after(checkout):
    def asked(*arguments, **env):
        result = checkout.run("run", *arguments, **env)
        assert result.returncode == int(env.get("TRAIN_STATUS", 0))
        return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]

    before, after = asked()
    assert after == [*before, "--model", "output/smollm2-sft/final", "--model_init", "pretrained"]
    (checkout.cwd / "mine.yaml").write_text("model: ./m\noutput_dir: 'my run'\n")
    before, after = asked("mine.yaml", "--prompt", "Who are you?", GENERATE_STATUS="1")
    assert before[:2] == ["mine.yaml", "--prompt=Who are you?"] and "my run/final" in after
    assert checkout.ranks()[0]["arguments"] == ["train", "mine.yaml"]
    assert not asked("mine.yaml") and not asked(TRAIN_STATUS="75")


def test_run_falls_back_to_the_tiny_example_only_from_the_default(checkout):
    (checkout.cwd / "mine.yaml").write_text("model: 'some/model'  # a remark\n")
    assert checkout.run("run", "mine.yaml", FETCH_STATUS="1").returncode == 1
    assert checkout.run("run", "--model=other/model", FETCH_STATUS="1").returncode == 1
    assert checkout.run("run", FETCH_STATUS="2").returncode == 2
    assert checkout.calls("fetch") == ["fetch some/model", "fetch other/model", f"fetch {DEFAULT_MODEL}"]
    assert not checkout.ranks()

    result = checkout.run("run", "--dataset", "mine.jsonl", FETCH_STATUS="1")
    assert result.returncode == 0 and "inputs/tiny.yaml" in result.stderr
    inputs = checkout.root / "inputs"
    expected = ["train", f"{inputs}/tiny.yaml", "--dataset", "mine.jsonl", "--model", f"{inputs}/tiny-model"]
    assert checkout.ranks()[0]["arguments"] == expected


@pytest.mark.parametrize(
    "place", ["elsewhere/a/b", ".cache/huggingface/hub/models--a--b/snapshots/1f", ".cache/modelscope/hub/models/a/b"]
)
def test_run_does_not_fetch_a_model_that_is_here(checkout, place):
    (checkout.home / place).mkdir(parents=True)
    (checkout.home / place / "config.json").touch()
    if "snapshots" in place:
        refs = (checkout.home / place).parents[1] / "refs"
        refs.mkdir()
        (refs / "main").write_text("1f")
    assert checkout.run("run", "-n", "1", "--model", "a/b", "--model-init", "random").returncode == 0
    (checkout.home / place / "model.safetensors").touch()
    assert checkout.run("run", "-n", "1", "--model", "a/b").returncode == 0
    assert not checkout.calls("fetch") and len(checkout.ranks()) == 1

    (checkout.home / place / "model.safetensors").unlink()
    checkout.run("run", "-n", "1", "--model", "a/b")
    assert checkout.calls("fetch") == ([] if place.startswith("elsewhere") else ["fetch a/b"])


def test_run_passes_the_exit_code_on_and_oversubscribes(checkout):
    assert checkout.run("run", "-n", "5").returncode == 0
    assert len(checkout.ranks()) == 5
    assert checkout.run("run", TRAIN_STATUS="2").returncode == 2


@pytest.mark.parametrize("arguments", [["-n"], ["-n", "0"], ["-n", "two"], ["missing.yaml"]])
def test_run_refuses_bad_arguments_before_any_set_up(checkout, arguments):
    result = checkout.run("run", *arguments)
    assert result.returncode == 2 and arguments[0] in result.stderr
    assert not checkout.calls("")


@pytest.mark.parametrize(("env", "ranks"), [({}, 3), ({"CUDA_VISIBLE_DEVICES": "2"}, 1)])
def test_run_takes_the_cuda_build_and_a_rank_for_each_gpu(checkout, env, ranks):
    checkout.stub("nvidia-smi", "#!/bin/sh\nfor i in 0 1 2; do echo GPU $i: H100; done\n")
    assert checkout.run("run", **env).returncode == 0
    assert len(checkout.ranks()) == ranks
    assert "-DLONGHAUL_CUDA=ON" in checkout.calls("cmake")[0]
    assert [Path(call.split()[4]).name for call in checkout.calls("micromamba")] == ["cuda"]


def test_run_with_more_ranks_than_gpus_says_what_to_set(checkout):
    checkout.stub("nvidia-smi", "#!/bin/sh\necho GPU 0: H100\n")
    assert "use -n 1, or add --share_gpus true" in checkout.run("run", "-n", "2").stderr
    assert "need a GPU each" not in checkout.run("run", "-n", "2", "--share_gpus", "true").stderr


def test_run_asks_for_a_progress_line_on_a_terminal(checkout):
    terminal, device = pty.openpty()
    assert checkout.run("run", stdout=device).returncode == 0
    os.close(device)
    os.close(terminal)
    assert [rank["progress"] for rank in checkout.ranks()] == ["line", "line"]


@pytest.mark.parametrize(
    ("number", "moment", "loading_s"),
    [(signal.SIGINT, "started", "0"), (signal.SIGTERM, "started", "0"), (signal.SIGINT, "loading", "2")],
)
def test_a_signal_to_the_process_group_saves_and_stops(checkout, number, moment, loading_s):
    process = checkout.start("run", UNTIL_STOPPED="1", LOADING_S=loading_s)
    wait_until(lambda: len(checkout.notes(moment)) == 2)
    for _ in range(2):  # an impatient user
        os.killpg(process.pid, number)
        time.sleep(0.3)
    errors = process.communicate(timeout=90)[1]
    assert process.returncode == 75 and "the same command resumes" in errors
    assert checkout.notes("saved")


def test_ranks_do_not_outlive_a_killed_script(checkout):
    process = checkout.start("run", UNTIL_STOPPED="1")
    wait_until(lambda: len(checkout.notes("started")) == 2)
    process.kill()
    process.communicate(timeout=90)  # the pipes close when mpirun has gone
    assert checkout.notes("saved")
