# The command and the library find each other as ../bin and ../lib, so neither follows GNUInstallDirs' lib64.

if(SKBUILD)  # pip puts these two into the environment's bin and its root
  set(command_folder ${SKBUILD_SCRIPTS_DIR})
  set(data ${SKBUILD_DATA_DIR}/)
  install(FILES src/pytest_plugin/pytest_whyhang.py DESTINATION .)
else()
  set(command_folder bin)
  set(data "")
  install(FILES src/pytest_plugin/pytest_whyhang.py DESTINATION share/whyhang)
endif()

install(TARGETS whyhang RUNTIME DESTINATION ${command_folder})
install(TARGETS whyhang_shim LIBRARY DESTINATION ${data}lib)
install(FILES docs/notices.md DESTINATION ${data}share/doc/whyhang)

set(licences ${data}share/doc/whyhang/licences)
if(WHYHANG_FETCH_LIBRARIES)
  # RPATH rather than RUNPATH, so that an older libstdc++ in a job's LD_LIBRARY_PATH does not win.
  set_target_properties(whyhang PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/whyhang")
  target_link_options(whyhang PRIVATE -L${conda_prefix}/lib LINKER:-rpath-link,${conda_prefix}/lib
                      LINKER:--disable-new-dtags LINKER:--as-needed)
  set(bundle ${PROJECT_BINARY_DIR}/lib/whyhang)
  add_custom_target(bundle_libraries ALL VERBATIM
                    COMMAND ${CMAKE_COMMAND} -E rm -rf ${bundle}
                    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py $<TARGET_FILE:whyhang>
                            ${conda_prefix} ${bundle})
  install(DIRECTORY ${bundle} DESTINATION ${data}lib)
else()
  foreach(package libcli11-dev libfmt-dev nlohmann-json3-dev spirv-headers)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package} OPTIONAL)
  endforeach()
endif()
install(DIRECTORY ${conda_prefix}/licences/ DESTINATION ${licences} OPTIONAL)
get_directory_property(unwind_licence DIRECTORY src/interpose DEFINITION unwind_licence)
foreach(text ${unwind_licence})
  install(FILES ${text} DESTINATION ${licences} RENAME llvm-libunwind)
endforeach()
