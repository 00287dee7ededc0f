find_package(fmt REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ingest/*.cpp match/*.cpp model/*.cpp rules/*.cpp)
add_library(whyhang_analyzer STATIC ${sources})
target_link_libraries(whyhang_analyzer PUBLIC whyhang_trace_reader fmt::fmt Threads::Threads
                      PRIVATE dw zstd  LibArchive::LibArchive nlohmann_json::nlohmann_json)
