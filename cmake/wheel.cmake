# What pip installs, through scikit-build-core. The prefix is the Python package, site-packages/pawl:
#
#   bin/pawl         the command, for a host without MPI
#   mpi/pawl         the command, linked with the host's MPI; python/_pawl_command.py chooses between the two
#   lib/libpawl.so   the library, and in lib/pawl/ the GPU plug-in
option(PAWL_MANYLINUX "Link for glibc 2.34, as scripts/wheel does on Debian 12" OFF)

set(CMAKE_INSTALL_DATADIR ${SKBUILD_DATA_DIR}/share)
set(CMAKE_INSTALL_MANDIR ${SKBUILD_DATA_DIR}/share/man)
set_property(SOURCE src/base/installation.c src/formats/records/duckdb.c
  APPEND PROPERTY COMPILE_DEFINITIONS PAWL_SITE_PACKAGES="../..")

set(programs pawl)
if(PAWL_MPI AND MPI_C_FOUND)
  add_executable(pawl_alone $<TARGET_OBJECTS:pawl_cli> src/dist/no_mpi.c)
  target_link_libraries(pawl_alone PRIVATE pawl_core)
  target_link_options(pawl_alone PRIVATE LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip_dylibs,--as-needed>)
  target_compile_definitions(pawl_alone PRIVATE
    PAWL_MPI_ABSENCE="its library was not found, so install Open MPI or add its lib folder to LD_LIBRARY_PATH")
  set_target_properties(pawl_alone PROPERTIES OUTPUT_NAME pawl RUNTIME_OUTPUT_DIRECTORY alone)
  list(APPEND programs pawl_alone)
  install(TARGETS pawl DESTINATION mpi)
  install(TARGETS pawl_alone)
else()
  install(TARGETS pawl)
endif()

# A wheel has no links, so the library has one name.
set_property(TARGET pawl_shared PROPERTY VERSION)
set_property(TARGET pawl_shared PROPERTY SOVERSION)
set_target_properties(${programs} pawl_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS pawl_shared)
install(FILES python/_pawl_command.py DESTINATION ${SKBUILD_PLATLIB_DIR})
add_custom_target(wheel_contents)
add_dependencies(wheel_contents ${programs} pawl_shared pawl_manual gpu_plug_in)

# NVIDIA's Python packages, which PyTorch also brings: cuBLASLt 13 and 12, and NCCL.
if(TARGET pawl_cuda)
  set(nvidia $ORIGIN/../../../nvidia)
  set_property(TARGET pawl_cuda PROPERTY INSTALL_RPATH ${nvidia}/cu13/lib ${nvidia}/cublas/lib ${nvidia}/nccl/lib)
endif()

# The command reads Parquet through the extension module of the duckdb package, and has no interpreter. DuckDB's C API
# never uses Python, but the loader wants an address for each of the objects that versions 1.4 and 1.5 refer to.
if(NOT APPLE)
  foreach(name
      PyBaseObject_Type PyBool_Type PyByteArray_Type PyCFunction_Type PyCapsule_Type PyDict_Type PyExc_AttributeError
      PyExc_BufferError PyExc_DeprecationWarning PyExc_Exception PyExc_ImportError PyExc_IndexError PyExc_MemoryError
      PyExc_OverflowError PyExc_RuntimeError PyExc_SystemError PyExc_TypeError PyExc_ValueError PyFloat_Type
      PyFrozenSet_Type PyGen_Type PyInstanceMethod_Type PyMemoryView_Type PyMethod_Type PyModule_Type
      PyObject_GenericGetDict PyObject_GenericSetDict PyProperty_Type PySet_Type PyType_Type _Py_FalseStruct
      _Py_NoneStruct _Py_NotImplementedStruct _Py_TrueStruct)
    foreach(program ${programs})
      target_link_options(${program} PRIVATE LINKER:--defsym=${name}=1,--export-dynamic-symbol=${name})
    endforeach()
  endforeach()
endif()

# Debian's shared libarchive and expat need glibc 2.36, and the first brings 35 MB of ICU for formats that pawl does not
# read. Their archives need only a function that src/base/platform.c supplies.
if(PAWL_MANYLINUX)
  get_target_property(libraries PkgConfig::LIBRARIES INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "(libarchive|libexpat)\\.so$" "\\1.a")
  set_property(TARGET PkgConfig::LIBRARIES PROPERTY INTERFACE_LINK_LIBRARIES ${libraries})
  target_link_options(pawl_core INTERFACE LINKER:--gc-sections) # drops those formats
  set_property(SOURCE src/base/platform.c APPEND PROPERTY COMPILE_DEFINITIONS PAWL_MANYLINUX)
endif()
