#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "longhaul/io/model_weights.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "io/float_types.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string file_with(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, '\0');
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape, int begin, int end) {
  return str('"', name, R"(":{"dtype":")", type, R"(","shape":[)", shape, R"(],"data_offsets":[)", begin, ',', end,
             "]}");
}

void write_counting(const fs::path& file, const TensorInfo& tensor, const std::string& dtype) {
  std::vector<float> values(tensor.whole().size());
  std::iota(values.begin(), values.end(), 0.F);
  SafetensorsWriter writer(file, {{.info = tensor, .dtype = dtype}});
  writer.append(std::span(values).first(1));
  writer.append(std::span(values).subspan(1));
  writer.finish();
}

std::string refusal_of(const test::Scratch& model) {
  return test::refusal([&] { ModelWeights{model.path()}; });
}

float widened(std::string_view type, uint16_t bits) {
  float value = 0;
  find_float_type(type)->widen(reinterpret_cast<const std::byte*>(&bits), 1, &value);
  return value;
}

uint16_t narrowed(std::string_view type, float value) {
  uint16_t bits = 0;
  find_float_type(type)->narrow(&value, 1, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

TEST(FloatTypes, KnownValues) {
  EXPECT_EQ(widened("F16", 0x7bff), 65504);
  EXPECT_EQ(widened("F16", 0x8001), -0x1p-24F);
  EXPECT_EQ(widened("F16", 0xfc00), -INFINITY);
  EXPECT_EQ(widened("BF16", 0x3fc0), 1.5F);
  EXPECT_EQ(widened("F8_E4M3", 0x7e), 448);
  EXPECT_EQ(widened("F8_E4M3", 0x81), -0x1p-9F);
  EXPECT_EQ(widened("F8_E5M2", 0x7b), 57344);
  EXPECT_EQ(widened("F8_E4M3FNUZ", 0x7f), 240);
  EXPECT_EQ(widened("F8_E5M2FNUZ", 0x01), 0x1p-17F);
  EXPECT_TRUE(std::isnan(widened("F8_E4M3", 0xff)));
  EXPECT_EQ(narrowed("F16", 65519), 0x7bff);
  EXPECT_EQ(narrowed("F16", 65520), 0x7c00);
  for (const char* type : {"F16", "BF16"}) {
    EXPECT_TRUE(std::isnan(widened(type, narrowed(type, std::bit_cast<float>(0x7f800001U)))));
  }
}

TEST(FloatTypes, EveryMidpointRoundsToEven) {
  for (const auto& [type, largest] : {std::pair("F16", 0x7bff), std::pair("BF16", 0x7f7f)}) {
    for (int bits = 0; bits < largest; ++bits) {
      const float low = widened(type, bits), high = widened(type, bits + 1), middle = low + (high - low) / 2;
      ASSERT_EQ(narrowed(type, -low), bits | 0x8000) << type;
      ASSERT_EQ(narrowed(type, middle), bits + bits % 2) << type;
      ASSERT_EQ(narrowed(type, std::nextafter(middle, low)), bits) << type;
      ASSERT_EQ(narrowed(type, std::nextafter(middle, high)), bits + 1) << type;
    }
  }
}

TEST(FloatTypes, RoundingAtRandomKeepsTheMeanAndIgnoresTheBoxes) {
  const TensorInfo tensor{"w", {100, 100}};
  for (const char* type : {"float16", "bfloat16"}) {
    for (const int bits : {0, 1, 0x3bff, 0x3c00, 0x8000, 0xb7ff}) {
      for (const float share : {0.F, 0.0625F, 0.5F, 0.875F}) {
        const float from = widened(type, bits), to = widened(type, bits + 1);
        std::vector<float> whole(10'000, from + share * (to - from)), part(40, whole.front());
        round_at_random(type, "seed", tensor, tensor.whole(), whole.data());
        const auto moved = static_cast<double>(std::ranges::count(whole, to));
        EXPECT_EQ(moved + static_cast<double>(std::ranges::count(whole, from)), 10'000);
        EXPECT_NEAR(moved, 10'000 * share, 4 * std::sqrt(10'000 * share * (1 - share))) << type << ' ' << bits;
        round_at_random(type, "seed", tensor, {7, 2, 30, 20}, part.data());
        for (int at = 0; at < 40; ++at) ASSERT_EQ(part[at], whole[(7 + at / 20) * 100 + 30 + at % 20]);
      }
    }
  }
  std::vector<float> edges{INFINITY, -INFINITY, 65504, 65510, 1e6, NAN};
  round_at_random("float16", "seed", tensor, {0, 1, 0, 6}, edges.data());
  EXPECT_THAT(edges, ElementsAre(INFINITY, -INFINITY, 65504, 65504, INFINITY, testing::IsNan()));
}

TEST(ModelWeights, ReadsABoxInEachType) {
  for (const char* dtype : {"float64", "float32", "float16", "bfloat16"}) {
    const test::Scratch model;
    write_counting(model.path() / "model.safetensors", {"w", {4, 5}}, dtype);
    const ModelWeights weights(model.path());
    std::vector<float> box(4);
    weights.read("w", {1, 2, 3, 2}, box.data());
    EXPECT_THAT(box, ElementsAre(8, 9, 13, 14));
    EXPECT_EQ(weights.dtype(), dtype);
    EXPECT_THAT(test::refusal([&] { weights.read("w", {3, 2, 0, 1}, box.data()); }), HasSubstr("[4, 5]"));
  }
}

TEST(ModelWeights, ReadsALargeBoxInPieces) {
  const test::Scratch model;
  write_counting(model.path() / "model.safetensors", {"w", {1100, 1000}}, "float32");
  std::vector<float> box(1099 * 999);
  ModelWeights(model.path()).read("w", {1, 1099, 1, 999}, box.data());
  EXPECT_EQ(box.front(), 1001);
  EXPECT_EQ(box.back(), 1'099'999);
}

TEST(ModelWeights, FollowsAnIndexThroughCacheLinks) {
  const test::Scratch cache;
  cache.write("snapshot/model.safetensors.index.json",
              R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  write_counting(cache.path() / "blob", {"a", {3}}, "float32");
  fs::create_symlink("../blob", cache.path() / "snapshot/1.safetensors");
  write_counting(cache.path() / "snapshot/2.safetensors", {"b", {2, 2}}, "bfloat16");
  const ModelWeights weights(cache.path() / "snapshot");
  EXPECT_THAT(weights.tensors(), ElementsAre(TensorInfo{"a", {3}}, TensorInfo{"b", {2, 2}}));
  EXPECT_EQ(weights.dtype(), "bfloat16");
  float last = 0;
  weights.read("a", {2, 1, 0, 1}, &last);
  EXPECT_EQ(last, 2);
}

TEST(ModelWeights, ListsWhatItCannotRead) {
  const test::Scratch model;
  model.write("model.safetensors",
              file_with(str('{', entry("ids", "I64", "1", 0, 8), ',', entry("scalar", "F32", "", 8, 12), '}'), 12));
  const ModelWeights weights(model.path());
  EXPECT_EQ(weights.tensors().size(), 2U);
  float value = 0;
  EXPECT_THAT(test::refusal([&] { weights.read("ids", {0, 1, 0, 1}, &value); }), HasSubstr("I64"));
}

TEST(ModelWeights, RefusesEveryTruncation) {
  const test::Scratch model;
  const std::string whole = file_with(str('{', entry("w", "F32", "2", 0, 8), '}'), 8);
  for (size_t size = 0; size < whole.size(); ++size) {
    model.write("model.safetensors", whole.substr(0, size));
    ASSERT_THAT(refusal_of(model), HasSubstr("model.safetensors is truncated"));
  }
}

TEST(ModelWeights, RefusesInconsistentFiles) {
  const std::string w = entry("w", "F32", "2", 0, 8);
  const std::vector<std::pair<std::string, std::string>> cases{
      {file_with(str('{', w, '}'), 9), "too long"},
      {file_with("[1", 0), "damaged header"},
      {file_with(str('{', entry("w", "F32", "3", 0, 8), '}'), 8), "don't hold [3]"},
      {file_with(str('{', entry("w", "F32", "-1,-2", 0, 8), '}'), 8), "describes w wrongly"},
      {file_with(str('{', entry("w", "F32", "4294967296,4294967296", 0, 0), '}'), 0), "don't hold"},
      {file_with(str('{', w, ',', entry("v", "F32", "2", 4, 12), '}'), 12), "overlap before v"},
      {std::string("\x01\xE1\xF5\x05\0\0\0\0{}", 10), "header of 100,000,001 bytes, past the limit of 100 MB"},
      {"<html>not found</html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [content, complaint] : cases) {
    const test::Scratch model;
    model.write("model.safetensors", content);
    EXPECT_THAT(refusal_of(model), AllOf(HasSubstr("model.safetensors"), HasSubstr(complaint)));
  }
}

TEST(ModelWeights, RefusesABadIndex) {
  const test::Scratch model;
  write_counting(model.path() / "one", {"a", {3}}, "float32");
  const std::vector<std::pair<std::string, std::string>> cases{{R"({"a": "sub/../../one"})", "its own directory"},
                                                               {str(R"({"a": )", model.path() / "one", '}'), "its own"},
                                                               {R"({"a": 3})", "its own directory"},
                                                               {R"({"a": "gone"})", "gone: No such file"},
                                                               {R"({"a": "one", "b": "one"})", "one lacks b"},
                                                               {"[]", "no weight_map"}};
  for (const auto& [map, complaint] : cases) {
    model.write("model.safetensors.index.json", str(R"({"weight_map": )", map, '}'));
    EXPECT_THAT(refusal_of(model), HasSubstr(complaint));
  }
}

TEST(ModelWeights, SaysHowToConvertPickles) {
  const test::Scratch model;
  EXPECT_THAT(refusal_of(model), HasSubstr("model_init: random"));
  model.write("pytorch_model-00001-of-00002.bin", "");
  EXPECT_THAT(refusal_of(model), AllOf(HasSubstr("pickled"), HasSubstr("save_pretrained")));
}

TEST(SafetensorsWriter, RefusesToFinishShort) {
  const test::Scratch scratch;
  EXPECT_THROW(SafetensorsWriter(scratch.path() / "a", {{.info = {"w", {2}}, .dtype = "float32"}}).finish(),
               std::runtime_error);
  EXPECT_EQ(writable_dtype("float8_e4m3fn"), "bfloat16");
}

}  // namespace
}  // namespace longhaul::io
