find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(whyhang ${sources})
target_compile_definitions(whyhang PRIVATE WHYHANG_VERSION="${PROJECT_VERSION}")
target_link_libraries(whyhang PRIVATE whyhang_analyzer CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(whyhang PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
