import pytest

from kernelyard import files
from kernelyard.authoring import survey
from kernelyard.errors import InputError
from tests.support.commands import CHECKOUT


def api(tmp_path, text):
    (tmp_path / "a.h").write_text(text)
    return survey.api([tmp_path / "a.h"])


def test_only_declared_functions_make_the_api(tmp_path):
    functions, patterns = api(
        tmp_path,
        """
        #define twice(x) \\
            other(x);
        #ifdef __cplusplus
        extern "C" {
        #endif
        /* Call gone(void); first. */
        typedef void (*fft_hook)(int);
        typedef int fft_fn(int);
        struct fft_plan { int (*run)(void); int size; };
        static inline int fft_small(int n) { return inner(n); }
        FFT_API struct fft_plan *
        fft_make(int size, void (*log)(const char *));
        FFT_DEPRECATED("no") int FftRun(struct fft_plan *plan) FFT_NOEXCEPT;
        extern int transform(void);
        #ifdef __cplusplus
        }
        #endif
        """,
    )
    assert functions == ["FftRun", "fft_make", "transform"]
    assert patterns == ["Fft*", "fft_*", "transform"]


def test_a_namespace_is_exported_by_its_mangled_name(tmp_path):
    text = "using namespace other; namespace fft { namespace detail {} int run(int); }"
    assert api(tmp_path, text) == ([], ["_ZN3fft*", "_ZNK3fft*", "_ZT?N3fft*"])


def test_a_licence_is_named_only_if_it_is_known(tmp_path):
    (tmp_path / "COPYING").write_text("Ask us first.")
    assert survey.licence([tmp_path / "COPYING"]) is None
    assert survey.licence([CHECKOUT / "LICENSE"]) == "MIT"


def test_several_projects_need_a_choice(tmp_path):
    files.write_tree(tmp_path, {f"{name}/CMakeLists.txt": b"project(x)" for name in "ab"})
    with pytest.raises(InputError, match="several CMake projects") as raised:
        survey.cmake_project(tmp_path, None)
    assert "one of: a, b" in raised.value.remedy
    assert survey.cmake_project(tmp_path, "b/") == tmp_path / "b"
