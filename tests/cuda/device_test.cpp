#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include "cuda/backend.hpp"

namespace longhaul::kernels {
namespace {

class RealGpu : public testing::Test {
 protected:
  void SetUp() override {
    std::string why_not;
    gpu = test::real_gpu(why_not);
    if (gpu == nullptr) GTEST_SKIP() << why_not;
  }

  // Queues enough work for the host to run well ahead.
  void keep_busy() const {
    const Tensor square = at::full({4096, 4096}, 1.0F, gpu->place());
    for (int round = 0; round < 8; ++round) square.mm(square);
  }

  const Device* gpu = nullptr;
};

TEST_F(RealGpu, UploadsWhatTheHostHeldAtTheCall) {
  for (const int64_t count : {0, 100, 5 << 20}) {
    const Tensor host = at::arange(count);
    keep_busy();
    const Tensor uploaded = gpu->upload(host);
    gpu->upload(host.fill_(-1));
    EXPECT_TRUE(uploaded.cpu().equal(at::arange(count)));
  }
}

TEST_F(RealGpu, OrdersCopiesWithCompute) {
  for (const int64_t count : {100, 5 << 20}) {
    const Tensor host = gpu->host_buffer({count}, at::kFloat), back = at::empty({count}, gpu->place());
    EXPECT_TRUE(host.is_pinned());
    keep_busy();
    gpu->copy(host, at::full({count}, 3.0F, gpu->place())).wait();
    const Tensor reusing = at::full({count}, 4.0F, gpu->place());
    gpu->copy(back, host).wait();
    EXPECT_TRUE((back + reusing).eq(7).all().item<bool>());
  }
}

TEST_F(RealGpu, LetsTheCheckEndAWait) {
  keep_busy();
  EXPECT_THROW(gpu->synchronize([] { throw std::range_error("deadline"); }), std::range_error);
  gpu->synchronize([] {});
}

TEST_F(RealGpu, MarksTimesInOrderAcrossWaits) {
  const auto first = gpu->mark();
  keep_busy();
  gpu->synchronize([] {});
  keep_busy();
  const auto second = gpu->mark();
  gpu->synchronize([] {});
  EXPECT_GT(second(), first());
}

TEST_F(RealGpu, MultipliesFloat32InFull) {
  const Tensor nearly_one = at::full({256, 256}, 1 + 0x1p-15F, gpu->place());  // TF32 would make it 1
  EXPECT_EQ(nearly_one.mm(nearly_one.round())[0][0].item<float>(), 256 + 0x1p-7F);
}

TEST_F(RealGpu, CountsItsMemory) {
  const Tensor held = at::empty({1 << 28}, at::TensorOptions(gpu->place()).dtype(at::kByte));
  EXPECT_GE(gpu->peak_bytes(), held.numel());
  EXPECT_GT(gpu->total_bytes(), gpu->peak_bytes());
}

}  // namespace
}  // namespace longhaul::kernels
