#include "config/ms_swift.hpp"

#include <gmock/gmock.h>

#include <iterator>

#include "longhaul/config/definition.hpp"

#include "config/load.hpp"
#include "config/ms_swift_keys.hpp"

namespace longhaul::ms_swift {
namespace {

using test::load;
using test::refusal_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

std::vector<std::string> words_of(const std::string& command) {
  std::istringstream in(command);
  return {std::istream_iterator<std::string>(in), {}};
}

std::string page() { return str(std::ifstream(DOCS "/ms-swift.md").rdbuf()); }

std::string in_code(const std::vector<std::string>& words) {
  return words.empty() ? "" : '`' + join(words, "`, `") + '`';
}

std::string example_of(const std::string& name) {
  return name.ends_with('*') ? name.substr(0, name.size() - 1) + "x" : name;
}

TEST(MsSwift, ReadsAMegatronCommand) {
  testing::internal::CaptureStderr();
  const RunConfig theirs = load(
      "",
      words_of("--train_type lora --lr 2e-4 --min_lr 1e-6 --train_iters 90 --clip_grad 0.5 --adam_eps 1e-6 "
               "--lr_decay_style linear --lr_warmup_fraction 0.05 --save_interval 30 --eval_interval 10 --save out "
               "--recompute_granularity full --recompute_modules core_attn mlp --bf16 True --no_save_optim true "
               "--finetune true --optimizer adam --save_total_limit -1 --modules_to_save word_embeddings output_layer "
               "--sequence_parallel true --use_flash_attn"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "note: these keys of ms-swift have no effect here: recompute_modules, sequence_parallel, use_flash_attn\n");
  const RunConfig ours = load(
      "", words_of("--tuner_type lora --learning_rate 2e-4 --min_lr 1e-6 --max_steps 90 --max_grad_norm 0.5 "
                   "--adam_epsilon 1e-6 --lr_scheduler_type linear --warmup_ratio 0.05 --save_steps 30 --eval_steps 10 "
                   "--output_dir out --gradient_checkpointing true --torch_dtype bfloat16 --save_only_model true "
                   "--save_total_limit 2147483647 --modules_to_save embed_tokens lm_head"));
  EXPECT_EQ(to_json(theirs), to_json(ours));
  EXPECT_EQ(theirs.given, ours.given);
}

TEST(MsSwift, FindsTheFloorOfTheSchedule) {
  for (const RunConfig& config : {load("lr_scheduler_type: cosine_with_min_lr\nlr_scheduler_kwargs: {min_lr: 1e-6}"),
                                  load(R"(lr_scheduler_kwargs: '{"min_lr": 1e-6}')"),
                                  load("", {"--lr_scheduler_kwargs", R"({"min_lr": 1e-6})"})}) {
    EXPECT_EQ(config.min_lr, 1e-6);
    EXPECT_EQ(config.lr_scheduler_type, "cosine");
  }
  EXPECT_THAT(refusal_of("lr_scheduler_kwargs: {min_lr: 0, num_cycles: 2}"), HasSubstr("may hold only"));
}

TEST(MsSwift, MegatronsExpertRanksIncludeItsTensorRanks) {
  const std::string sizes = "expert_model_parallel_size: 8\ntensor_model_parallel_size: 4\n";
  EXPECT_EQ(load(sizes).expert_model_parallel_size, 8);
  EXPECT_EQ(load(sizes + "finetune: true").expert_model_parallel_size, 2);
  EXPECT_EQ(load(sizes + "finetune: true\nexpert_tensor_parallel_size: 4").expert_model_parallel_size, 8);
}

TEST(MsSwift, WarmsUpMegatronsConstantSchedule) {
  EXPECT_EQ(load("lr_decay_style: constant\nlr_warmup_iters: 3").lr_scheduler_type, "constant_with_warmup");
}

TEST(MsSwift, TwoSpellingsMustAgreeUnlessOneIsAFlag) {
  EXPECT_EQ(load("lr: 1e-4\nlearning_rate: 0.0001").learning_rate, 1e-4);
  EXPECT_EQ(load("learning_rate: 1e-4", {"--lr", "3e-4"}).learning_rate, 3e-4);
  EXPECT_EQ(load("lr: 1e-4", {"--learning_rate", "3e-4"}).learning_rate, 3e-4);
  EXPECT_EQ(load("offload_optimizer: false\ndeepspeed: zero2_offload").offload_optimizer, false);
  EXPECT_EQ(load("deepspeed: zero3_offload", {"--deepspeed", "zero2"}).offload_optimizer, std::nullopt);
  EXPECT_EQ(load("deepspeed: zero3", {"--deepspeed", "none"}).zero_stage, load("seed: 1").zero_stage);
  EXPECT_THAT(refusal_of("learning_rate: 1e-5\nlr: 1e-4"), HasSubstr("line 2: lr contradicts learning_rate"));
  EXPECT_THAT(refusal_of("", words_of("--bf16 true --torch_dtype float32")), HasSubstr("bf16 contradicts torch_dtype"));
  EXPECT_THAT(refusal_of("bf16: true\nbnb_4bit_compute_dtype: float32"), HasSubstr("bf16 contradicts bnb_4bit"));
  EXPECT_THAT(refusal_of("train_iters: 5\nnum_train_epochs: 1"), HasSubstr("train_iters wins over num_train_epochs"));
}

TEST(MsSwift, AsksWhetherANewRunMeansLora) {
  const auto verdict = [](const RunConfig& config) { return test::refusal([&] { check_tuner_is_meant(config); }); };
  for (const char* theirs : {"attn_impl: flash_attn", "optim: adamw_torch"}) {
    EXPECT_THAT(verdict(load(theirs)), HasSubstr("tuner_type: lora, or tuner_type: full"));
    EXPECT_EQ(verdict(load(theirs, {"--train_type", "full"})), "accepted");
    EXPECT_EQ(verdict(keep_begun_values(load(theirs), {})), "accepted");
  }
  EXPECT_EQ(verdict(load("attn_impl: sdpa\nlr_warmup_fraction: 0.1")), "accepted");  // `megatron sft` tunes in full too
  EXPECT_EQ(verdict(load("learning_rate: 1e-4\ndeepspeed: zero2\nhub_token: x")), "accepted");
}

TEST(MsSwift, SomeValuesDependOnOtherKeys) {
  const std::vector<std::array<std::string, 3>> cases{
      {"train_dataloader_shuffle: false\n", "dataset_shuffle: false", ""},
      {"greater_is_better: true\n", "metric_for_best_model: eval_token_acc", ""}};
  for (const auto& [key, fitting, other] : cases) {
    EXPECT_EQ(refusal_of(key + fitting), "accepted");
    EXPECT_THAT(refusal_of(key + other), HasSubstr(key.substr(0, key.find(':')) + " cannot be"));
  }
  EXPECT_EQ(refusal_of("use_dora: true", {"--use_dora", "false"}), "accepted");
}

TEST(MsSwift, OneErrorListsEveryKeyToDelete) {
  const std::string sound = "train_type: lora\nlora_bias: none\nattn_impl: sdpa\noptim: adamw_torch\n";
  EXPECT_EQ(refusal_of(sound), "accepted");
  EXPECT_THAT(
      refusal_of(
          sound +
              "use_dora: true\nlr: fast\nlr_decay_style: inverse-square-root\nno_such_thing: 1\nreport_to: abacus\n",
          words_of("--label_names Two Words --fp16 true")),
      AllOf(HasSubstr("line 5: use_dora cannot be \"true\""), HasSubstr("line 6: lr must be a number"),
            HasSubstr("command line: label_names is not supported"),
            EndsWith("Correct or delete: lr_decay_style, lr, no_such_thing, use_dora, fp16, label_names, report_to")));
  EXPECT_THAT(refusal_of("", words_of("--unheard_of a b --fp16 true")),
              AllOf(HasSubstr("unexpected argument"), EndsWith("unheard_of, fp16")));
}

TEST(MsSwift, EveryRowOfTheTablesWorks) {
  const std::string defaults = to_json(load("")), own_keys = key_reference();
  const auto is_ours = [&](const std::string& name) {
    return own_keys.find("\n| `" + name + '`') != std::string::npos;
  };
  for (const Spelling& spelling : spellings()) {
    EXPECT_TRUE(is_ours(spelling.key)) << spelling.key;
    EXPECT_EQ(is_ours(spelling.name), spelling.name == spelling.key) << spelling.name;
    for (const auto& [theirs, ours] : spelling.words) {
      std::string others = "tuner_type: lora\nrlhf_type: dpo\n";
      if (spelling.key == "lr_wsd_decay_style") others += "lr_decay_style: WSD\n";
      if (theirs == "wsd") others += "lr_wsd_decay_style: linear\n";  // whose default differs
      EXPECT_EQ(to_json(load(str(others, spelling.name, ": ", theirs))),
                to_json(load(str(others, spelling.key, ": ", ours))));
    }
  }
  std::string all_ignored;
  for (const IgnoredKeys& row : ignored_keys()) {
    for (const std::string& name : row.names) {
      EXPECT_FALSE(find_fixed(example_of(name)) || find_spelling(name)) << name;
      all_ignored += example_of(name) + ": 7\n";
    }
  }
  EXPECT_EQ(to_json(load(all_ignored)), defaults);
  EXPECT_THAT(load(all_ignored).given, ElementsAre());
  for (const FixedKeys& row : fixed_keys()) {
    for (const std::string& name : row.names) {
      const std::string key = example_of(name) + ": ";
      for (const std::string& value : row.values) EXPECT_EQ(refusal_of(key + value), "accepted");
      EXPECT_EQ(refusal_of(key + "null"), "accepted");
      EXPECT_THAT(refusal_of(key + "7"), EndsWith(row.advice));
    }
  }
  testing::internal::CaptureStderr();
  EXPECT_EQ(to_json(load(defaults)), defaults);  // no pattern takes in a key of ours
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

void expect_on_page(const std::string& table) {
  EXPECT_TRUE((page() + '\n').find("|---|\n" + table + '\n') != std::string::npos)
      << "docs/ms-swift.md must have these rows:\n"
      << table;
}

TEST(MsSwift, ThePageHasTheTables) {
  std::string spelled, ignored, fixed;
  for (const Spelling& row : spellings()) {
    std::vector<std::string> words;
    words.reserve(row.words.size());
    for (const auto& [theirs, ours] : row.words) words.push_back(str('`', theirs, "` is `", ours, '`'));
    spelled += str("| `", row.name, "` | `", row.key, "` | ", join(words), " |\n");
  }
  for (const IgnoredKeys& row : ignored_keys()) ignored += str("| ", row.reason, " | ", in_code(row.names), " |\n");
  for (const FixedKeys& row : fixed_keys()) {
    fixed += str("| ", in_code(row.names), " | ", in_code(row.values), " | ", row.advice, " |\n");
  }
  for (const std::string& table : {spelled, ignored, fixed}) expect_on_page(table);
}

TEST(MsSwift, ThePageHasOurDefaults) {
  const std::string text = page(), reference = key_reference();
  std::istringstream section(text.substr(0, text.find("## Other spellings")));
  int rows = 0;
  for (std::string line; std::getline(section, line);) {
    if (!line.starts_with("| `")) continue;
    const auto cell = [&](size_t open) { return line.substr(open + 1, line.find('`', open + 1) - open - 1); };
    const std::string key = cell(2), value = cell(line.rfind("| `") + 2);
    EXPECT_THAT(reference, testing::AnyOf(HasSubstr(str("| `", key, "` | ", value, " |")),
                                          HasSubstr(str("| `", key, "` † | ", value, " |"))));
    ++rows;
  }
  EXPECT_GT(rows, 0);
}

}  // namespace
}  // namespace longhaul::ms_swift
