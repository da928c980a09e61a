# Two MPI or NCCL libraries in one process link without complaint, and then crash or hang.
set(mpi_name "libmpi(ch)?(_cray|_gnu[_0-9]*)?\\.so")
set(mpi_libraries ${MPI_C_LIBRARIES})
list(FILTER mpi_libraries INCLUDE REGEX "/${mpi_name}")
list(POP_FRONT mpi_libraries LONGHAUL_MPI_LIBRARY) # none where the compiler is MPI's own wrapper

find_library(LONGHAUL_TORCH_LIBRARY torch_cpu PATHS ${TORCH_INSTALL_PREFIX}/lib ${TORCH_WHEEL_DIR}/lib NO_DEFAULT_PATH)
if(LONGHAUL_MPI_LIBRARY)
  set(hdf5_libraries ${HDF5_C_LIBRARIES})
  list(FILTER hdf5_libraries INCLUDE REGEX "/libhdf5[^/]*\\.so")
  foreach(library ${hdf5_libraries})
    longhaul_require_one_copy(${library} ${mpi_name} ${LONGHAUL_MPI_LIBRARY}
                              "Set HDF5_ROOT to a serial HDF5 or to one built with this MPI, or MPI_HOME to the other MPI")
  endforeach()
  if(LONGHAUL_TORCH_LIBRARY)
    longhaul_require_one_copy(${LONGHAUL_TORCH_LIBRARY} ${mpi_name} ${LONGHAUL_MPI_LIBRARY}
                              "Use a LibTorch without MPI, such as PyTorch's wheel, or set MPI_HOME to the other MPI")
  endif()
endif()
if(LONGHAUL_CUDA AND EXISTS ${TORCH_INSTALL_PREFIX}/lib/libtorch_cuda.so)
  longhaul_require_one_copy(${TORCH_INSTALL_PREFIX}/lib/libtorch_cuda.so "libnccl\\.so" ${NCCL_LIBRARY}
                            "Set NCCL_ROOT to the directory above the lib/ of LibTorch's copy")
endif()
