# embed_text(HEADER [VARIABLE NAME] FILE...) writes a header with an array, by default `kPythonModules`: the name and
# text of each file, in the order given. A name loses its `.py`.
function(embed_text header)
  cmake_parse_arguments(PARSE_ARGV 1 given "" VARIABLE "")
  if(NOT given_VARIABLE)
    set(given_VARIABLE kPythonModules)
  endif()
  set(rows "")
  foreach(file ${given_UNPARSED_ARGUMENTS})
    cmake_path(GET file FILENAME name)
    string(REGEX REPLACE "\\.py$" "" name ${name})
    file(READ ${file} source)
    string(APPEND rows "    {\"${name}\", R\"embedded(${source})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(WRITE ${header}.new "#pragma once\n#include <utility>\n"
                           "inline constexpr std::pair<const char*, const char*> ${given_VARIABLE}[] = {\n${rows}};\n")
  file(COPY_FILE ${header}.new ${header} ONLY_IF_DIFFERENT)
endfunction()
