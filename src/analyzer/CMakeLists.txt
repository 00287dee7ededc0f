find_package(fmt REQUIRED)
find_package(Iconv REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_analyzer STATIC ${sources})
target_link_libraries(whyhang_analyzer PUBLIC whyhang_trace_reader fmt::fmt Threads::Threads
                      PRIVATE dw Iconv::Iconv LibArchive::LibArchive nlohmann_json::nlohmann_json)

find_package(SPIRV-Headers REQUIRED)
find_library(LZ4_LIBRARY lz4 REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
target_link_libraries(whyhang_analyzer PRIVATE ${LZ4_LIBRARY} ${ZSTD_LIBRARY} SPIRV-Headers::SPIRV-Headers)
compile_by_folder(whyhang_analyzer TOGETHER ingest rules)
