# cmake -DLIBRARY=FILE -DREADELF=PROGRAM -DOBJCOPY=PROGRAM -DTO=FOLDER -P keep-debug.cmake
#
# Saves a library's debug information under its build id, before it is stripped. The folder is in
# the cache, which is the only one that a build's container shares with the machine.

execute_process(COMMAND "${READELF}" --notes "${LIBRARY}" OUTPUT_VARIABLE notes)
if(notes MATCHES "Build ID: ([0-9a-f]+)")
  set(kept "${TO}/${CMAKE_MATCH_1}")
  string(RANDOM LENGTH 8 suffix)
  execute_process(COMMAND "${OBJCOPY}" --only-keep-debug "${LIBRARY}" "${kept}.partial-${suffix}"
    COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${kept}.partial-${suffix}" "${kept}")
endif()
