"""Run a script with a local Ray that can reach nothing: python -m tests.model.local_ray SCRIPT [ARGS]

By default Ray asks cloud metadata addresses where it is running. So it gets a network namespace with only a loopback
device, and a home folder of its own whose bootstrap file turns that look-up off.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*arguments, **options):
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        settings = {"HOME": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        settings |= {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"}
        isolated = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
        command = [*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, __file__, "--inside"]
        return subprocess.run([*command, *map(str, arguments)], env=os.environ | settings, **options)


def inside(script, *arguments):
    import ray

    ray.init(
        address="local", include_dashboard=False, _node_ip_address="127.0.0.1", num_cpus=3, object_store_memory=2**29
    )
    try:
        sys.argv = [script, *arguments]
        runpy.run_path(script, run_name="__main__")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    sys.exit(inside(*sys.argv[2:]) if sys.argv[1] == "--inside" else run(*sys.argv[1:]).returncode)
