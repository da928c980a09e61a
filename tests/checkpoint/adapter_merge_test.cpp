#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "longhaul/checkpoint/adapter.hpp"

#include "support/refusal.hpp"

namespace longhaul::checkpoint {
namespace {

using Tensors = std::vector<TensorInfo>;

// Of rank 2 and scale 3, with every value 1. Its target_modules name nothing.
AdapterMerge merge_of(const Tensors& tensors) {
  const Tuning tuning{.rank = 2, .alpha = 6, .trained_tokens = {{"table", {1}}}};
  return {tuning, tensors, [](const std::string&, const Box& box, float* out) { std::fill_n(out, box.size(), 1.0F); }};
}

TEST(AdapterMerge, ChangesAModuleOfAnyName) {
  const AdapterMerge merge = merge_of({{"mlp.w1.weight", {3, 4}},
                                       {"mlp.w1.lora_A.weight", {2, 4}},
                                       {"mlp.w1.lora_B.weight", {3, 2}},
                                       {"mlp.up_proj.weight", {3, 4}}});
  std::vector<float> values{10, 20};
  for (const char* weight : {"mlp.w1.weight", "mlp.up_proj.weight"}) {
    merge.apply(weight, {.row = 1, .rows = 1, .column = 2, .columns = 2}, values.data());
    EXPECT_THAT(values, testing::ElementsAre(16, 26)) << weight;
  }
}

TEST(AdapterMerge, RefusesATensorThatNoWeightTakesIn) {
  const TensorInfo weight{"w.weight", {3, 4}}, down{"w.lora_A.weight", {2, 4}}, up{"w.lora_B.weight", {3, 2}};
  const TensorInfo rows{"table" + std::string(kTokenRows), {1, 4}};
  for (const Tensors& tensors : std::vector<Tensors>{{down, up},
                                                     {weight, down},
                                                     {weight, up},
                                                     {{"w.weight", {4, 3}}, down, up},
                                                     {rows},
                                                     {{"table.weight", {1, 4}}, rows}}) {
    EXPECT_THAT(test::refusal([&] { merge_of(tensors); }), testing::HasSubstr("does not fit a weight of this model"));
  }
}

}  // namespace
}  // namespace longhaul::checkpoint
