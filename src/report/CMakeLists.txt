find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_report STATIC ${sources})
target_compile_definitions(whyhang_report PUBLIC WHYHANG_VERSION="${PROJECT_VERSION}")
target_link_libraries(whyhang_report PUBLIC whyhang_analyzer nlohmann_json::nlohmann_json)
compile_by_folder(whyhang_report TOGETHER .)
