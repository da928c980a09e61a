import signal

import pytest

# A shell starts a background job with SIGINT ignored, and the scripts under test could then not trap it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
