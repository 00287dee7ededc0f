set(opcodes python/modules/_whyhang_opcodes.py)
set(for_replicas ${opcodes} python/modules/_whyhang_guard.py python/modules/_whyhang_frames.py
                 replica/python/_whyhang_graph.py replica/python/_whyhang_outputs.py replica/python/_whyhang_tracker.py
                 replica/python/_whyhang_source.py)
embed_text(${CMAKE_CURRENT_BINARY_DIR}/plain_modules.h VARIABLE kPlainModules ${opcodes})
embed_text(${CMAKE_CURRENT_BINARY_DIR}/paddle_modules.h VARIABLE kPaddleModules ${for_replicas}
           paddle/python/_whyhang_paddle_autograd.py paddle/python/_whyhang_paddle.py)
embed_text(${CMAKE_CURRENT_BINARY_DIR}/torch_modules.h VARIABLE kTorchModules ${for_replicas}
           torch/python/_whyhang_autograd.py torch/python/_whyhang_modules.py torch/python/_whyhang_worlds.py
           torch/python/_whyhang_wrappers.py torch/python/_whyhang_patches.py torch/python/_whyhang_adapter.py)

include(${PROJECT_SOURCE_DIR}/cmake/LlvmUnwind.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(WHYHANG_SANITIZE)  # a sanitizer calls dlsym as it starts, before any code that it has instrumented can run
  list(FILTER sources EXCLUDE REGEX "/dlsym\\.cpp$")
endif()
add_library(whyhang_shim SHARED ${sources})
set_target_properties(whyhang_shim PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder mpi paddle sycl)  # each as one unit, which compiles faster
  file(GLOB files ${folder}/*.cpp)
  set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${folder})
endforeach()
if(WHYHANG_SANITIZE)  # hooks pass the job's opaque types as void*
  target_compile_options(whyhang_shim PRIVATE -fno-sanitize=function)
endif()
target_include_directories(whyhang_shim PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(whyhang_shim PRIVATE whyhang_inspect whyhang_trace_writer llvm_unwind nvidia_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(whyhang_shim PRIVATE -ffunction-sections -fdata-sections)
# A recorded call runs through a dozen small files. The rest stays out, since the hook tables and dlsym need their symbols
# and sections to stay as they are written.
if(NOT WHYHANG_SANITIZE)  # ASan's constructors do not link after -flto
  set_source_files_properties(calls/calls.cpp calls/channels.cpp python/frames.cpp python/stack.cpp calls/threads.cpp calls/training.cpp cuda/batch.cpp
                              cuda/dependencies.cpp cuda/driver.cpp cuda/event_markers.cpp cuda/timeline.cpp cuda/marker_method.cpp recorder/recorder.cpp nccl/communicators.cpp
                              nccl/operations.cpp torch/autograd.cpp torch/reducer.cpp replica/replica.cpp
                              PROPERTIES COMPILE_OPTIONS "-flto;-O3;-fno-plt")
endif()
# The job's libstdc++ may be older or newer than ours. libgcc_s stays shared: the job's exceptions unwind our frames.
target_link_options(whyhang_shim PRIVATE -flto $<$<CXX_COMPILER_ID:GNU>:-flto-partition=one> -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:-z,defs
                    LINKER:-z,now LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
include(CheckLinkerFlag)
set(busy_code "LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/busy_code.ld")
check_linker_flag(CXX "${busy_code}" WHYHANG_LINKER_INSERTS_SECTIONS)  # gold does not
if(WHYHANG_LINKER_INSERTS_SECTIONS)
  target_link_options(whyhang_shim PRIVATE -ffunction-sections "${busy_code}")
endif()
set_target_properties(whyhang_shim PROPERTIES OUTPUT_NAME whyhang CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map;${CMAKE_CURRENT_SOURCE_DIR}/busy_code.ld")
