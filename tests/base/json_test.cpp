#include "base/json.hpp"

#include <gtest/gtest.h>

#include "longhaul/base/random.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// Objects of up to 40 members, with names that repeat.
std::string some_json(uint64_t key, int depth) {
  const std::vector<std::string> scalars{"null", "true", "-3", "18446744073709551615", "2.5e-3", R"("a\né")"};
  const uint64_t kind = random_bits(key, 0) % 3, size = random_bits(key, 1) % (depth == 0 ? 40 : 5);
  if (depth == 3 || (depth > 0 && kind == 0)) return scalars[random_bits(key, 2) % scalars.size()];
  std::vector<std::string> items;
  for (uint64_t at = 0; at < size; ++at) {
    const uint64_t child = random_bits(key, 3 + at);
    items.push_back((kind == 1 ? "" : str("\"k", child % (2 * size), "\":")) + some_json(child, depth + 1));
  }
  return kind == 1 ? str('[', join(items), ']') : str('{', join(items), '}');
}

TEST(Json, ReadsWhatTheLibraryReads) {
  for (uint64_t key = 0; key < 200; ++key) {
    const std::string text = some_json(key, 0);
    ASSERT_EQ(json_from(text).dump(), Json::parse(text).dump()) << text;
    ASSERT_EQ(json_or_null_from(text).dump(), Json::parse(text).dump()) << text;
  }
}

TEST(Json, RefusesDamageAndDepth) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(json_from(nested(1000)).is_array());
  for (const std::string& text : {nested(1001), std::string(R"({"a": [1})"), std::string("{} 1"), std::string()}) {
    EXPECT_THROW(json_from(text), Json::exception);
    EXPECT_TRUE(json_or_null_from(text).is_null());
  }
}

TEST(Json, KeepsTheOrderOfManyKeys) {
  constexpr int kKeys = 100'000;
  std::string text = "{";
  for (int key = kKeys; key > 0; --key) text += "\"" + std::to_string(key) + "\":0,";
  const Json object = json_from(text + R"("100000":7})");
  EXPECT_EQ(object.size(), kKeys);
  EXPECT_EQ(object.front(), 7);
  EXPECT_EQ(std::prev(object.end()).key(), "1");
}

}  // namespace
}  // namespace longhaul
