# What the tests of this folder run under the shim. All of it lands in test_programs/ of the build folder.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_programs)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_programs)
add_compile_options(-O2)  # for the tail calls
add_link_options(LINKER:--no-as-needed)

add_library(caller_code OBJECT caller.cpp)
foreach(copy 1 2)
  add_library(nccl_copy${copy} SHARED numbered_nccl.cpp)
  add_library(cudart_copy${copy} SHARED numbered_runtime.cpp)
  target_compile_definitions(nccl_copy${copy} PRIVATE COPY=${copy})
  target_compile_definitions(cudart_copy${copy} PRIVATE COPY=${copy})
  target_link_options(cudart_copy${copy} PRIVATE LINKER:--default-symver)  # as libcudart is linked
  add_library(caller${copy} SHARED)
  target_link_libraries(caller${copy} PRIVATE caller_code nccl_copy${copy} cudart_copy${copy} ${CMAKE_DL_LIBS})
endforeach()

# It names no library of its own, and finds them through the bundle that loads it.
add_library(underlinked SHARED)
target_link_libraries(underlinked PRIVATE caller_code ${CMAKE_DL_LIBS})
add_library(bundle SHARED numbered_runtime.cpp)
target_compile_definitions(bundle PRIVATE COPY=3)
target_link_libraries(bundle PRIVATE underlinked nccl_copy2)

add_library(embedded_nccl SHARED nvml_user.cpp)
add_library(nccl_with_nvml SHARED nvml_user.cpp numbered_nccl.cpp)
target_compile_definitions(nccl_with_nvml PRIVATE COPY=1)
add_library(dlsym_wrapper SHARED dlsym_wrapper.cpp)
foreach(target embedded_nccl nccl_with_nvml dlsym_wrapper)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

if(TARGET emulated_nccl)
  add_executable(nccl_scenarios nccl_scenarios.cpp)
  target_compile_options(nccl_scenarios PRIVATE -O0)
  target_link_libraries(nccl_scenarios PRIVATE emulated_nccl emulated_cudart nvidia_headers Threads::Threads)
  foreach(sample idle_device ungrouped_launch)
    foreach(variant broken fixed)
      add_executable(${sample}_${variant} ${PROJECT_SOURCE_DIR}/samples/${sample}/${variant}.cpp)
      target_compile_options(${sample}_${variant} PRIVATE -O0)
      target_link_libraries(${sample}_${variant} PRIVATE emulated_nccl emulated_cudart nvidia_headers Threads::Threads)
    endforeach()
  endforeach()
endif()
