#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>

#include "longhaul/base/text.hpp"
#include "longhaul/io/dequantized_weights.hpp"

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::io {
namespace {

using testing::HasSubstr;

constexpr const char* kFp8 = R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [4, 3]}})";
constexpr const char* kMxfp4 = R"({"text_config": {"quantization_config": {"quant_method": "mxfp4"}}})";

struct Entry {
  std::string name, code;
  std::vector<int64_t> shape;
  std::string bytes;
};

void save(const test::Scratch& model, const std::vector<Entry>& entries) {
  std::vector<std::string> described;
  described.reserve(entries.size());
  std::string data;
  for (const auto& [name, code, shape, bytes] : entries) {
    described.push_back(str('"', name, R"(":{"dtype":")", code, R"(","shape":[)", join(shape), R"(],"data_offsets":[)",
                            data.size(), ',', data.size() + bytes.size(), "]}"));
    data += bytes;
  }
  const std::string header = str('{', join(described), '}');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  model.write("model.safetensors", std::string(length.begin(), length.end()) + header + data);
}

std::string counting(int count, int first) {
  std::string bytes;
  for (int index = 0; index < count; ++index) bytes += static_cast<char>(first + index);
  return bytes;
}

void expect_boxes(const DequantizedWeights& weights, const Box& whole,
                  const std::function<float(int64_t row, int64_t column)>& value) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 100; ++trial) {
    Box box{.row = below(whole.rows), .column = below(whole.columns)};
    box.rows = 1 + below(whole.rows - box.row);
    box.columns = 1 + below(whole.columns - box.column);
    std::vector<float> got(box.size());
    weights.read("w", whole.columns, box, got.data());
    for (int64_t at = 0; at < box.size(); ++at) {
      ASSERT_EQ(got[at], value(box.row + at / box.columns, box.column + at % box.columns)) << trial << ' ' << at;
    }
  }
}

// Two matrices of 6 by 7, so that the last block of each side is short. Two scales would also divide 6 evenly.
TEST(DequantizedWeights, MultipliesEachFp8BlockByItsScale) {
  const test::Scratch model;
  save(model, {{"w", "F8_E4M3", {2, 6, 7}, counting(84, 8)},
               {"w_scale_inv", "U8", {2, 2, 3}, counting(12, 120)},
               {"w_activation_scale", "F32", {}, counting(4, 0)}});
  const DequantizedWeights weights(model.path(), kFp8);
  EXPECT_EQ(weights.tensors().size(), 1);
  expect_boxes(weights, {.rows = 12, .columns = 7}, [](int64_t row, int64_t column) {
    const auto code = static_cast<int>(8 + row * 7 + column);
    const auto block = static_cast<int>((row / 6 * 2 + row % 6 / 4) * 3 + column / 3);
    return std::ldexp(1 + static_cast<float>(code % 8) / 8, code / 8 - 7 + block + 120 - 127);
  });
}

TEST(DequantizedWeights, UnpacksMxfp4) {
  const test::Scratch model;
  save(model, {{"w_blocks", "U8", {2, 3, 2, 16}, counting(192, 60)}, {"w_scales", "U8", {2, 3, 2}, counting(12, 120)}});
  const DequantizedWeights weights(model.path(), kMxfp4);
  EXPECT_THAT(weights.tensor("w").info.shape, testing::ElementsAre(2, 3, 64));
  expect_boxes(weights, {.rows = 6, .columns = 64}, [](int64_t row, int64_t column) {
    const auto byte = static_cast<int>(60 + row * 32 + column / 2);
    const int code = column % 2 == 0 ? byte % 16 : byte / 16, exponent = code % 8 / 2;
    const float fraction = static_cast<float>(code % 2) / 2;
    const float size = exponent == 0 ? fraction : std::ldexp(1 + fraction, exponent - 1);
    return std::ldexp(code < 8 ? size : -size, static_cast<int>(row * 2 + column / 32) + 120 - 127);
  });
}

TEST(DequantizedWeights, RefusesScalesThatAreMissingOrDoNotFit) {
  const auto refusal = [](const char* config, const std::vector<Entry>& entries) {
    const test::Scratch model;
    save(model, entries);
    return test::refusal([&] { DequantizedWeights(model.path(), config); });
  };
  const Entry values{"w", "F8_E4M3", {6, 7}, counting(42, 0)}, blocks{"w_blocks", "U8", {1, 1, 1, 16}, counting(16, 0)};
  const Entry scales{"w_scale_inv", "U8", {2, 3}, counting(6, 0)};
  EXPECT_THAT(refusal(kFp8, {values}), HasSubstr("lack w_scale_inv"));
  EXPECT_THAT(refusal("{}", {values, scales}), HasSubstr("is quantized"));
  EXPECT_THAT(refusal(kFp8, {values, {"w_scale", "U8", {}, "a"}}), HasSubstr("is quantized"));
  EXPECT_THAT(refusal(kFp8, {values, {"w_scale_inv", "U8", {2, 2}, "abcd"}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal(kFp8, {values, {"w_scale_inv", "U8", {2, 3}, "abcd"}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal(kFp8, {values, {"w_scale_inv", "U8", {0, 3}, ""}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal(kMxfp4, {blocks}), HasSubstr("lack w_scales"));
  EXPECT_THAT(refusal(kMxfp4, {blocks, {"w_scales", "U8", {1, 1, 2}, "ab"}}), HasSubstr("does not fit"));
}

}  // namespace
}  // namespace longhaul::io
