#include "longhaul/io/hub_cache.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::io {
namespace {

using testing::HasSubstr;

class FindModel : public testing::Test {
 protected:
  FindModel() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "MODELSCOPE_CACHE"}) {
      unsetenv(name);
    }
    setenv("HOME", home.path().c_str(), 1);
  }

  std::filesystem::path model_at(const std::string& folder) const {
    return home.write(folder + "/config.json", "{}").parent_path();
  }

  std::filesystem::path snapshot_in(const std::string& cache) const {
    home.write(cache + "/models--acme--tiny-1.5/refs/main", "abc\n");
    model_at(cache + "/models--acme--tiny-1.5/snapshots/older");
    return model_at(cache + "/models--acme--tiny-1.5/snapshots/abc");
  }

  static std::string refusal_of(const std::string& model) {
    return test::refusal([&] { find_model(model); });
  }

  test::Scratch home;
};

TEST_F(FindModel, TakesADirectoryThatHoldsAConfig) {
  const std::filesystem::path directory = model_at("mine");
  EXPECT_EQ(find_model(directory), directory);
  EXPECT_EQ(find_model("~/mine"), directory);
  EXPECT_THAT(refusal_of(home.path()), HasSubstr("holds no config.json"));
  EXPECT_THAT(refusal_of(home.path() / "absent"), HasSubstr("no directory"));
}

TEST_F(FindModel, EachVariableOverridesThoseBeforeIt) {
  const std::filesystem::path by_default = snapshot_in(".cache/huggingface/hub");
  EXPECT_EQ(find_model("acme/tiny-1.5"), by_default);
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "/huggingface/hub"},
                                        {"HF_HOME", "/hub"},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HUB_CACHE", ""}}) {
    const std::filesystem::path snapshot = snapshot_in(str(variable, below));
    setenv(variable, str("~/", variable).c_str(), 1);
    EXPECT_EQ(find_model("acme/tiny-1.5"), snapshot);
  }
}

TEST_F(FindModel, KnowsModelScopesLayouts) {
  for (const std::string folder :
       {"hub/acme/tiny-1___5", "hub/models/acme/tiny-1.5", "models/acme--tiny-1.5/snapshots/master"}) {
    const std::filesystem::path directory = model_at(".cache/modelscope/" + folder);
    EXPECT_EQ(find_model("acme/tiny-1.5"), directory);
  }
  setenv("MODELSCOPE_CACHE", "~/elsewhere", 1);
  const std::filesystem::path directory = model_at("elsewhere/models/acme/tiny-1___5");
  EXPECT_EQ(find_model("acme/tiny-1.5"), directory);
}

TEST_F(FindModel, SaysHowToFetchAMissingModel) {
  std::filesystem::remove(snapshot_in(".cache/huggingface/hub") / "config.json");
  EXPECT_THAT(refusal_of("acme/tiny-1.5"), HasSubstr("longhaul fetch acme/tiny-1.5"));
}

TEST(ModelId, IsSafeInPathsAndUrls) {
  for (const char* id : {"gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c_"}) EXPECT_TRUE(is_model_id(id)) << id;
  for (const char* id : {"", "/a", "a/", "a/b/c", "../a", "./a", "a/b..c", "a--b", "a b", "a?b", "a/-b"}) {
    EXPECT_FALSE(is_model_id(id)) << id;
  }
}

}  // namespace
}  // namespace longhaul::io
