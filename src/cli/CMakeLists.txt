find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

include(${PROJECT_SOURCE_DIR}/cmake/EmbedPython.cmake)
embed_python(${CMAKE_CURRENT_BINARY_DIR}/doctor_probe_source.h doctor_probe.py)

file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
add_library(whyhang_report STATIC ${report_sources})
target_compile_definitions(whyhang_report PUBLIC WHYHANG_VERSION="${PROJECT_VERSION}")
target_link_libraries(whyhang_report PUBLIC whyhang_analyzer nlohmann_json::nlohmann_json)
compile_by_folder(whyhang_report)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(whyhang ${sources})
target_include_directories(whyhang PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(whyhang PRIVATE whyhang_report CLI11::CLI11 nvidia_headers ${CMAKE_DL_LIBS})
set_target_properties(whyhang PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
compile_by_folder(whyhang)
