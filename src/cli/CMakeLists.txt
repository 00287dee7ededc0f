find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

include(${PROJECT_SOURCE_DIR}/cmake/EmbedPython.cmake)
embed_python(${CMAKE_CURRENT_BINARY_DIR}/doctor_probe_source.h doctor_probe.py)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(whyhang ${sources})
target_include_directories(whyhang PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(whyhang PRIVATE WHYHANG_VERSION="${PROJECT_VERSION}")
target_link_libraries(whyhang PRIVATE whyhang_analyzer CLI11::CLI11 nlohmann_json::nlohmann_json nvidia_headers
                                      ${CMAKE_DL_LIBS})
set_target_properties(whyhang PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
compile_by_folder(whyhang)
