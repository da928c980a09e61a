#include <gmock/gmock.h>

#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "fuzz/targets.hpp"

namespace longhaul::fuzz {
namespace {

// A seed that is refused leads the fuzzer nowhere. Those named refused-* once made a parser fail in another way.
TEST(Seeds, AreReadOrRefusedAsTheirNamesSay) {
  for (const auto& [name, target] : targets()) {
    for (const auto& seed : std::filesystem::directory_iterator(std::filesystem::path(SEEDS) / name)) {
      const std::string input = io::read_file(seed);
      if (seed.path().filename().string().starts_with("refused-")) {
        EXPECT_THROW(target(input), InputError) << seed;
      } else {
        EXPECT_NO_THROW(target(input)) << seed;
      }
    }
  }
}

}  // namespace
}  // namespace longhaul::fuzz
