"""A Ray cluster of several nodes on this machine, which talks to no other."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock


@contextlib.contextmanager
def loopback_cluster() -> Iterator[Any]:
    """A head with no CPUs, as a `ray.cluster_utils.Cluster`. Ray must not be imported before."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file the head asks which cloud it is in, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this means: use loopback.
            "RAY_enable_worker_prestart": "0",
        }
        with mock.patch.dict(os.environ, settings):
            import ray
            from ray.cluster_utils import Cluster

            head = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True}
            head["_system_config"] = {  # A dead node is noticed in seconds.
                "health_check_initial_delay_ms": 0,
                "health_check_period_ms": 300,
            }
            cluster = Cluster(initialize_head=True, head_node_args=head)
            try:
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()
