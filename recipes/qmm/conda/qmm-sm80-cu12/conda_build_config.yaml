# Written by `kernelyard render` from package.toml. Edit that instead.
c_compiler:
  - "gcc"  # [linux]
c_compiler_version:  # [linux]
  - "14"  # [linux]
cxx_compiler:
  - "gxx"  # [linux]
cxx_compiler_version:  # [linux]
  - "14"  # [linux]
c_stdlib:
  - "sysroot"  # [linux]
c_stdlib_version:
  - "2.28"  # [linux]
