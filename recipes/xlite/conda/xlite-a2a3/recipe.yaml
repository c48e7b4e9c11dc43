# Written by `kernelyard render` from package.toml. Edit that instead.
schema_version: 1
package:
  name: "kernelyard-xlite-a2a3"
  version: "0.2.0rc4"
build:
  number: 1
  string: a2a3_py${{ cpython | replace('.', '') }}_1
  script:
    content: "bash \"$RECIPE_DIR/../../../../cmake/conda-build.sh\" xlite xlite-a2a3 KY_PYTHON ASCEND_HOME_PATH"
    env:
      CCACHE_DISABLE: ${{ env.get('CCACHE_DISABLE', default='') }}
      CCACHE_MAXSIZE: ${{ env.get('CCACHE_MAXSIZE', default='') }}
      CCACHE_STATSLOG: ${{ env.get('CCACHE_STATSLOG', default='') }}
      CCACHE_UMASK: ${{ env.get('CCACHE_UMASK', default='') }}
      CMAKE_BUILD_PARALLEL_LEVEL: ${{ env.get('CMAKE_BUILD_PARALLEL_LEVEL', default='') }}
      ASCEND_HOME_PATH: ${{ env.get('ASCEND_HOME_PATH', default='') }}
      KY_PYTHON: ${{ cpython }}
  dynamic_linking:
    overlinking_behavior: "error"
    missing_dso_allowlist:
      - "**/libascendcl.so"
      - "**/libascend_dump.so"
      - "**/libascendalog.so"
      - "**/libc_sec.so"
      - "**/liberror_manager.so"
      - "**/libge_common_base.so"
      - "**/libhccl.so"
      - "**/libmmpa.so"
      - "**/libprofapi.so"
      - "**/libregister.so"
      - "**/libruntime.so"
      - "**/libc10.so"
      - "**/libtorch_cpu.so"
      - "**/libtorch.so"
      - "**/libtorch_python.so"
requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
  run:
    - __glibc >=${{ env.get('KY_GLIBC') }}
    - python ${{ cpython }}.*
    - python_abi ${{ cpython }}.* *_cp${{ cpython | replace('.', '') }}
    - "pytorch >=2.10"
    - "libgcc >=12"
    - "libstdcxx >=12"
  run_exports:
    - ${{ pin_subpackage('kernelyard-xlite-a2a3', upper_bound='x.x') }}
about:
  homepage: "https://atomgit.com/openeuler/GVirt"
  summary: "A lightweight Transformer inference runtime for Ascend NPUs (a2a3 binary)"
  license: "MulanPSL-2.0 AND BSD-3-Clause"
  license_file: "build/licenses/"
