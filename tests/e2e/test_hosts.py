"""One job on two hosts: network namespaces with their own host names, which reach only each other, over TCP."""

import contextlib
import json
import os
import signal
import subprocess
import time

import pytest
from harness import command_line, tiny_job
from launches import PATIENCE_S, SP, assert_same_run, fault_variables, process_file, saved_steps, status, train
from two_hosts import ADDRESSES, VARIABLES, NoNamespaces, TwoHosts, ip


class Hosts(TwoHosts):
    def __init__(self, folder):
        super().__init__(folder)
        self.errors, self.held = folder / "errors", folder / "held"

    def start(self, keys, held_at=None, ranks=(2, 2)):
        """The run waits at a step until `held` is removed."""
        line = self.command(command_line("train", keys, sum(ranks)), ranks)
        env = os.environ | VARIABLES
        env |= fault_variables(held_at and f"hold={self.held} path=logging.jsonl call=pwrite at={held_at}")
        with self.errors.open("w") as errors:
            return subprocess.Popen(line, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)

    def ranks(self, name):
        return [pid for pid in self.pids(name) if process_file(pid, "comm") == "longhaul\n"]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, self.errors.read_text()
            time.sleep(0.01)


@pytest.fixture
def hosts(tmp_path):
    made = Hosts(tmp_path)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(made.connected())
        except NoNamespaces as error:
            pytest.skip(str(error))
        yield made


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    keys, _ = tiny_job(tmp_path_factory.mktemp("whole"))
    keys |= dict(max_steps=60, learning_rate=2e-4)
    train(keys)
    return keys


def test_a_stop_on_the_other_host_saves_and_the_run_goes_on_across_both(whole, hosts, tmp_path):
    run = tmp_path / "run"
    keys = whole | {SP: 2, "zero_stage": 3, "output_dir": run, "cache_dir": tmp_path / "cache"}
    job = hosts.start(keys, held_at=2)
    hosts.wait_until(lambda: hosts.held.exists() or job.poll() is not None)
    assert len(hosts.ranks("beta")) == 2, hosts.errors.read_text()
    for pid in hosts.ranks("alpha") + hosts.ranks("beta"):  # one copy of the rows a host, in a window of its own
        assert ("osc_sm.beta" in process_file(pid, "maps")) == (pid in hosts.ranks("beta"))
    os.kill(hosts.ranks("beta")[0], signal.SIGUSR1)
    hosts.held.unlink()
    assert job.wait(PATIENCE_S) == 75 and "on 2 nodes" in hosts.errors.read_text(), hosts.errors.read_text()
    assert hosts.start(whole | dict(output_dir=run), ranks=(1, 3)).wait(PATIENCE_S) == 0, hosts.errors.read_text()
    assert [each["nodes"] for each in json.loads((run / "allocations.json").read_text())["allocations"]] == [2, 2]
    assert_same_run(run, whole["output_dir"], exact=False)


def test_gradients_and_weights_cross_between_hosts_once_a_step(hosts, tmp_path):
    keys, _ = tiny_job(tmp_path, [5] * 24, intermediate_size=4096)
    keys |= dict(zero_stage=3, global_batch_size=8, micro_batch_size=1, max_steps=3)
    assert hosts.start(keys).wait(PATIENCE_S) == 0, hosts.errors.read_text()
    # Half of the model goes each way: as gradients in each step, and as weights after it and at the start. If each
    # rank sent its own for each of the two micro-batches, it would be 36 such passages.
    passages = hosts.bytes_between() / (keys["output_dir"] / "final/model.safetensors").stat().st_size
    assert 7 <= passages < 7.5


@pytest.mark.parametrize("loss", ["power", "cable"])
def test_the_loss_of_a_host_ends_the_job_and_the_other_finishes_the_run(whole, hosts, tmp_path, loss):
    run = tmp_path / "run"
    keys = whole | dict(output_dir=run, save_steps=2, zero_stage=3, collective_timeout_s=15)
    job = hosts.start(keys, held_at=3)
    hosts.wait_until(lambda: (hosts.held.exists() and saved_steps(run)) or job.poll() is not None)
    if loss == "cable":  # nothing tells alpha, so only a timeout can end its ranks
        ip("-n", hosts.spaces["beta"], "address", "flush", "dev", "wire")
        hosts.held.unlink()
        hosts.wait_until(lambda: not hosts.ranks("alpha") + hosts.ranks("beta"))
        hosts.wait_until(lambda: "collective_timeout_s" in hosts.errors.read_text())
        # mpirun itself would wait for TCP to give up, so the host comes back, with nothing running on it.
        ip("-n", hosts.spaces["beta"], "address", "add", f"{ADDRESSES['beta']}/24", "dev", "wire")
    hosts.power_off("beta")
    hosts.held.unlink(missing_ok=True)
    # The exit code is mpirun's own, and Open MPI 5's is 0 if it misses its daemon before its ranks. So the batch
    # scripts ask `status`, and requeue on all but these two.
    assert job.wait(PATIENCE_S) not in (2, 75), hosts.errors.read_text()
    hosts.wait_until(lambda: not hosts.ranks("alpha"))
    assert status(run)["state"] != "finished" and not (run / "final").exists()
    assert "resuming from" in train(keys, 2)
    assert_same_run(run, whole["output_dir"], exact=False)
