# Stands in for CANN's functions. Like theirs, its libraries do not name libascendcl.so.
function(ascendc_library name kind)
  string(TOLOWER "${SOC_VERSION}" soc)
  add_library(${name} ${kind} ${ARGN})
  target_compile_definitions(${name} PRIVATE "SECTION=\".ascend.kernel.${soc}.${name}\"")
  target_include_directories(${name} PUBLIC "${ASCEND_CANN_PACKAGE_PATH}/include")
  target_link_libraries(${name} PRIVATE ascend_dump c_sec INTERFACE ascendcl runtime)
  target_link_options(${name} INTERFACE LINKER:--no-as-needed)
  file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/include")
endfunction()

function(ascendc_compile_definitions)
  target_compile_definitions(${ARGN})
endfunction()
