file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_analyzer STATIC ${sources})
target_link_libraries(whyhang_analyzer PUBLIC whyhang_trace_reader fmt::fmt re2::re2 Threads::Threads
                      PRIVATE elfutils::dw elfutils::elf Iconv::Iconv LibArchive::LibArchive lz4::lz4
                              nlohmann_json::nlohmann_json SPIRV-Headers::SPIRV-Headers zstd::zstd)
compile_by_folder(whyhang_analyzer TOGETHER ingest rules)
