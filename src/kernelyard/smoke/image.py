"""Testing inside a vendor's image, which has the libraries that a machine with no device lacks."""

import json
from pathlib import Path
from typing import Any

from kernelyard.model.names import module_of
from kernelyard.plumbing import containers, files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step
from kernelyard.recipe import Cell
from kernelyard.runtime.cann import STAND_IN
from kernelyard.smoke import driver, observed

# With no driver, CANN's libraries load with the copy of it that CANN has for linking. ROCm's are
# in the loader's path in some images, and only in its own folder in others.
_SURVEY = """
import glob, json, os, pathlib, sys
import driver, observed

hardware, platform, folder, mark = sys.argv[1:]
homes = [os.environ.get("ASCEND_HOME_PATH"), *glob.glob("/usr/local/Ascend/*")]
homes += ["/usr/local/Ascend/ascend-toolkit/latest"]
more = [f"{home}/{os.uname().machine}-linux/devlib" for home in filter(None, homes)]
more += [os.environ.get("ROCM_PATH", "/opt/rocm") + "/lib"]
os.environ[driver.PATH] = ":".join([os.environ.get(driver.PATH, ""), *more])
marked = any(os.path.exists(f"{home}/{mark}") for home in filter(None, homes))
host = observed.host(platform, None) | {"is_stand_in": marked}
found = driver.variables(hardware, pathlib.Path(folder)), host
pathlib.Path("survey.json").write_text(json.dumps(found))
"""


def image_of(cell: Cell) -> str | None:
    vendor = cell.settings.vendor
    own = vendor and vendor.image and containers.chosen(vendor.image, cell.platform.machine)
    return cell.settings.smoke_image or own or None


def survey(
    cache: Cache, current: Step, cell: Cell, image: str, python: Path, drivers: Path
) -> tuple[dict[str, str], dict[str, Any]]:
    """The variables for the tests, as `driver` gives them in the image, and its description."""
    folder = drivers.with_name("survey")
    for module in (driver, observed):
        source = Path(str(module.__file__))
        files.copy(source, folder / source.name)
    inside = containers.launcher(cache, image, drivers.parent, folder, {})
    arguments = [cell.settings.hardware, cell.platform.name, str(drivers), STAND_IN]
    current.run([*inside, python, "-c", _SURVEY, *arguments], remedy=containers.REMEDY)
    variables, host = json.loads((folder / "survey.json").read_bytes())
    # With no device the front would pass over the target, or refuse it.
    override = f"KERNELYARD_{module_of(cell.library.name).upper()}_TARGET"
    return variables | {override: cell.name}, host | {"image": image}


def launcher(cache: Cache, image: str, folder: Path, env: dict[str, str]) -> list[str]:
    """The image's own library path is dropped, as a host's is."""
    inside = containers.launcher(cache, image, folder.parent, folder, {})
    return [*inside, "env", "-u", driver.PATH, *(f"{k}={v}" for k, v in env.items())]
