"""A real pypiserver on loopback, with one user."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from passlib.apache import HtpasswdFile

PASSWORD = "corr3ct h@rse/[b]"
LOGIN = {"TWINE_USERNAME": "ada", "TWINE_PASSWORD": PASSWORD}


def empty_index(tmp_path):
    (tmp_path / "packages").mkdir()
    passwords = HtpasswdFile(tmp_path / "htpasswd", new=True)
    passwords.set_password("ada", PASSWORD)
    passwords.save()
    return tmp_path / "packages"


@contextmanager
def pypiserver(packages, *mishap):
    script = Path(__file__).with_name("index_server.py")
    command = [sys.executable, script, packages, packages.with_name("htpasswd"), *mishap]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/"
        finally:
            server.kill()
