# Written by `kernelyard render` from package.toml. Edit that instead.
set(KY_VERSION "0.9.7")
set(KY_MODULE "kernelyard_gk_cpu")
set(KY_LIBRARY "libgk.so")
set(KY_CPU_LEVELS "x86-64;x86-64-v3;x86-64-v4")
set(GK_NATIVE OFF CACHE STRING "From the recipe" FORCE)
