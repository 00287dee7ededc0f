# Sets `conda_prefix` to the folder of conda-forge's packages that this build may use, and fills it if asked to.
# It is all of the compiled libraries or none, since a process has one zlib and one libstdc++ for all that need them.
string(COMPARE NOTEQUAL "${SKBUILD}" "" under_pip)
option(WHYHANG_FETCH_LIBRARIES "Take the command's libraries from conda-forge, and install them with it" ${under_pip})

if(NOT WHYHANG_FETCH_LIBRARIES)
  file(REAL_PATH ${PROJECT_SOURCE_DIR}/.venv environment)
  cmake_path(SET conda_prefix NORMALIZE ${environment}/../conda-forge-sources)  # where scripts/setup puts what Debian lacks
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
set(conda_prefix ${PROJECT_BINARY_DIR}/conda)
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/conda_packages.py ${conda_prefix} sources libraries
                RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The libraries could not be fetched, for the reason above.")
endif()
list(PREPEND CMAKE_PREFIX_PATH ${conda_prefix})
set(Iconv_IS_BUILT_IN FALSE)  # libiconv's header hides glibc's

# The newer libstdc++ serves both the compiler and conda-forge's libraries.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6 OUTPUT_VARIABLE own OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${own} own)
file(REAL_PATH ${conda_prefix}/lib/libstdc++.so.6 fetched)
foreach(version own fetched)
  string(REGEX MATCH "[0-9][0-9.]*$" ${version} ${${version}})
endforeach()
if(own VERSION_GREATER fetched)
  file(REMOVE ${conda_prefix}/lib/libstdc++.so ${conda_prefix}/lib/libstdc++.so.6)
endif()
