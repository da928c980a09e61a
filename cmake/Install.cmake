# What `cmake --install` and CPack put where. All of it finds the rest by relative paths, so the prefix may move.
set(LONGHAUL_MODULE_PREREQUISITES "" CACHE STRING "The site's modules that longhaul's loads, such as openmpi/4.1;cuda/13")

# A user's conda environment, wheel or unpacked LibTorch may go away, or be closed to others. A site's libraries stay.
set(private_trees "")
foreach(library ${LONGHAUL_MPI_LIBRARY} ${LONGHAUL_TORCH_LIBRARY})
  cmake_path(SET tree NORMALIZE ${library}/../..)
  if(EXISTS ${tree}/conda-meta OR EXISTS ${tree}/build-version)
    list(APPEND private_trees ${tree})
  elseif(EXISTS ${tree}/version.py) # a wheel, whose CUDA libraries are in the packages beside it
    cmake_path(SET tree NORMALIZE ${tree}/..)
    list(APPEND private_trees ${tree})
  endif()
endforeach()
list(REMOVE_DUPLICATES private_trees)
set(LONGHAUL_BUNDLE_FROM "${private_trees}" CACHE STRING "Directories whose libraries are copied into the install")

# Unlike a RUNPATH, an RPATH wins over LD_LIBRARY_PATH, which other modules set, and serves the libraries' own needs.
set_target_properties(longhaul PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/longhaul/lib" INSTALL_RPATH_USE_LINK_PATH ON)
target_link_options(longhaul PRIVATE LINKER:--disable-new-dtags)
install(TARGETS longhaul DESTINATION bin)
configure_file(cmake/Bundle.cmake.in Bundle.cmake @ONLY)
install(CODE "set(program \"$<TARGET_FILE:longhaul>\")")
install(SCRIPT ${PROJECT_BINARY_DIR}/Bundle.cmake)

configure_file(modules/mpirun.in packaged/mpirun @ONLY)
configure_file(modules/modulefile.tcl.in packaged/${PROJECT_VERSION} @ONLY)
configure_file(modules/modulefile.lua.in packaged/${PROJECT_VERSION}.lua @ONLY)
set(packaged ${PROJECT_BINARY_DIR}/packaged)
install(PROGRAMS ${packaged}/mpirun DESTINATION libexec/longhaul)
install(FILES ${packaged}/${PROJECT_VERSION} ${packaged}/${PROJECT_VERSION}.lua DESTINATION share/modulefiles/longhaul)
install(FILES docs/longhaul.1 DESTINATION share/man/man1)
install(FILES modules/completion.bash DESTINATION share/bash-completion/completions RENAME longhaul)
install(DIRECTORY jobs inputs DESTINATION share/longhaul)
install(DIRECTORY docs DESTINATION share/doc/longhaul PATTERN *.1 EXCLUDE)
install(FILES README.md INSTALL.md DESTINATION share/doc/longhaul)

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_FILE_NAME longhaul-${PROJECT_VERSION}-cpu)
if(LONGHAUL_CUDA)
  set(CPACK_PACKAGE_FILE_NAME longhaul-${PROJECT_VERSION}-cuda)
endif()
include(CPack)
