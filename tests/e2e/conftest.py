import signal

import pytest

# A shell starts a background job with SIGINT ignored, and the scripts under test could then not trap it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Slurm's tests mostly wait, which costs nothing while other workers are busy."""
    items.sort(key=lambda item: item.path.name != "test_slurm.py")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
