# Written by `kernelyard render` from package.toml. Edit that instead.
c_compiler:
  - "gcc"  # [linux]
  - "clang"  # [osx]
c_compiler_version:  # [linux]
  - "14"  # [linux]
cxx_compiler:
  - "gxx"  # [linux]
  - "clangxx"  # [osx]
cxx_compiler_version:  # [linux]
  - "14"  # [linux]
c_stdlib:
  - "sysroot"  # [linux]
  - "macosx_deployment_target"  # [osx]
c_stdlib_version:
  - "2.28"  # [linux]
  - "13.0"  # [osx]
