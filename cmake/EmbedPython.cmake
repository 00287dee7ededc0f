# Writes a header with `kPythonModules`: the name and source of each file, in the order given.
function(embed_python header)
  set(rows "")
  foreach(file ${ARGN})
    cmake_path(GET file STEM name)
    file(READ ${file} source)
    string(APPEND rows "    {\"${name}\", R\"python(${source})python\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(WRITE ${header}.new "#pragma once\n#include <utility>\n"
                           "inline constexpr std::pair<const char*, const char*> kPythonModules[] = {\n${rows}};\n")
  file(COPY_FILE ${header}.new ${header} ONLY_IF_DIFFERENT)
endfunction()
