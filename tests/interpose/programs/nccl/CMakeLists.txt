# Programs that run over the stand-in for NCCL and over NVIDIA's. A test may link their archives in other ways.
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_programs)
add_compile_options(-O0)
link_libraries(nvidia_headers Threads::Threads)

add_library(nccl_ranks STATIC ranks.cpp)
foreach(program answers faults scenarios)
  add_library(nccl_${program}_main STATIC ${program}.cpp)
  add_executable(nccl_${program} $<TARGET_OBJECTS:nccl_${program}_main>)
  target_link_libraries(nccl_${program} PRIVATE nccl_ranks emulated_nccl emulated_cudart)
endforeach()

get_target_property(cuda_major emulated_cudart SOVERSION)
if(cuda_major EQUAL 13)
  add_library(for_debians_archive STATIC for_debians_archive.cpp)
  target_link_libraries(for_debians_archive PRIVATE emulator_core)
endif()

foreach(version 3 4 5 7)
  add_library(users_plugin_v${version} MODULE users_plugin.cpp)
  target_compile_definitions(users_plugin_v${version} PRIVATE VERSION=${version})
  target_include_directories(users_plugin_v${version} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endforeach()
