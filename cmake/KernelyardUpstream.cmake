# kernelyard_as_top_level(<folder>)
#
# For an upstream that finds its own files through CMAKE_SOURCE_DIR, which would be the wrapper's
# folder. Call it before add_subdirectory(<folder>). CMake resets the variable in every directory,
# so it is set again as each of upstream's files reads it.
function(kernelyard_as_top_level folder)
  set_property(GLOBAL PROPERTY KY_TOP_LEVEL "${folder}")
  variable_watch(CMAKE_SOURCE_DIR _kernelyard_redirect)
endfunction()

function(_kernelyard_redirect variable access value file)
  get_property(folder GLOBAL PROPERTY KY_TOP_LEVEL)
  cmake_path(IS_PREFIX folder "${file}" is_upstreams)
  if(is_upstreams AND access STREQUAL "READ_ACCESS")
    set(${variable} "${folder}" PARENT_SCOPE)
  endif()
endfunction()
