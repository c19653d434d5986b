# The shared library, and what `cmake --install` and the wheel hold.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The layers listed here are those that define what include/warpwright/ declares.
add_library(warpwright SHARED $<TARGET_OBJECTS:ww_ops> $<TARGET_OBJECTS:ww_tune>)
set_target_properties(ww_ops PROPERTIES VISIBILITY_INLINES_HIDDEN ON)  # or each plan's State would be exported
add_library(warpwright::warpwright ALIAS warpwright)
target_link_libraries(warpwright PRIVATE ww_ops)
target_include_directories(warpwright INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                           "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(warpwright INTERFACE cxx_std_20)
target_link_options(warpwright PRIVATE LINKER:--no-undefined "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
# The soname rises whenever a public struct grows: tests/released/headers_test.cpp has their sizes.
set_target_properties(warpwright PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

# The library finds its cubins from where it lies, which fixes these folders.
set(bundled lib/warpwright)
set(cubins share/warpwright/cubins)
set(component "")
if(SKBUILD)
  set(bundled warpwright/lib)
  set(cubins warpwright/cubins)
  set(component COMPONENT wheel)
  set_target_properties(warpwright PROPERTIES EXCLUDE_FROM_ALL ON)
  set_target_properties(warpwright_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS warpwright_cli DESTINATION warpwright/bin ${component})
  install(TARGETS _core DESTINATION warpwright ${component})
  install(PROGRAMS python/launcher.py DESTINATION "${SKBUILD_SCRIPTS_DIR}" RENAME warpwright ${component})
else()
  set_target_properties(warpwright warpwright_cli PROPERTIES INSTALL_RPATH $ORIGIN/../${bundled})
  install(TARGETS warpwright EXPORT warpwright LIBRARY DESTINATION lib)
  install(TARGETS warpwright_cli RUNTIME DESTINATION bin)
  install(DIRECTORY include/warpwright TYPE INCLUDE)
  install(EXPORT warpwright NAMESPACE warpwright:: FILE warpwright-config.cmake DESTINATION lib/cmake/warpwright)
  write_basic_package_version_file(warpwright-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES "${PROJECT_BINARY_DIR}/warpwright-config-version.cmake" DESTINATION lib/cmake/warpwright)
endif()
install(DIRECTORY "${PROJECT_BINARY_DIR}/cubins/" DESTINATION ${cubins} ${component})

# A shared fmt may exist only on this machine, or only in the build folder, so it travels with what uses it.
get_target_property(fmt_type fmt::fmt TYPE)
get_target_property(fmt_imported fmt::fmt IMPORTED)
if(fmt_imported AND fmt_type STREQUAL SHARED_LIBRARY)
  install(FILES $<TARGET_FILE:fmt::fmt> DESTINATION ${bundled} RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt> ${component})
endif()
