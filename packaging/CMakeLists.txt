# What is installed. No file names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tandem EXPORT tandem INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tandem TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tandem
    RENAME copyright)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tandem)
install(EXPORT tandem NAMESPACE tandem:: FILE tandem-config.cmake DESTINATION ${package})
write_basic_package_version_file(tandem-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tandem-config-version.cmake DESTINATION ${package})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tandem.pc.in tandem.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tandem.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TANDEM_COMMAND)
    install(TARGETS tandem_command)
    install(FILES tandem.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES completion.bash RENAME tandem
        DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC)
    install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
endif()
if(TANDEM_COMMAND AND TANDEM_SERVER)
    install(FILES tandem.service DESTINATION lib/systemd/system)
    install(FILES haproxy.cfg kubernetes.yaml DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging)
endif()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    set(CPACK_STRIP_FILES ON)
    set(CPACK_PACKAGE_CONTACT "The Tandem project")
    set(CPACK_PACKAGE_DESCRIPTION
        "The tandem command, libtandem and its headers. GPU drivers are loaded if they are there.")
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION science)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY >=)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, libjs-marked, libjs-highlight.js")
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libvulkan1, ocl-icd-libopencl1")
    set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
    include(CPack)
endif()
