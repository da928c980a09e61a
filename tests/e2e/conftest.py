import signal
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# A shell starts a background job with SIGINT ignored, and the scripts under test could then not trap it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Slurm's tests mostly wait, which costs nothing while other workers are busy."""
    items.sort(key=lambda item: item.path.name != "test_slurm.py")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def reads_parquet(tmp_path_factory):
    probe, model = tmp_path_factory.mktemp("probe") / "probe.parquet", Path(__file__).parents[2] / "inputs/tiny-model"
    pq.write_table(pa.table(dict(text=["Hello"])), probe)
    said = subprocess.run(
        ["longhaul", "encode", "--model", model, "--dataset", probe], capture_output=True, check=False
    )
    return not (said.returncode == 2 and b"built without Arrow" in said.stderr)
