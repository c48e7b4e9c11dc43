"""A local image that is enough of a manylinux image for cibuildwheel, with no registry."""

import os
import ssl

from filelock import FileLock

from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.install import install
from kernelyard.toolchain.solve import solve
from tests.support.commands import program, run

IMAGE = "localhost/kernelyard-test-manylinux:1"


def container_environment(folder):
    """The variables that point cibuildwheel at the image, which is made if it is missing."""
    podman = program("podman")
    # podman's default limits are higher than a sandbox may grant.
    limits = ["nofile=1024:1024", "nproc=1024:1024"]
    certificates = os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
    (folder / "containers.conf").write_text(
        f"""
        [containers]
        netns = "host"
        default_ulimits = {limits}
        volumes = ["{certificates}:/ca.pem:ro"]
        env = ["PATH=/usr/bin:/bin", "PIP_CERT=/ca.pem"]
        [engine]
        runtime = "runc"
        """
    )
    env = {"CONTAINERS_CONF": folder / "containers.conf"}
    with FileLock(Cache.default().folder("locks") / "test-image"):
        if run(podman, "image", "exists", IMAGE, code=None, env=env).returncode:
            _make_root(folder / "root")
            run("tar", "-C", folder / "root", "-cf", folder / "root.tar", ".")
            run(podman, "import", folder / "root.tar", IMAGE, env=env)
    image = f"CIBW_MANYLINUX_{host_platform().machine.upper()}_IMAGE"
    return env | {"CIBW_CONTAINER_ENGINE": "podman", image: IMAGE}


def _make_root(root):
    """Debian, and a Python where cibuildwheel looks for one. It has no compiler and no CMake."""
    run(program("debootstrap"), "--variant=minbase", "bookworm", root)
    cache, subdir, python = Cache.default(), host_platform().subdir, "/opt/python/cp311-cp311"
    records = solve(cache, subdir, ["python 3.11.*", "pip", "python-build"])
    install(cache, records, subdir, root / python.lstrip("/"), final=python)
    (root / "opt/python/cp39-cp39").symlink_to(python)
