embed_text(${CMAKE_CURRENT_BINARY_DIR}/html_templates.h VARIABLE kHtmlTemplates html/list.html html/page.html)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(whyhang_report STATIC ${sources})
target_include_directories(whyhang_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(whyhang_report PUBLIC WHYHANG_VERSION="${PROJECT_VERSION}")
target_link_libraries(whyhang_report PUBLIC whyhang_analyzer nlohmann_json::nlohmann_json PRIVATE inja::inja pugixml::pugixml)
compile_by_folder(whyhang_report TOGETHER .)
