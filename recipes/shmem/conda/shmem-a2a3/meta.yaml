# Written by `kernelyard render` from package.toml. Edit that instead.
package:
  name: "kernelyard-libshmem"
  version: "1.0.0"
build:
  number: 1
  string: a2a3_py{{ cpython | replace('.', '') }}_1
  script: "bash \"$RECIPE_DIR/../../../../cmake/conda-build.sh\" shmem shmem-a2a3 KY_PYTHON ASCEND_HOME_PATH"
  script_env:
    - "CCACHE_DISABLE"
    - "CCACHE_MAXSIZE"
    - "CCACHE_STATSLOG"
    - "CCACHE_UMASK"
    - "CMAKE_BUILD_PARALLEL_LEVEL"
    - "ASCEND_HOME_PATH"
    - KY_PYTHON={{ cpython }}
  binary_relocation: false
  missing_dso_whitelist:
    - "*/libascendcl.so"
    - "*/libc_sec.so"
    - "*/libnnopbase.so"
    - "*/libplatform.so"
    - "*/libruntime.so"
    - "*/libtiling_api.so"
    - "*/libmpi.so.12"
  run_exports:
    - {{ pin_subpackage('kernelyard-libshmem', max_pin='x.x') }}
requirements:
  build:
    - {{ compiler('c') }}
    - {{ compiler('cxx') }}
    - {{ stdlib('c') }}
  run:
    - __glibc >={{ load_file_data('../../../../.kernelyard/shmem-a2a3/' ~ target_platform | replace('-64', '-x86_64') ~ '/manifest.json', from_recipe_dir=True).glibc }}
    - python {{ cpython }}.*
    - python_abi {{ cpython }}.* *_cp{{ cpython | replace('.', '') }}
about:
  home: "https://gitcode.com/cann/shmem"
  summary: "One-sided communication between Ascend NPUs, for use on Huawei AI processors only (a2a3 binary)"
  license: "LicenseRef-CANN-Open-Software-License-2.0 AND BSD-3-Clause AND MIT"
  license_file: "build/licenses/"
