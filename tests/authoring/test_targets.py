from kernelyard.authoring import targets
from kernelyard.recipe import Recipe
from kernelyard.repository import Repository
from tests.support.commands import CHECKOUT


def test_cublas_comes_from_nvidias_wheel_as_it_does_for_qmm():
    qmm = Repository(CHECKOUT).select(["qmm"])[0].recipe
    build, variants = targets.per_sm("qmm", ["90"], ["linux-x86_64"], ["libcublas-dev"])
    rest = qmm.model_dump(by_alias=True, exclude_defaults=True)
    drafted = Recipe.model_validate(rest | {"build": build, "targets": variants}).build
    assert drafted.wheel_requires == qmm.build.wheel_requires
    assert list(drafted.from_dependencies.items()) == list(qmm.build.from_dependencies.items())
