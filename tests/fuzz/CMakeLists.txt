# One program holds every target. Without libFuzzer it only replays the inputs that it is given.
add_executable(fuzzer libfuzzer_entry.cpp targets.cpp mutations.cpp ${PROJECT_SOURCE_DIR}/src/cli/barriers_launch.cpp
                      ${PROJECT_SOURCE_DIR}/src/interpose/kernels/binary.cpp)
target_link_libraries(fuzzer PRIVATE whyhang_attach whyhang_report)
add_executable(save_memory save_memory.cpp)
target_compile_options(save_memory PRIVATE -O0)
target_link_libraries(save_memory PRIVATE whyhang_attach)
set_target_properties(fuzzer save_memory PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_programs)

if(WHYHANG_LIBFUZZER)
  foreach(target whyhang_trace_reader whyhang_inspect whyhang_analyzer whyhang_attach whyhang_report fuzzer)
    target_compile_options(${target} PRIVATE -O1 -fsanitize=fuzzer-no-link)
  endforeach()
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  target_sources(fuzzer PRIVATE replay.cpp)
  target_compile_options(fuzzer PRIVATE -O0)
  set_target_properties(fuzzer PROPERTIES UNITY_BUILD ${WHYHANG_COMPILE_BY_FOLDER})
endif()
