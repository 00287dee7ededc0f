find_package(fmt REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_analyzer STATIC ${sources})
target_link_libraries(whyhang_analyzer PUBLIC whyhang_trace_reader fmt::fmt)
