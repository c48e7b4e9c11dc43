# Written by `kernelyard render` from package.toml. Edit that instead.
package:
  name: "kernelyard-gk"
  version: "0.9.7"
source:
  path: "../../../../wheels/gk/front"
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
    - "kernelyard-libgk ==0.9.7"
about:
  summary: "Tensor kernels for GGUF models"
  license: "MIT"
