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

TEST(Census, TellsABrokenNodeFromAWrongRequest) {
  const auto is_fault = [](const Machine& site, bool were_allocated) {
    machine() = site;
    return count_gpus(were_allocated).is_fault;
  };
  unsetenv("CUDA_VISIBLE_DEVICES");
  for (const bool were_allocated : {false, true}) {
    EXPECT_TRUE(is_fault({.gpus = {kA100}, .start_failure = cudaErrorUnknown}, were_allocated));
    EXPECT_EQ(is_fault({.driver_version = 0}, were_allocated), were_allocated);
    EXPECT_EQ(is_fault({.start_failure = cudaErrorStubLibrary}, were_allocated), were_allocated);
    EXPECT_EQ(is_fault({}, were_allocated), were_allocated);
    EXPECT_FALSE(is_fault({.driver_version = 12040, .gpus = {kA100}}, were_allocated));
    EXPECT_FALSE(is_fault({.gpus = {kV100}}, were_allocated));
  }
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_FALSE(is_fault({}, true));
  unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST(Census, NamesTheUsableGpusByUuid) {
  cudaDeviceProp named = kA100;
  named.uuid = {{'\xfe', 0, ' '}};
  const Census census = census_of({.gpus = {kV100, named}});
  EXPECT_EQ(census.obstacle, "");
  ASSERT_EQ(census.usable.size(), 1U);
  EXPECT_EQ(census.usable[0].index, 1);
  EXPECT_EQ(census.usable[0].uuid, "fe0020" + std::string(26, '0'));
}

TEST(Census, UsesCudnnFromHopperUnlessToldNotTo) {
  const auto shortest = [](const cudaDeviceProp& gpu) {
    return shortest_for_cudnn(census_of({.gpus = {gpu}}).usable.at(0));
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

TEST(Census, FindsFp8FromAdaOn) {
  const auto has_fp8 = [](int major, int minor) {
    return census_of({.gpus = {{"GPU", major, minor, 100, 48}}}).usable.at(0).has_fp8;
  };
  EXPECT_FALSE(has_fp8(8, 0) || has_fp8(8, 6));
  EXPECT_TRUE(has_fp8(8, 9) && has_fp8(9, 0) && has_fp8(12, 0));
}

TEST(Census, KnowsModelsByWholeWords) {
  EXPECT_EQ(peak_rates(kA100.name).bfloat16, 312e12);
  EXPECT_EQ(peak_rates("NVIDIA A100 80GB PCIe").float32, 19.5e12);
  EXPECT_EQ(peak_rates("NVIDIA H100 80GB HBM3").bfloat16, 989e12);
  EXPECT_EQ(peak_rates("NVIDIA H100 PCIe").bfloat16, 756e12);
  EXPECT_EQ(peak_rates("NVIDIA GB200").bfloat16, 2500e12);
  EXPECT_EQ(peak_rates("NVIDIA B300 SXM6 AC").bfloat16, 2250e12);
  EXPECT_EQ(peak_rates("NVIDIA RTX PRO 6000 Blackwell Server Edition").bfloat16, 480e12);
  EXPECT_DOUBLE_EQ(peak_rates("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition").bfloat16, 438.9e12);
  EXPECT_EQ(peak_rates("NVIDIA GeForce RTX 5090").bfloat16, 209.5e12);
  EXPECT_EQ(peak_rates("NVIDIA GeForce RTX 5090 Laptop GPU").bfloat16, 0);
  EXPECT_EQ(peak_rates("NVIDIA RTX A4000").bfloat16, 0);
  EXPECT_EQ(peak_rates("NVIDIA A100-SXM4-40GB MIG 1g.5gb").bfloat16, 0);
}

}  // namespace
}  // namespace longhaul::kernels::nvidia
