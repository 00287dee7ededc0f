file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_attach STATIC ${sources})
target_link_libraries(whyhang_attach PUBLIC whyhang_analyzer whyhang_inspect whyhang_trace_writer
                      PRIVATE elfutils::dw elfutils::elf)
compile_by_folder(whyhang_attach TOGETHER .)
