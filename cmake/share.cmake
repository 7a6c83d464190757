# What every installation has in share/: the man page, completion and the recipes.
add_custom_command(OUTPUT pawl.1 pawl.bash DEPENDS pawl
  COMMAND pawl --print man > pawl.1
  COMMAND pawl --print bash > pawl.bash)
add_custom_target(pawl_manual ALL DEPENDS pawl.1 pawl.bash)
install(FILES ${PROJECT_BINARY_DIR}/pawl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/pawl.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME pawl)
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/pawl)
