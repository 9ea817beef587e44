import os

import pytest
from hypothesis import HealthCheck, settings

from ciq.core.errors import CiqError
from ciq.measure import hardware

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            hardware.find_gpu()
        except CiqError as error:
            pytest.skip(f"no GPU: {error}")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
