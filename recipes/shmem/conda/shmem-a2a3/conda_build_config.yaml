# Written by `kernelyard render` from package.toml. Edit that instead.
c_compiler:  # [linux]
  - "gcc"  # [linux]
c_compiler_version:  # [linux]
  - "14"  # [linux]
c_stdlib:  # [linux]
  - "sysroot"  # [linux]
c_stdlib_version:  # [linux]
  - "2.28"  # [linux]
cxx_compiler:  # [linux]
  - "gxx"  # [linux]
cxx_compiler_version:  # [linux]
  - "14"  # [linux]
cpython:
  - "3.11"
  - "3.12"
