# kernelyard_spirv(<target> ENVIRONMENT <glslc target> SHADERS <file>...)
#
# Compiles each shader to spirv/<its stem>.spv.h, a C initializer list of its words, and puts that
# folder on <target>'s include path. The recipe must list shaderc under `tools`.
function(kernelyard_spirv target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ENVIRONMENT" "SHADERS")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/spirv")
  file(MAKE_DIRECTORY "${folder}")
  set(headers "")
  foreach(shader IN LISTS arg_SHADERS)
    cmake_path(GET shader STEM name)
    set(header "${folder}/${name}.spv.h")
    add_custom_command(OUTPUT "${header}"
      COMMAND "${KY_TOOLCHAIN}/bin/glslc" -O "--target-env=${arg_ENVIRONMENT}" -mfmt=c
        -MD -MF "${header}.d" -o "${header}" "${shader}"
      DEPENDS "${shader}" DEPFILE "${header}.d" VERBATIM)
    list(APPEND headers "${header}")
  endforeach()
  add_custom_target(${target}-spirv DEPENDS ${headers})
  add_dependencies(${target} ${target}-spirv)
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
