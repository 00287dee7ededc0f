# Defines `llvm_unwind`: the part of LLVM's libunwind that walks a stack. The rest of its archive defines _Unwind_*, which
# would take over the job's exceptions as they pass through a hook, and crash it.
set(WHYHANG_LIBUNWIND_ROOT "" CACHE PATH "Folder with lib/libunwind.a and include/libunwind.h of LLVM")
file(REAL_PATH ${PROJECT_SOURCE_DIR}/.venv environment)
file(GLOB cached_root ${environment}/../libunwind/usr/lib/llvm-*)  # where scripts/setup unpacks it
file(GLOB llvm_roots /usr/lib/llvm-*)
find_file(unwind_archive libunwind.a NO_CACHE NO_DEFAULT_PATH PATHS ${WHYHANG_LIBUNWIND_ROOT} ${cached_root} ${llvm_roots} PATH_SUFFIXES lib)
if(NOT unwind_archive)
  message(FATAL_ERROR "LLVM's libunwind.a was not found. Run scripts/build, which fetches it, or set WHYHANG_LIBUNWIND_ROOT.")
endif()
cmake_path(GET unwind_archive PARENT_PATH unwind_libraries)

set(unwind_objects libunwind.cpp.o UnwindRegistersRestore.S.o UnwindRegistersSave.S.o)
set(unwind_folder ${CMAKE_CURRENT_BINARY_DIR}/llvm_unwind)
file(ARCHIVE_EXTRACT INPUT ${unwind_archive} DESTINATION ${unwind_folder} PATTERNS ${unwind_objects})
# Not its whole include folder, whose unwind.h would hide the compiler's.
file(COPY ${unwind_libraries}/../include/libunwind.h ${unwind_libraries}/../include/__libunwind_config.h
     DESTINATION ${unwind_folder} FOLLOW_SYMLINK_CHAIN)
list(TRANSFORM unwind_objects PREPEND ${unwind_folder}/)
add_library(llvm_unwind INTERFACE)
target_include_directories(llvm_unwind SYSTEM INTERFACE ${unwind_folder})
target_link_libraries(llvm_unwind INTERFACE ${unwind_objects})
