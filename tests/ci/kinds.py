"""One tiny library with a cell of every kind that the workflows treat in a way of its own."""

from kernelyard.plumbing.files import sha256_file
from tests.support.commands import program, run
from tests.support.container import IMAGE
from tests.support.index import make_wheel, write_index
from tests.support.tiny import CUDA_FILES, FILES, Tiny

VENDORS = "localhost/kernelyard-test-vendor:1"
TARGETS = f"""
        [targets.cross]
        platforms = ["linux-aarch64"]
        waiver = "Its runner is qemu here."

        [targets.cuda]
        platforms = ["linux-x86_64"]
        hardware = "cuda"
        devices = ["sm_80"]
        wheel-requires = ["nvidia-cuda-runtime >={{cuda}}.0,<{{cuda+1}}"]
        from-dependencies = {{ "libcudart.so.{{cuda}}" = "nvidia/cu{{cuda}}/lib" }}

        [targets.vulkan]
        platforms = ["linux-x86_64"]
        hardware = "vulkan"
        tools = ["shaderc", "libvulkan-headers"]
        conda-requires = ["libvulkan-loader"]
        external = ["libvulkan.so.1"]

        [targets.vendor]
        platforms = ["linux-x86_64"]
        hardware = "hip"
        devices = ["gfx1030"]
        audit-waivers = {{ device-arch = "It has no kernel." }}
        external = ["libamdhip64.so*"]
        vendor = {{ program = "vcc", remedy = "Use its image.", image = "{VENDORS}" }}
"""
UPSTREAMS = """
[targets.theirs]
platforms = ["linux-x86_64"]

[targets.theirs.upstream-wheels]
pypi = "tiny-upstream"
wheels = [{{ platform = "linux-x86_64", sha256 = "{}" }}]
layout = {{ tiny = "lib" }}
"""


class EveryKind(Tiny):
    files = FILES | {
        "recipes/tiny/package.toml": FILES["recipes/tiny/package.toml"] + TARGETS,
        "upstream/kernel.cu": CUDA_FILES["upstream/tiny.cu"].replace("tiny_", "tiny_cuda_"),
        "upstream/needs.c": "int NEEDED(void *);\nint tiny_ask(int *v) { return NEEDED(v); }",
        "upstream/CMakeLists.txt": FILES["upstream/CMakeLists.txt"]
        + """
        if(KY_HARDWARE STREQUAL cuda)
          target_sources(tiny PRIVATE kernel.cu)
        elseif(KY_HARDWARE STREQUAL vulkan)
          target_sources(tiny PRIVATE needs.c)
          target_compile_definitions(tiny PRIVATE NEEDED=vkEnumerateInstanceVersion)
          include("${KY_ROOT}/cmake/KernelyardVulkan.cmake")
          kernelyard_vulkan(tiny)
        elseif(KY_HARDWARE STREQUAL hip)
          target_sources(tiny PRIVATE needs.c)
          target_compile_definitions(tiny PRIVATE NEEDED=only_in_the_image)
          target_link_libraries(tiny PRIVATE /opt/rocm/lib/libamdhip64.so.7)
        endif()
        """,
        "wheels/tiny/CMakeLists.txt": FILES["wheels/tiny/CMakeLists.txt"].replace(
            "CXX)",
            "\n        ".join(
                ["CXX)", "if(KY_HARDWARE STREQUAL cuda)", "enable_language(CUDA)", "endif()"]
            ),
        ),
        "wheels/tiny/smoke/test_tiny.py": """
            import ctypes, os, kernelyard_tiny

            def test_answer(smoke):
                binary = kernelyard_tiny.load(smoke.target)
                smoke.selected(binary)
                assert smoke.target != os.environ.get("KERNELYARD_SMOKE_BROKEN"), "it is broken"
                assert binary.cdll.tiny_answer() == 42
                if smoke.manifest["external"]:
                    assert binary.cdll.tiny_ask(ctypes.byref(ctypes.c_int())) == 0
                (smoke.computed if smoke.has_device else smoke.loaded)(binary)
        """,
    }

    def add_upstreams_wheel(self, folder):
        """A target that is repackaged from a wheel on the index that this returns."""
        folder.mkdir()
        build = ("-shared", "-fPIC", "-DANSWER=42", "-Wl,-soname,libtiny.so")
        run(program("gcc"), *build, self.root / "upstream/tiny.c", "-o", folder / "libtiny.so")
        members = {"tiny/libtiny.so": (folder / "libtiny.so").read_bytes()}
        members["tiny_upstream-1.2.dist-info/LICENSE"] = "The tiny licence."
        wheel = make_wheel(folder, "tiny-upstream", "1.2", members, tag="py3-none-linux_x86_64")
        self.recipe.write_text(self.recipe.read_text() + UPSTREAMS.format(sha256_file(wheel)))
        return write_index(folder)


def vendors_image(container, folder):
    """The test image, with a stand-in for a GPU's runtime that this machine does not have."""
    podman, library = program("podman"), folder / "libamdhip64.so.7"
    if run(podman, "image", "exists", VENDORS, code=None, env=container).returncode:
        (folder / "hip.c").write_text("int only_in_the_image(void *unused) { return 0; }")
        linked = ("-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library)
        run(program("gcc"), folder / "hip.c", *linked)
        (folder / "Containerfile").write_text(f"FROM {IMAGE}\nCOPY {library.name} /opt/rocm/lib/")
        run(podman, "build", "--pull=never", "--tag", VENDORS, folder, env=container)
    return container | {"CIBW_MANYLINUX_X86_64_IMAGE": VENDORS}
