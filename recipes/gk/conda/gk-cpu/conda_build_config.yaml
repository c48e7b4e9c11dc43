# Written by `kernelyard render` from package.toml. Edit that instead.
c_compiler:
  - "gcc"
c_compiler_version:
  - "14"
cxx_compiler:
  - "gxx"
cxx_compiler_version:
  - "14"
c_stdlib:
  - "sysroot"
c_stdlib_version:
  - "2.28"
