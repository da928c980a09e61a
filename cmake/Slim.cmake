# What the slim tarball holds beyond an install. Its programs start through scripts that find the machine's PyTorch.
file(STRINGS ${TORCH_INSTALL_PREFIX}/version.py version_line REGEX "^__version__ = ")
string(REGEX REPLACE ".*'(.*)'.*" "\\1" LONGHAUL_WHEEL_VERSION "${version_line}")
configure_file(modules/slim/find-torch.sh.in packaged/find-torch.sh @ONLY)

install(FILES ${PROJECT_BINARY_DIR}/packaged/find-torch.sh DESTINATION libexec/longhaul)
install(PROGRAMS modules/slim/longhaul modules/slim/acceptance DESTINATION bin)
install(CODE [[file(CREATE_LINK ../libexec/longhaul/mpirun "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/mpirun" SYMBOLIC)]])
install(DIRECTORY acceptance DESTINATION share/longhaul PATTERN __pycache__ EXCLUDE)
add_custom_target(longhaul_slim DEPENDS ${installed_programs})
