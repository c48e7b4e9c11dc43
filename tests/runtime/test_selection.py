import json
import sys
import zipfile

import pytest

from tests.support.commands import run

MAIN = "import kernelyard_tiny as front; raise SystemExit(front.library.main())"


@pytest.fixture
def installed(built_tiny, tmp_path):
    for wheel in built_tiny.dist.glob("*.whl"):
        zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    return tmp_path / "site"


def refusal(installed, **env):
    said = run(sys.executable, "-S", "-c", MAIN, cwd=installed, code=1, env=env).stderr
    assert "Traceback" not in said
    return said


def edit_manifest(installed, **changes):
    path = installed / "kernelyard_tiny_cpu/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_runtime_needs_only_the_standard_library(installed):
    assert "tiny-cpu: chosen" in run(sys.executable, "-S", "-c", MAIN, cwd=installed).stdout


def test_no_binary_names_the_command_to_run(installed):
    (installed / "kernelyard_tiny_cpu/manifest.json").unlink()
    assert "pip install 'kernelyard-tiny[cpu]'" in refusal(installed)


def test_a_damaged_library_is_reported(installed):
    (installed / "kernelyard_tiny_cpu/lib/libtiny.so").write_bytes(b"damaged")
    assert "file too short" in refusal(installed)


def test_a_binary_of_another_version_is_refused(installed):
    edit_manifest(installed, version="1.1")
    assert "it is version 1.1" in refusal(installed)


def test_a_binary_above_the_cpus_level_is_not_loaded(installed):
    edit_manifest(
        installed,
        binaries=[{"file": "lib/libtiny.so", "cpu_level": "x86-64-v3", "device_code": []}],
    )
    said = refusal(installed, KERNELYARD_CPU_LEVEL="x86-64-v2")
    assert "needs a x86-64-v3 CPU, and this one is x86-64-v2" in said


def test_a_wrong_override_lists_the_right_ones(installed):
    assert "one of x86-64, x86-64-v2" in refusal(installed, KERNELYARD_CPU_LEVEL="avx2")
