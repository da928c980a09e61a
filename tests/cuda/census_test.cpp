#include "kernels/cuda/census.hpp"

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "longhaul/base/error.hpp"

namespace longhaul::kernels::nvidia {
namespace {

using testing::HasSubstr;

constexpr cudaDeviceProp kV100{"Tesla V100-SXM2-32GB", 7, 0, 80, 32}, kA100{"NVIDIA A100-SXM4-80GB", 8, 0, 108, 80};

Census census_of(const Machine& site) {
  machine() = site;
  return count_gpus();
}

TEST(Census, SaysWhyThereIsNoGpu) {
  EXPECT_EQ(census_of({.driver_version = 0}).obstacle, "no NVIDIA driver is installed");
  EXPECT_THAT(census_of({12040, {kA100}}).obstacle,
              HasSubstr("supports CUDA 12.4, and this longhaul was built with CUDA 13.0"));
  EXPECT_THAT(census_of({}).obstacle, HasSubstr("no GPU is visible"));
  EXPECT_THAT(census_of({.gpus = {kV100}}).obstacle, HasSubstr("V100-SXM2-32GB has compute capability 7.0"));
}

TEST(Census, DealsGpusToRanksUnderEitherBinding) {
  const auto dealt = [](const std::vector<cudaDeviceProp>& visible) {
    const Census census = census_of({.gpus = visible});
    EXPECT_EQ(census.obstacle, "");
    return std::vector{census.for_rank(0).index, census.for_rank(1).index, census.for_rank(2).index,
                       census.for_rank(3).index};
  };
  EXPECT_THAT(dealt({kA100, kA100, kA100, kA100}), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(dealt({kA100}), testing::ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(dealt({kA100, kV100, kA100}), testing::ElementsAre(0, 2, 0, 2));
}

TEST(Census, UsesCudnnFromHopperUnlessToldNotTo) {
  const auto shortest = [](const cudaDeviceProp& gpu) {
    return shortest_for_cudnn(census_of({.gpus = {gpu}}).for_rank(0));
  };
  constexpr cudaDeviceProp kH100{"NVIDIA H100 PCIe", 9, 0, 114, 80}, kB200{"NVIDIA B200", 10, 0, 148, 180};
  setenv("LONGHAUL_CUDNN_ATTENTION", "0", 1);
  EXPECT_EQ(shortest(kH100), 0);
  setenv("LONGHAUL_CUDNN_ATTENTION", "off", 1);
  EXPECT_THROW(shortest(kH100), InputError);
  unsetenv("LONGHAUL_CUDNN_ATTENTION");
  setenv("TORCH_CUDNN_SDPA_AVOID_RECOMPILE", "1", 1);
  EXPECT_EQ(shortest(kH100), 0);
  unsetenv("TORCH_CUDNN_SDPA_AVOID_RECOMPILE");
  EXPECT_EQ(shortest(kA100), 0);
  EXPECT_EQ(shortest(kH100), 4096);
  EXPECT_EQ(shortest(kB200), 4096);
}

TEST(Census, KnowsModelsByWholeWords) {
  EXPECT_EQ(peak_rates(kA100.name).bfloat16, 312e12);
  EXPECT_EQ(peak_rates("NVIDIA A100 80GB PCIe").float32, 19.5e12);
  EXPECT_EQ(peak_rates("NVIDIA H100 80GB HBM3").bfloat16, 989e12);
  EXPECT_EQ(peak_rates("NVIDIA H100 PCIe").bfloat16, 756e12);
  EXPECT_EQ(peak_rates("NVIDIA RTX A4000").bfloat16, 0);
  EXPECT_EQ(peak_rates("NVIDIA A100-SXM4-40GB MIG 1g.5gb").bfloat16, 0);
}

}  // namespace
}  // namespace longhaul::kernels::nvidia
