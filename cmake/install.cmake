# What `make install` and `make package` give. Nothing installed names the checkout or the prefix, so it can be moved.
include(CMakePackageConfigHelpers)

# Libraries that were found outside the system's folders, such as a cluster's MPI, are found there again.
set_target_properties(pawl pawl_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS pawl)
install(TARGETS pawl_shared EXPORT pawl)
install(FILES include/pawl.h TYPE INCLUDE)
if(TARGET pawl_static)
  install(FILES ${PROJECT_BINARY_DIR}/libpawl.a TYPE LIB)
endif()

install(EXPORT pawl NAMESPACE pawl:: FILE pawl-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/pawl)
write_basic_package_version_file(pawl-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pawl-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/pawl)

file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
string(REGEX REPLACE "/$" "" up_to_prefix ${up_to_prefix})
list(JOIN LIBRARIES_LDFLAGS " " static_needs)
configure_file(cmake/pawl.pc.in pawl.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pawl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE)
install(FILES README.md LICENSE TYPE DOC)

set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON) # or cpack would start a build of its own, on one core
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The pawl project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "pawl pre-trains, fine-tunes, scores and runs T5, GPT-2, GPT-J and TAPAS.\nThis is the command, the C library and its header.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
if(PAWL_MPI AND MPI_C_FOUND)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
endif()
include(CPack)
