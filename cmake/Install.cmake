# What `cmake --install` and CPack deliver.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/octet)

install(DIRECTORY include/octet TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(OCTET_BUILD_PROGRAM)
  install(TARGETS octet)
endif()

# Once installed, octet::octet is the shared library, which needs no other development package.
set_target_properties(octet_shared PROPERTIES EXPORT_NAME octet)
set_target_properties(octet_library PROPERTIES EXPORT_NAME static)
install(TARGETS octet_shared EXPORT octetTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS octet_library EXPORT octetStaticTargets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT octetTargets NAMESPACE octet:: DESTINATION ${package_dir})
install(EXPORT octetStaticTargets NAMESPACE octet:: DESTINATION ${package_dir})
write_basic_package_version_file(octetConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/octetConfig.cmake ${PROJECT_BINARY_DIR}/octetConfigVersion.cmake
        DESTINATION ${package_dir})

# Relative to the .pc file, so that `cmake --install --prefix` and moving the tree both work.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/octet.pc.in octet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/octet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(cmake/OnnxRuntime.cmake)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The octet project")
  set(CPACK_PACKAGE_DESCRIPTION "The octet program, and libraries and headers for C++ and C.")
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libjpeg-dev, libprotobuf-dev, libwebp-dev, libzip-dev")
  include(CPack)
endif()
