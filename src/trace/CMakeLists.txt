add_library(whyhang_trace_writer STATIC termination.cpp recycler.cpp writer.cpp)
target_include_directories(whyhang_trace_writer PUBLIC ${PROJECT_SOURCE_DIR}/src)

add_library(whyhang_trace_reader STATIC reader.cpp)
target_include_directories(whyhang_trace_reader PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(whyhang_trace_writer PRIVATE -ffunction-sections)
