# json-c does not survive a failed allocation, and has no hook for an allocator. Where its static library is installed,
# pawl links a copy in which those calls lead to src/base/json.c instead.
pkg_get_variable(json_c_folder json-c libdir)
find_library(JSON_C_ARCHIVE libjson-c.a PATHS ${json_c_folder} NO_DEFAULT_PATH)
if(JSON_C_ARCHIVE AND NOT APPLE)
  set(renamed)
  foreach(function malloc calloc realloc strdup)
    list(APPEND renamed --redefine-sym=${function}=json_c_${function})
  endforeach()
  add_custom_command(OUTPUT json-c.o DEPENDS ${JSON_C_ARCHIVE} VERBATIM
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -fno-lto -o json-c.o -Wl,--whole-archive ${JSON_C_ARCHIVE}
    COMMAND ${CMAKE_OBJCOPY} ${renamed} --remove-section=.gnu.lto_* json-c.o)
  target_sources(pawl_core PRIVATE ${PROJECT_BINARY_DIR}/json-c.o)
  set_property(SOURCE src/base/json.c APPEND PROPERTY COMPILE_DEFINITIONS PAWL_WRAPS_JSON_C)
endif()
