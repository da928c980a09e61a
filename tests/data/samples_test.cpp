#include <gmock/gmock.h>

#include "longhaul/text/tokenizer.hpp"

#include "data/job.hpp"
#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

using test::Job;
using test::kChat;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int32_t kEndOfTurn = 2;  // of the tiny model

std::string refusal_of(Job& job) {
  return test::refusal([&] { job.samples(); });
}

// "all of the text|the trained part"
std::string spelled(const Job& job, Sample sample) {
  const text::Tokenizer tokenizer(job.model.directory);
  std::erase(sample.labels, kNoLabel);
  return tokenizer.decode(sample.tokens) + '|' + tokenizer.decode(sample.labels);
}

TEST(Samples, TruncationStrategies) {
  Job job(R"({"input_ids": [1, 2, 3, 4, 5, 6, 7], "loss_scale": [1, 2, 3, 4, 5, 6, 7]})"
          "\n"
          R"({"input_ids": [7, 8, 9]})");
  job.model.max_length = 3;
  const Sample fits{{7, 8, 9}, {kNoLabel, 8, 9}}, head{{1, 2, 3}, {kNoLabel, 2, 3}, {1, 2, 3}};
  EXPECT_THAT(job.samples(), ElementsAre(fits));
  EXPECT_THAT(job.report.tally.describe(), HasSubstr("1 record dropped: longer than max_length 3"));
  job.config.truncation_strategy = "right";
  EXPECT_THAT(job.samples(), ElementsAre(head, fits));
  EXPECT_THAT(job.report.tally.describe(), AllOf(HasSubstr("1 record cut"), HasSubstr("data.jsonl:1: 7 tokens")));
  job.config.truncation_strategy = "left";
  EXPECT_THAT(job.samples(), ElementsAre(Sample{{5, 6, 7}, {kNoLabel, 6, 7}, {5, 6, 7}}, fits));
  job.config.truncation_strategy = "split";
  EXPECT_THAT(job.samples(), ElementsAre(head, Sample{{4, 5, 6}, {kNoLabel, 5, 6}, {4, 5, 6}}, fits));
  job.config.strict = true;
  EXPECT_THAT(refusal_of(job), HasSubstr("data.jsonl:1: longer than max_length 3"));
}

TEST(Samples, BadRecordsAreCountedByReasonUnlessStrict) {
  Job job("{\"input_ids\": [1, 2]}\n\n{\n{\n{\n{\n{\n{\"id\": 1}\n");
  job.config.dataset.push_back(job.scratch.write("more.json", "[{\"input_ids\": [3, 4]},\n{\"id\": \"x\"}]"));
  EXPECT_THAT(job.samples(), ElementsAre(Sample{{1, 2}, {kNoLabel, 2}}, Sample{{3, 4}, {kNoLabel, 4}}));
  EXPECT_THAT(job.report.tally.describe(),
              AllOf(HasSubstr("9 records read, 7 dropped, 0 cut; 2 samples kept, with 4 tokens and 2 targets"),
                    HasSubstr("5 records dropped: not valid JSON"), HasSubstr("data.jsonl:3: "),
                    HasSubstr("and 2 more"), HasSubstr("2 records dropped: unknown kind"), HasSubstr("more.json:2: ")));
  job.config.strict = true;
  EXPECT_THAT(refusal_of(job), HasSubstr("data.jsonl:3: not valid JSON"));
}

TEST(Samples, PreTokenizedRecordsNeedNoTokenizerAndStayWithoutATarget) {
  Job job("{\"input_ids\": [1]}\n{\"input_ids\": [1, 2]}");
  std::filesystem::remove_all(job.model.directory);
  EXPECT_EQ(job.samples().size(), 2);
  EXPECT_TRUE(job.report.stop_tokens.empty() && job.report.chat_template.empty());
}

TEST(Samples, ADatasetWithNoTargetIsRefused) {
  for (const char* records : {R"({"input_ids": [1, 2], "labels": [1, -100]})", R"({"a": 1})", "[]"}) {
    Job job(records);
    EXPECT_THAT(refusal_of(job), HasSubstr("data.jsonl has no target"));
  }
}

TEST(Samples, TheThreadCountChangesNothing) {
  const std::string records = test::random_records(3000, 200);
  Job job(records + "{\n" + records);  // several batches for one thread
  const std::vector<Sample> alone = job.samples(1);
  const std::string summary = job.report.tally.describe();
  EXPECT_TRUE(job.samples(5) == alone);
  EXPECT_EQ(job.report.tally.describe(), summary);

  job.scratch.write("data.jsonl", records + "{\"input_ids\": [384]}\n{\"input_ids\": [385]}\n" + records);
  EXPECT_THAT(test::refusal([&] { job.samples(5); }), HasSubstr("data.jsonl:3001: token id 384"));
}

TEST(Samples, ChatsTrainTheAssistantAndTextTrainsAll) {
  Job job(std::string(kChat) + "{\"text\": \"Z end\"}\n{\"text\": \"Z end<|im_end|>\"}\n" +
          R"({"messages": [{"role": "user", "content": "Hi"}]})");
  std::vector<Sample> samples = job.samples();
  ASSERT_EQ(samples.size(), 3);
  EXPECT_EQ(spelled(job, samples[0]),
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n|Hello<|im_end|>");
  EXPECT_EQ(spelled(job, samples[1]), "Z end<|im_end|>| end<|im_end|>");
  EXPECT_EQ(samples[2], samples[1]);
  EXPECT_THAT(job.report.tally.describe(), HasSubstr("data.jsonl:4: it has no assistant message"));
  EXPECT_THAT(job.report.stop_tokens, ElementsAre(kEndOfTurn));
  EXPECT_THAT(job.report.chat_template, HasSubstr("<|im_start|>"));

  job.config.use_chat_template = false;
  EXPECT_EQ(spelled(job, job.samples().at(0)), "Hi\nHello<|im_end|>|i\nHello<|im_end|>");
  EXPECT_EQ(job.report.chat_template, "");
}

TEST(Samples, ABaseModelTakesATemplateFromTheKey) {
  Job job(kChat);
  const std::vector<Sample> original = job.samples();
  std::filesystem::remove(job.model.directory / "chat_template.jinja");
  EXPECT_THAT(refusal_of(job), AllOf(HasSubstr("Set chat_template"), HasSubstr("use_chat_template: false")));

  job.config.chat_template = LONGHAUL_INPUTS "/tiny-model";
  EXPECT_EQ(job.samples(), original);
  const std::string source = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>{% endfor %}";
  for (const std::string& given : {source, job.scratch.write("own.jinja", source).string()}) {
    job.config.chat_template = given;
    EXPECT_EQ(spelled(job, job.samples().at(0)),
              "user:\nHi<|endoftext|>assistant:\nHello<|endoftext|>|Hello<|endoftext|>");
    EXPECT_EQ(job.report.chat_template, source);
    EXPECT_THAT(job.report.stop_tokens, ElementsAre(0));
  }
  job.config.chat_template = "absent.jinja";
  EXPECT_THAT(refusal_of(job), HasSubstr("chat_template: there is no file absent.jinja"));
}

TEST(Samples, ToolsGoToTheModelsTemplateForThem) {
  Job job(R"({"tools": [{"name": "f"}], "instruction": "Hi", "output": "Hello"})");
  EXPECT_THAT(refusal_of(job), HasSubstr("the chat template leaves out tools"));
  job.scratch.write(
      "model/additional_chat_templates/tool_use.jinja",
      "{{ tools[0].name if tools }}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}");
  EXPECT_EQ(spelled(job, job.samples().at(0)), "f<|im_start|>Hi<|im_end|><|im_start|>Hello<|im_end|>|Hello<|im_end|>");
}

TEST(Samples, WhatCannotBeTrainedAsWrittenIsNamed) {
  Job calls(R"({"messages": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]})");
  EXPECT_THAT(refusal_of(calls), HasSubstr("the chat template leaves out a call"));

  Job job(kChat);
  job.config.packing_strategy = "concat";
  EXPECT_THAT(refusal_of(job), HasSubstr("data.jsonl:1: packing_strategy: concat would cut"));
  job.config.truncation_strategy = "left";
  EXPECT_THAT(refusal_of(job), HasSubstr("truncation_strategy: left does not go with"));
  job.config.packing = false;
  job.model.vocab_size = 50;
  EXPECT_THAT(refusal_of(job), HasSubstr("outside the model's vocabulary"));
}

}  // namespace
}  // namespace longhaul::data
