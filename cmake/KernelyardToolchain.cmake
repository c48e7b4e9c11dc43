# The compilers and their flags: the locked GCC on Linux, its MinGW for Windows, and Xcode's on
# macOS. Nothing here depends on the caller's environment.

foreach(name CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CUDAFLAGS CMAKE_PREFIX_PATH)
  unset(ENV{${name}})
endforeach()

set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
# CMake 4 otherwise refuses the many projects that ask for an older version than this.
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_PREFIX_PATH "${KY_HOST}" "${KY_TOOLCHAIN}")

# The toolchain's folder is named after its lock entry, so the name stands for the compiler.
# Its headers are hard links, so their ctime changes whenever another environment is installed.
# ccache would take that for an edit, and keep nothing that was being compiled at the time.
cmake_path(GET KY_TOOLCHAIN FILENAME toolchain_id)
set(KY_CCACHE "${KY_TOOLCHAIN}/bin/ccache" "cache_dir=${KY_CACHE}/ccache"
  "base_dir=${CMAKE_BINARY_DIR}" "compiler_check=string:${toolchain_id}" sloppiness=locale,include_file_ctime)
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_LAUNCHER ${KY_CCACHE})
  # Debug information is split off later. The build id covers it, so it must name no real folder.
  # Of the maps that match a path, the last counts. Stock cibuildwheel mounts this machine at /host.
  set(CMAKE_${language}_FLAGS_INIT "-g")
  foreach(map "${KY_CACHE}=cache" "${KY_ROOT}=recipes" "${CMAKE_BINARY_DIR}=."
      "${KY_SOURCE}=upstream" "${KY_TOOLCHAIN}=toolchain" "/host${KY_TOOLCHAIN}=toolchain")
    string(APPEND CMAKE_${language}_FLAGS_INIT " \"-ffile-prefix-map=${map}\"")
  endforeach()
  if(KY_CPU_LEVEL)
    string(APPEND CMAKE_${language}_FLAGS_INIT " -march=${KY_CPU_LEVEL}")
  endif()
endforeach()

if(CMAKE_HOST_APPLE)
  set(CMAKE_C_COMPILER /usr/bin/clang)
  set(CMAKE_CXX_COMPILER /usr/bin/clang++)
  set(CMAKE_OSX_DEPLOYMENT_TARGET "${KY_MACOS}" CACHE STRING "" FORCE)
  return()
endif()

if(KY_WINDOWS)
  include("${CMAKE_CURRENT_LIST_DIR}/KernelyardMinGW.cmake")
  return()
endif()

set(KY_TRIPLET "${KY_MACHINE}-conda-linux-gnu")
set(KY_SYSROOT "${KY_TOOLCHAIN}/${KY_TRIPLET}/sysroot")
set(CMAKE_C_COMPILER "${KY_TOOLCHAIN}/bin/${KY_TRIPLET}-gcc")
set(CMAKE_CXX_COMPILER "${KY_TOOLCHAIN}/bin/${KY_TRIPLET}-g++")

set(CMAKE_FIND_ROOT_PATH "${KY_HOST}" "${KY_TOOLCHAIN}" "${KY_SYSROOT}")
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

if(NOT KY_PLATFORM STREQUAL KY_BUILD_PLATFORM)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR "${KY_MACHINE}")
  find_program(KY_QEMU NAMES "qemu-${KY_MACHINE}" "qemu-${KY_MACHINE}-static")
  if(KY_QEMU)
    set(CMAKE_CROSSCOMPILING_EMULATOR
      "${KY_QEMU}" -L "${KY_SYSROOT}" -E "LD_LIBRARY_PATH=${KY_HOST}/lib")
  endif()
endif()

# conda-forge's GCC adds its own folder as an rpath. Its built-in specs do not.
execute_process(COMMAND "${CMAKE_C_COMPILER}" -dumpspecs
  OUTPUT_FILE "${CMAKE_BINARY_DIR}/link.specs" COMMAND_ERROR_IS_FATAL ANY)
set(link_flags "\"-specs=${CMAKE_BINARY_DIR}/link.specs\" -Wl,--as-needed,-z,relro,-z,noexecstack")
if(KY_FORMAT STREQUAL "wheel")
  # Without --gc-sections, an unused part of the static libstdc++ asks for libdl.
  string(APPEND link_flags " -static-libstdc++ -static-libgcc -Wl,--gc-sections")
endif()
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "${link_flags} -Wl,-rpath-link,${KY_HOST}/lib")
endforeach()
