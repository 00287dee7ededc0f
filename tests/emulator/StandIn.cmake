# Sets `names` to the functions that a real library exports. Its header would not do: NVIDIA's libraries import
# undeclared functions from each other.
function(exported_functions library)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${library}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TW] [A-Za-z0-9_]+" names "${symbols}")
  list(TRANSFORM names REPLACE "^ . " "")
  set(names ${names} PARENT_SCOPE)
endfunction()

# Sets `names` to the functions of cuda.h. A machine without a GPU has no driver to ask.
function(driver_functions header)
  file(READ ${header} text)
  string(REGEX MATCHALL "CUDAAPI +cu[A-Za-z0-9_]+|cu[A-Z][A-Za-z0-9]+_v[0-9]" names "${text}")
  list(TRANSFORM names REPLACE "^CUDAAPI +" "")
  list(REMOVE_DUPLICATES names)
  set(names ${names} PARENT_SCOPE)
endfunction()

# Builds lib<name>.so.<major>. Each of FUNCTIONS that SOURCES leave out prints its name and returns ERROR.
# With VERSIONED, symbols carry the soname as their version. Without INTERPOSABLE, a preloaded library does not see
# the calls that one entry point makes to another.
function(add_stand_in name major)
  cmake_parse_arguments(PARSE_ARGV 2 arg "VERSIONED;INTERPOSABLE" ERROR "SOURCES;FUNCTIONS")
  set(target emulated_${name})
  set(stubs "")
  set(exports "")
  set(aliases "")
  foreach(function IN LISTS arg_FUNCTIONS)
    string(APPEND exports "  ${function};\n")
    if(function MATCHES "^p(nccl.*)")
      string(APPEND aliases "${function} = ${CMAKE_MATCH_1};\n")
    else()
      string(APPEND stubs "UNSUPPORTED(${function}, ${arg_ERROR})\n")
    endif()
  endforeach()
  set(version "")
  if(arg_VERSIONED)
    set(version lib${name}.so.${major})
  endif()

  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(CONFIGURE OUTPUT ${generated}_stubs.cpp CONTENT "#include \"core/stub.h\"\n\n${stubs}")
  file(CONFIGURE OUTPUT ${generated}.ld CONTENT "${aliases}VERSION { ${version} {\nglobal:\n${exports}local: *;\n}; }\n")

  add_library(${target} SHARED ${arg_SOURCES} ${generated}_stubs.cpp)
  set_source_files_properties(${generated}_stubs.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0")
  compile_by_folder(${target})
  target_link_libraries(${target} PRIVATE emulator_core)
  target_link_options(${target} PRIVATE ${generated}.ld LINKER:--no-undefined)
  if(NOT arg_INTERPOSABLE)
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major} LINK_DEPENDS ${generated}.ld
                                             LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_DIR}/lib)
endfunction()
