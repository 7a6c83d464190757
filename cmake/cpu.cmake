# The CPU back end.
file(GLOB cpu_sources CONFIGURE_DEPENDS src/backend/cpu/*.c)
target_sources(pawl_core PRIVATE ${cpu_sources})
