# Defines `llvm_unwind`: the part of LLVM's libunwind that walks a stack. The rest of it defines _Unwind_*, which
# would take over the job's exceptions as they pass through a hook, and crash it.
set(WHYHANG_LIBUNWIND_ROOT "" CACHE PATH "Folder with lib/libunwind.a and include/libunwind.h of LLVM")
set(unwind_sources libunwind.cpp UnwindRegistersRestore.S UnwindRegistersSave.S)
set(unwind_folder ${CMAKE_CURRENT_BINARY_DIR}/llvm_unwind)
list(TRANSFORM unwind_sources APPEND .o OUTPUT_VARIABLE unwind_objects)

set(unwind_root ${conda_prefix}/lib/rustlib/src/rust/src/llvm-project/libunwind)
if(EXISTS ${unwind_root} AND NOT WHYHANG_LIBUNWIND_ROOT)
  # Not a target, which would get the project's warnings, sanitizers and linters.
  foreach(source ${unwind_sources})
    add_custom_command(OUTPUT ${unwind_folder}/${source}.o DEPENDS ${unwind_root}/src/${source} VERBATIM
                       COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -O2 -fPIC -fno-exceptions -fno-rtti -funwind-tables -w -DNDEBUG
                               -D_LIBUNWIND_IS_NATIVE_ONLY -D_LIBUNWIND_HIDE_SYMBOLS -I${unwind_root}/include
                               -c ${unwind_root}/src/${source} -o ${unwind_folder}/${source}.o)
  endforeach()
  set(unwind_licence ${unwind_root}/LICENSE.TXT)
else()
  file(GLOB llvm_roots /usr/lib/llvm-*)
  find_file(unwind_archive libunwind.a NO_CACHE NO_DEFAULT_PATH PATHS ${WHYHANG_LIBUNWIND_ROOT} ${llvm_roots} PATH_SUFFIXES lib)
  if(NOT unwind_archive)
    message(FATAL_ERROR "LLVM's libunwind was not found. Run scripts/build, which fetches it, or set WHYHANG_LIBUNWIND_ROOT.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${unwind_archive} DESTINATION ${unwind_folder} PATTERNS ${unwind_objects})
  cmake_path(SET unwind_root NORMALIZE ${unwind_archive}/../..)
  file(GLOB unwind_licence ${unwind_root}/../../share/doc/libunwind-[0-9]*-dev/copyright)
endif()

# Not its whole include folder, whose unwind.h would hide the compiler's.
file(COPY ${unwind_root}/include/libunwind.h ${unwind_root}/include/__libunwind_config.h
     DESTINATION ${unwind_folder} FOLLOW_SYMLINK_CHAIN)
list(TRANSFORM unwind_objects PREPEND ${unwind_folder}/)
add_library(llvm_unwind INTERFACE)
target_include_directories(llvm_unwind SYSTEM INTERFACE ${unwind_folder})
target_sources(llvm_unwind INTERFACE ${unwind_objects})
