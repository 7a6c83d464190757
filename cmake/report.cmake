# The report's style and script are compiled into the library.
foreach(file page.css page.js)
  string(MAKE_C_IDENTIFIER ${file} name)
  set(input ${PROJECT_SOURCE_DIR}/src/tools/report/${file})
  add_custom_command(OUTPUT ${name}.c DEPENDS ${input} cmake/embed.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${name}.c -DNAME=${name} -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(pawl_core PRIVATE ${name}.c)
endforeach()
