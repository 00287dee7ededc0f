# Finds the libraries of the command.
include(${CMAKE_CURRENT_LIST_DIR}/FetchLibraries.cmake)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(Iconv REQUIRED)
find_package(LibArchive REQUIRED)
find_package(mimalloc REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)
find_package(SPIRV-Headers REQUIRED)
find_package(Threads REQUIRED)

# For a library that may come with no CMake package.
function(import_library target name header)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${name}_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

import_library(elfutils::dw dw elfutils/libdwfl.h)
import_library(elfutils::elf elf gelf.h)
import_library(lz4::lz4 lz4 lz4.h)
import_library(zstd::zstd zstd zstd.h)

find_package(re2 QUIET)  # its package names Abseil, which it has needed since 2023
if(NOT re2_FOUND)
  import_library(re2::re2 re2 re2/re2.h)
endif()

find_path(inja_INCLUDE_DIR inja/inja.hpp PATHS ${conda_prefix}/include REQUIRED)
add_library(inja::inja INTERFACE IMPORTED)
target_include_directories(inja::inja INTERFACE ${inja_INCLUDE_DIR})
target_link_libraries(inja::inja INTERFACE nlohmann_json::nlohmann_json)
