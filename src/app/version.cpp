#include "app/version.hpp"

#include <H5public.h>
#include <mpi.h>

#include <array>

#ifdef LONGHAUL_NCCL
#include <ATen/Context.h>
#include <nccl.h>
#endif

#include "longhaul/base/text.hpp"

namespace longhaul::app {
namespace {

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string whole = text.data();
  return whole.substr(0, whole.find_first_of(",\n"));
}

std::string hdf5_version() {
  unsigned major = 0, minor = 0, patch = 0;
  H5get_libversion(&major, &minor, &patch);
  return str(major, '.', minor, '.', patch);
}

std::string gpu_versions() {
#ifdef LONGHAUL_NCCL
  int nccl = 0;
  ncclGetVersion(&nccl);
  const int64_t cudnn = at::Context::versionRuntimeCuDNN();
  return str("CUDA: ", CUDART_VERSION / 1000, '.', CUDART_VERSION % 1000 / 10, "\nNCCL: ", nccl / 10000, '.',
             nccl % 10000 / 100, '.', nccl % 100, "\ncuDNN: ", cudnn / 10000, '.', cudnn / 100 % 100, '.', cudnn % 100);
#else
  return "CUDA: not in this build\nNCCL: not in this build\ncuDNN: not in this build";
#endif
}

}  // namespace

std::string describe_versions() {
  return str("longhaul " LONGHAUL_VERSION "\ncommit: ", commit(), "\nMPI: ", mpi_version(),
             "\nLibTorch: " LONGHAUL_TORCH "\n", gpu_versions(), "\nHDF5: ", hdf5_version(), '\n');
}

}  // namespace longhaul::app
