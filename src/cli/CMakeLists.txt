find_package(CLI11 REQUIRED)

include(${PROJECT_SOURCE_DIR}/cmake/EmbedPython.cmake)
embed_python(${CMAKE_CURRENT_BINARY_DIR}/doctor_probe_source.h doctor_probe.py)
file(GLOB selftest_jobs CONFIGURE_DEPENDS selftest/jobs/*.py selftest/jobs/*.ptx)
embed_python(${CMAKE_CURRENT_BINARY_DIR}/selftest_job_files.h VARIABLE kSelftestJobFiles ${selftest_jobs})

file(GLOB sources CONFIGURE_DEPENDS *.cpp selftest/*.cpp)
add_executable(whyhang ${sources})
target_include_directories(whyhang PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(whyhang PRIVATE whyhang_monitor CLI11::CLI11 nvidia_headers ${CMAKE_DL_LIBS})
set_target_properties(whyhang PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
compile_by_folder(whyhang)
