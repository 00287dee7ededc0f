# Compiles each folder of a target as one unit, since the headers take most of the time, for clang-tidy too. So names in
# anonymous namespaces must differ within a folder.
option(WHYHANG_COMPILE_BY_FOLDER "Faster from scratch; turn it off for faster rebuilds of one file" ON)

# Each folder after TOGETHER is one unit with the folders in it.
function(compile_by_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" TOGETHER)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WHYHANG_COMPILE_BY_FOLDER} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    foreach(together IN LISTS arg_TOGETHER)
      file(REAL_PATH ${together} together)
      file(REAL_PATH ${folder} real_folder)
      cmake_path(IS_PREFIX together ${real_folder} is_inside)
      if(is_inside)
        set(folder ${together})
      endif()
    endforeach()
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
