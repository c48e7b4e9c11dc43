cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-shmem C)
include(../../cmake/KernelyardCann.cmake)

# Upstream builds its MPI plugin against whichever MPI it finds. It gets the locked MPICH, or none.
set(mpi CMAKE_DISABLE_FIND_PACKAGE_MPI=ON)
if(WITH_MPI_PLUGIN)
  # A folder of their own keeps the other headers in that environment out of the build.
  set(mpich "${CMAKE_BINARY_DIR}/mpich")
  file(GLOB headers "${KY_PYTHON_ENV}/include/mpi*.h")
  file(COPY ${headers} DESTINATION "${mpich}/include")
  set(mpi CMAKE_REQUIRE_FIND_PACKAGE_MPI=ON MPI_CXX_SKIP_MPICXX=ON MPI_SKIP_COMPILER_WRAPPER=ON
    "MPI_mpi_LIBRARY=${KY_PYTHON_ENV}/lib/libmpi.so")
  foreach(language C CXX)
    list(APPEND mpi MPI_${language}_LIB_NAMES=mpi "MPI_${language}_HEADER_DIR=${mpich}/include")
  endforeach()
endif()

if(ACLSHMEM_UDMA_SUPPORT)
  file(COPY "${KY_HEADERS_json}/single_include" DESTINATION "${KY_TREE}/3rdparty/json")
endif()
kernelyard_cann_build(DEFINES ${mpi})

# libshmem.so opens its plugins by file name, from its own folder.
set(built "${KY_TREE}/install/shmem")
set(package "${KY_PRIVATE}/python/shmem")
kernelyard_cann_install(lib "${built}/lib/*.so")
kernelyard_cann_install("${package}" "${KY_TREE}/src/python/shmem/_pyshmem*.so")
install(DIRECTORY "${KY_SOURCE}/src/python/shmem/" DESTINATION "${KY_PREFIX}/${package}")

# The headers include the device sources by relative path, so the two stay side by side.
install(DIRECTORY "${built}/include" "${built}/src" DESTINATION "${KY_PREFIX}/include/shmem")

kernelyard_cann_notices()
kernelyard_package(NAME shmem INCLUDES include/shmem/include include/shmem/src/device)
