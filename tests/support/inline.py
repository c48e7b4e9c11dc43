"""The command line in this process, for tables of quick cases: it spares each one the start-up."""

import io
import os
import signal
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

from kernelyard.cli import main


def inline(*arguments, code=0, cwd="."):
    """What the call prints: on stdout if it is to succeed, else on stderr."""
    out, errors = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(signal, "signal"),
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        status = main([str(word) for word in arguments])
    assert status == code, errors.getvalue()
    return (errors if code else out).getvalue()
