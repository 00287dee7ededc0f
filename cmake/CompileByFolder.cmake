# Compiles each folder of a target as one unit, since the headers take most of the time, for clang-tidy too. So names in
# anonymous namespaces must differ within a folder.
option(WHYHANG_COMPILE_BY_FOLDER "Faster from scratch; turn it off for faster rebuilds of one file" ON)

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WHYHANG_COMPILE_BY_FOLDER} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
