#include "longhaul/config/run_config.hpp"

#include <gmock/gmock.h>

#include "config/load.hpp"

namespace longhaul {
namespace {

using test::load;
using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(RunConfig, ATildeBeforeAPathIsTheHomeDirectory) {
  setenv("HOME", "/home/user", 1);
  const RunConfig config = load("output_dir: ~/run\ndataset: [~/a.jsonl, b/~/c.jsonl]\nsystem: ~/ is home");
  EXPECT_EQ(config.output_dir, "/home/user/run");
  EXPECT_THAT(config.dataset, testing::ElementsAre("/home/user/a.jsonl", "b/~/c.jsonl"));
  EXPECT_EQ(config.system, "~/ is home");
}

TEST(RunConfig, HasTheDocumentedDefaults) {
  const RunConfig config = load("");
  EXPECT_EQ(config.learning_rate, 1e-5);
  EXPECT_EQ(config.global_batch_size, 16);
  EXPECT_EQ(config.max_shard_size, 5'000'000'000);
  EXPECT_EQ(config.resume_from_checkpoint, "auto");
  EXPECT_TRUE(config.packing);
  EXPECT_FALSE(config.max_length || config.gradient_checkpointing || config.system);
  EXPECT_TRUE(config.given.empty());
}

TEST(RunConfig, FlagsWinInEitherSpelling) {
  const RunConfig config = load("max_length: 8\nseed: 1\npacking: True\ndataset: a.jsonl\nmax_steps: 4\n",
                                {"--max-length=4096", "--seed", "2", "--packing", "false", "--max_steps", "-1",
                                 "--dataset", "b.jsonl", "c.jsonl", "--strict"});
  EXPECT_EQ(config.max_length, 4096);
  EXPECT_EQ(config.seed, 2);
  EXPECT_FALSE(config.packing || config.max_steps);
  EXPECT_TRUE(config.strict);
  EXPECT_THAT(config.dataset, ElementsAre("b.jsonl", "c.jsonl"));
}

TEST(RunConfig, ASystemMessageMayBeATextFile) {
  const test::Scratch scratch;
  EXPECT_EQ(load("", {"--system", scratch.write("prompt.txt", "Be\r\nbrief.")}).system, "Be\nbrief.");
  EXPECT_THAT(refusal_of("system: absent.txt"), HasSubstr("there is no absent.txt"));
  for (const std::string& wide : {std::string("\xFF\xFEH\0i\0", 6), std::string("H\0i\0", 4)}) {
    EXPECT_THAT(refusal_of("", {"--system", scratch.write("wide.txt", wide)}), HasSubstr("wide.txt is not UTF-8"));
  }
}

TEST(RunConfig, ReadsWindowsFilesMappingsAndPresets) {
  const RunConfig config = load(
      "\xEF\xBB\xBFlearning_rate: 1e-4\r\ndeepspeed: zero3_offload\r\nsystem: none\r\n"
      "elasticity:\r\n  enabled: true\r\n  micro_batch_sizes: [1, 2]\r\n",
      {"--rope_scaling", R"({"factor": 2.5, "rope_type": "yarn"})", "--device_memory", "1.5 GiB"});
  EXPECT_EQ(config.learning_rate, 1e-4);
  EXPECT_EQ(config.zero_stage, 3);
  EXPECT_EQ(config.offload_optimizer, true);
  EXPECT_EQ(config.system, "none");
  EXPECT_EQ(config.elasticity, R"({"enabled":true,"micro_batch_sizes":[1,2]})");
  EXPECT_EQ(config.rope_scaling, R"({"factor":2.5,"rope_type":"yarn"})");
  EXPECT_EQ(config.device_memory, 3 << 29);
}

TEST(RunConfig, ReadsBackWhatItWrites) {
  const std::string written =
      to_json(load("model: m\ndataset: [a, b]\nlearning_rate: 3e-7\nrope_scaling: {factor: 2}\n"));
  EXPECT_EQ(to_json(load(written)), written);
}

TEST(RunConfig, TakesAdaptersAloneAndDefaultLoraKeysWithFullTuning) {
  EXPECT_THAT(load("adapters: run/final").adapters, ElementsAre("run/final"));
  EXPECT_EQ(load("tuner_type: full\nlora_rank: 8\ntarget_modules: all-linear").tuner_type, "full");
}

TEST(RunConfig, AnEmptyWordEmptiesAList) {
  EXPECT_TRUE(load("val_dataset: a", {"--val_dataset", ""}).val_dataset.empty());
}

TEST(RunConfig, RefusalsNameTheKeyAndTheLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"seed: 1\nlerning_rate: 1", "line 2: unknown key lerning_rate; did you mean learning_rate?"},
      {"max_length: long", "max_length must be a whole number from 2"},
      {"max_steps: 1.5", "max_steps must be a whole number"},
      {"adam_beta1: 1", "adam_beta1 must be a number from 0 to below 1"},
      {"learning_rate: nan", "learning_rate must be a number"},
      {"learning_rate:", "not empty"},
      {"zero_stage: 4", "from 0 to 3"},
      {"packing: maybe", "packing must be true or false"},
      {"device: tpu", "one of auto, cpu, cuda"},
      {"model: [a, b]", "model must be text"},
      {"max_shard_size: 5 apples", "max_shard_size must be a size"},
      {"seed: 1\nseed: 2", "line 2: seed is given twice"},
      {"format_version: 2", "reads only 1"},
      {"seed: [1", "is not valid YAML"},
      {"- seed", "key: value"},
      {"dataset: &a [*a]", "too deeply nested"},
      {"packing: false\npacking_strategy: concat", "no effect with packing: false"},
      {"deepspeed: zero2\nzero_stage: 1", "contradicts zero_stage"},
      {"warmup_steps: 1\nwarmup_ratio: 0.1", "not both"},
      {"lr_scheduler_type: constant\nwarmup_steps: 2", "constant_with_warmup"},
      {"report_to: [tensorboard, abacus]", "report_to: abacus is not a tracker"},
      {"report_to: [tensorboard, none]", "either trackers or none"},
      {"adapters: [a, b]", "adapters takes one directory"},
      {"tuner_type: lora\nfreeze_parameters: model.layers.0", "freeze_parameters is for full tuning"},
      {"tuner_type: full\nlora_rank: 4", "lora_rank has no effect with tuner_type: full"},
      {"modules_to_save: lm_head", "the default of `swift sft`"},
      {"lora_rank: 8", "set tuner_type: lora"},
      {"resume_allow_changes: lr", "resume_allow_changes: lr"}};
  for (const auto& [yaml, message] : cases) EXPECT_THAT(refusal_of(yaml), HasSubstr(message));
  EXPECT_THAT(refusal_of("", {"--model", "--strict"}), HasSubstr("--model needs a value"));
}

TEST(RunConfig, OnlyTheMathematicsDefinesARun) {
  EXPECT_EQ(defining_keys(load("")),
            defining_keys(load("zero_stage: 3\nmicro_batch_size: 2\nmax_steps: 9\nsave_steps: 1")));
  EXPECT_NE(defining_keys(load("")), defining_keys(load("weight_decay: 0")));
}

}  // namespace
}  // namespace longhaul
