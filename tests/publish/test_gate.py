import shutil
import sys


def test_an_untested_artifact_is_refused(built_tiny):
    with built_tiny.wheel().open("ab") as wheel:
        wheel.write(b"\0")
    assert "these exact bytes" in built_tiny.failure("publish", "--to", "site", code=1)
    assert not list(built_tiny.root.glob("site/**/*.whl"))


def test_a_cpu_target_must_compute_unless_waived(built_tiny):
    shutil.rmtree(built_tiny.dist / "receipts")
    built_tiny.edit("wheels/tiny/smoke/test_tiny.py", "smoke.computed", "smoke.loaded")
    built_tiny.kernelyard("smoke", "tiny", "--python", sys.executable)
    assert "has not computed" in built_tiny.failure("publish", "--to", "site", code=1)
    built_tiny.edit(built_tiny.recipe, "platforms", 'waiver = "Only loaded"\nplatforms')
    built_tiny.kernelyard("publish", "--to", "site")


def test_a_published_file_never_changes(built_tiny):
    built_tiny.kernelyard("publish", "--to", "site")
    built_tiny.edit("upstream/tiny.c", "return ANSWER", "volatile int a = ANSWER; return a")
    message = built_tiny.failure("release", "tiny", "--format", "wheel", "--to", "site", code=1)
    assert "already published with other bytes" in message
