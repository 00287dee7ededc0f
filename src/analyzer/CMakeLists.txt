find_package(fmt REQUIRED)
find_package(Iconv REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ingest/*.cpp match/*.cpp model/*.cpp rules/*.cpp source/*.cpp)
add_library(whyhang_analyzer STATIC ${sources})
target_link_libraries(whyhang_analyzer PUBLIC whyhang_trace_reader fmt::fmt Threads::Threads
                      PRIVATE dw Iconv::Iconv LibArchive::LibArchive nlohmann_json::nlohmann_json)

find_package(SPIRV-Headers REQUIRED)
find_library(LZ4_LIBRARY lz4 REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
file(GLOB_RECURSE barrier_sources CONFIGURE_DEPENDS barrier/*.cpp)
target_sources(whyhang_analyzer PRIVATE ${barrier_sources})
target_link_libraries(whyhang_analyzer PRIVATE ${LZ4_LIBRARY} ${ZSTD_LIBRARY} SPIRV-Headers::SPIRV-Headers)
compile_by_folder(whyhang_analyzer)
