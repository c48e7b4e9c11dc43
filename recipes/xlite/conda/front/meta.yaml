# Written by `kernelyard render` from package.toml. Edit that instead.
package:
  name: "kernelyard-xlite"
  version: "0.2.0rc4"
source:
  path: "../../../../wheels/xlite/front"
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
    - "kernelyard-xlite-a2a3 ==0.2.0rc4"
about:
  summary: "A lightweight Transformer inference runtime for Ascend NPUs"
  license: "MIT"
