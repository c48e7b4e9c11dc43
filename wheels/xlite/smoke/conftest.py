import os
from pathlib import Path

import cann_stand_in
import kernelyard_xlite
import pytest
from kernelyard_runtime import LoadError
from kernelyard_runtime.cann import HOME, Toolkit


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """The receipt's word for this host's CANN. Where there is none, a stand-in is generated."""
    try:
        return "stand-in" if Toolkit.find().is_stand_in else "real"
    except LoadError:
        if HOME in os.environ:
            raise
    (package,) = kernelyard_xlite.library.installed()
    lib = Path(package.folder, "lib")
    binaries = [*lib.glob("libxlite*.so"), *lib.glob(f"kernelyard/{package.target}/**/_C.*.so")]
    home = cann_stand_in.generate(
        tmp_path_factory.mktemp("cann"),
        package.manifest["external"],
        cann_stand_in.undefined(binaries),
    )
    os.environ[HOME] = str(home)
    return "stand-in"
