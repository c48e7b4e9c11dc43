# Written by `kernelyard render` from package.toml. Edit that instead.
package:
  name: "kernelyard-shmem"
  version: "1.0.0"
source:
  path: "../../../../wheels/shmem/front"
build:
  number: 0
  string: "py_0"
  noarch: "python"
  script: "{{ PYTHON }} -m pip install . --no-deps --no-build-isolation"
requirements:
  host:
    - "python >=3.10"
    - "pip"
    - "scikit-build-core"
  run:
    - "python >=3.10"
    - "kernelyard-runtime >=1.1,<2"
    - "kernelyard-libshmem ==1.0.0"
about:
  summary: "One-sided communication between Ascend NPUs, for use on Huawei AI processors only"
  license: "MIT"
