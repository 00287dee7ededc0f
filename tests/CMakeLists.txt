add_subdirectory(emulator)
add_subdirectory(fuzz)
add_subdirectory(interpose/programs)

find_package(GTest REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS trace/*_test.cpp analyzer/*_test.cpp analyzer/barrier/*_test.cpp attach/*_test.cpp)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE .)
target_compile_options(unit_tests PRIVATE -O0)  # they compile in half the time
target_link_libraries(unit_tests PRIVATE whyhang_attach whyhang_monitor whyhang_trace_writer GTest::gmock GTest::gtest_main)
add_test(NAME unit_tests COMMAND unit_tests --gtest_brief=1)
compile_by_folder(unit_tests)
if(IS_DIRECTORY /dev/shm)  # the random programs write some 100,000 small traces
  set_tests_properties(unit_tests PROPERTIES ENVIRONMENT TMPDIR=/dev/shm)
endif()
