add_library(whyhang_trace_writer STATIC termination.cpp recycler.cpp writer.cpp snapshots/counters.cpp snapshots/deaths.cpp
            snapshots/host_file_writer.cpp snapshots/live_folder.cpp snapshots/round.cpp snapshots/summary.cpp)
target_include_directories(whyhang_trace_writer PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(whyhang_trace_writer PRIVATE -ffunction-sections)

add_library(whyhang_trace_reader STATIC file.cpp reader.cpp snapshots/host_file_reader.cpp)
target_include_directories(whyhang_trace_reader PUBLIC ${PROJECT_SOURCE_DIR}/src)
