import pytest

from kernelyard.authoring import headers
from kernelyard.plumbing import files


def api(tmp_path, text):
    (tmp_path / "a.h").write_text(text)
    functions = headers.c_functions([tmp_path / "a.h"])
    return functions, headers.patterns(functions)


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
        extern int transform(void) FFT_NONNULL(1) __attribute__((pure));
        extern void (*fft_on_error)(int);
        FFT_API FFT_RESULT(int) FFT32(int size);
        #define CHECK_SIZE(n)
        CHECK_SIZE(4);
        #ifdef __cplusplus
        }
        #endif
        """,
    )
    assert functions == ["FFT32", "FftRun", "fft_make", "transform"]
    assert patterns == ["FFT32", "Fft*", "fft_*", "transform"]


@pytest.mark.parametrize(
    "text",
    ["namespace fft { int run(int); }", "class Plan { int run(); };", "int run(Plan &plan);"],
)
def test_the_exports_of_cxx_are_left_to_upstream(tmp_path, text):
    assert api(tmp_path, f"int fft_size(void); {text}") == ([], [])


def test_headers_are_guessed_beside_the_one_named_like_the_library(tmp_path):
    names = ("build/cmake/CMakeLists.txt", "cli/fftio.h", "lib/fft.h", "lib/fft2.h", "lib/util.h")
    files.write_tree(tmp_path, dict.fromkeys(names, b""))
    found = headers.guess(tmp_path, tmp_path / "build/cmake", "libfft")
    assert [str(each.path) for each in found] == ["lib/fft.h", "lib/fft2.h"]
