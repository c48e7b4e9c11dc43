# gk names these in its banner, and checks a device against them.
list(JOIN KY_SMS "/" built_for)
set_source_files_properties("${upstream}/src/cuda/gk_cuda.cu" TARGET_DIRECTORY gk
  PROPERTIES COMPILE_DEFINITIONS "GK_CUDA_ARCH_LIST=\"${built_for}\"")
