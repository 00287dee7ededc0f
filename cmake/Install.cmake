# The command and the library find each other as ../bin and ../lib, so neither follows GNUInstallDirs' lib64.
set(WHYHANG_BUNDLE_DIR "" CACHE PATH "Folder of shared libraries to install for the command")
set(WHYHANG_LICENCES_DIR "" CACHE PATH "Folder of licence texts to install (default: those of Debian's packages)")

if(SKBUILD)  # pip puts these two into the environment's bin and its root
  set(command_folder ${SKBUILD_SCRIPTS_DIR})
  set(data ${SKBUILD_DATA_DIR}/)
else()
  set(command_folder bin)
  set(data "")
endif()

install(TARGETS whyhang RUNTIME DESTINATION ${command_folder})
install(TARGETS whyhang_shim LIBRARY DESTINATION ${data}lib)
install(FILES docs/notices.md DESTINATION ${data}share/doc/whyhang)

if(WHYHANG_BUNDLE_DIR)
  set_target_properties(whyhang PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/whyhang")
  install(DIRECTORY ${WHYHANG_BUNDLE_DIR}/ DESTINATION ${data}lib/whyhang)
endif()

set(licences ${data}share/doc/whyhang/licences)
if(WHYHANG_LICENCES_DIR)
  install(DIRECTORY ${WHYHANG_LICENCES_DIR}/ DESTINATION ${licences})
else()
  foreach(package libcli11-dev libfmt-dev nlohmann-json3-dev spirv-headers)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package} OPTIONAL)
  endforeach()
endif()
get_directory_property(unwind_libraries DIRECTORY src/interpose DEFINITION unwind_libraries)
file(GLOB unwind_licences ${unwind_libraries}/../../../share/doc/libunwind-[0-9]*-dev/copyright)
foreach(text ${unwind_licences})
  install(FILES ${text} DESTINATION ${licences} RENAME llvm-libunwind)
endforeach()
