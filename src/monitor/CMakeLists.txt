file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_monitor STATIC ${sources})
target_link_libraries(whyhang_monitor PUBLIC whyhang_report PRIVATE whyhang_trace_writer)
compile_by_folder(whyhang_monitor TOGETHER .)
