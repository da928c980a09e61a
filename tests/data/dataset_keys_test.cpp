#include <gmock/gmock.h>

#include <array>
#include <set>

#include "longhaul/data/cache.hpp"
#include "longhaul/data/question.hpp"

#include "base/json.hpp"
#include "data/job.hpp"
#include "data/stream/batch_maker.hpp"
#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

using test::Job;
using testing::HasSubstr;
using Numbers = std::vector<int32_t>;
using Counts = std::array<int, 3>;

// Datasets of 10, 40 and 90 records. A record's first token is its number, plus 100 for each dataset before it.
struct Mix : Job {
  explicit Mix(const char* stopping_strategy) : Job("") {
    config.dataset.clear();
    for (const int size : {10, 40, 90}) {
      const size_t at = config.dataset.size();
      std::string records;
      for (int record = 0; record < size; ++record) records += str("{\"input_ids\": [", 100 * at + record, ", 0]}\n");
      config.dataset.push_back(scratch.write(str(at, ".jsonl"), records));
    }
    config.interleave_prob = {0.2, 0.5, 0.3};
    config.stopping_strategy = stopping_strategy;
    config.packing = false;
  }

  Numbers prepared(Split split = Split::training) const {
    const RowFile file = prepare_rows(config, model, 2, split);
    std::vector<RowEntry> index(file.counts().rows + 1);
    file.read_index(index.data());
    Numbers numbers;
    for (size_t at = 0; at + 1 < index.size(); ++at) numbers.push_back(file.read(index.data(), at).tokens.front());
    return numbers;
  }

  // One pass. If it `restarts`, each batch comes from a new launch.
  Numbers streamed(bool restarts) {
    config.streaming = config.has_begun = true;
    const stream::Corpus corpus(config, model);
    stream::Pulse pulse;
    std::optional<stream::BatchMaker> maker;
    Numbers numbers;
    for (StreamBatch batch; !batch.ends_pass;) {
      if (!maker || restarts) maker.emplace(corpus, pulse, StreamStart{.position = batch.position}, 23, 1);
      const double share = batch.share;
      batch = maker->next();
      EXPECT_TRUE(batch.ends_pass || batch.share > share);
      for (const Row& row : batch.rows) numbers.push_back(row.tokens.front());
    }
    return numbers;
  }
};

Counts counts_of(const Numbers& numbers) {
  Counts counts{};
  for (const int32_t number : numbers) ++counts.at(number / 100);
  return counts;
}

Numbers without_repeats(const Numbers& numbers) {
  const std::set<int32_t> set(numbers.begin(), numbers.end());
  return {set.begin(), set.end()};
}

void expect_even_mix(const Numbers& numbers, const std::vector<double>& shares) {
  for (auto end = numbers.begin(); end != numbers.end(); ++end) {
    const Counts counts = counts_of({numbers.begin(), end});
    for (size_t at = 0; at < 3; ++at)
      EXPECT_NEAR(counts[at], shares[at] * static_cast<double>(end - numbers.begin()), 1.5);
  }
}

TEST(Interleaving, AnEpochEndsWithTheFirstDatasetOrTheLast) {
  EXPECT_EQ(counts_of(without_repeats(Mix("first_exhausted").prepared())), (Counts{10, 25, 15}));
  Mix mix("all_exhausted");
  const Numbers all = mix.prepared();
  EXPECT_EQ(counts_of(all), (Counts{60, 150, 90}));
  EXPECT_EQ(counts_of(without_repeats(all)), (Counts{10, 40, 90}));
  EXPECT_EQ(std::ranges::count(all, 7), 6);

  mix.config.interleave_prob = {1, 1, 1};  // in the same cache
  mix.config.dataset[1] += "#5";
  EXPECT_EQ(counts_of(mix.prepared()), (Counts{90, 90, 90}));
  EXPECT_EQ(counts_of(without_repeats(mix.prepared())), (Counts{10, 5, 90}));
}

TEST(Interleaving, NeverRepeatsAHeldOutRecord) {
  Mix mix("all_exhausted");
  mix.config.split_dataset_ratio = 0.1;
  const Numbers trained = mix.prepared(), held_out = mix.prepared(Split::validation);
  EXPECT_EQ(counts_of(held_out), (Counts{1, 4, 9}));
  EXPECT_EQ(counts_of(trained), (Counts{54, 135, 81}));
  for (const int32_t number : held_out) EXPECT_EQ(std::ranges::count(trained, number), 0);
}

TEST(Interleaving, MixesEvenlyWithoutAShuffleAndAcrossRestarts) {
  for (const char* strategy : {"first_exhausted", "all_exhausted"}) {
    Mix mix(strategy);
    mix.config.dataset_shuffle = false;
    const Numbers prepared = mix.prepared(), streamed = mix.streamed(false);
    expect_even_mix(prepared, mix.config.interleave_prob);
    expect_even_mix(streamed, mix.config.interleave_prob);
    EXPECT_EQ(without_repeats(streamed), without_repeats(prepared));
    for (size_t at = 0; at < 3; ++at) EXPECT_NEAR(counts_of(streamed)[at], counts_of(prepared)[at], 1);
    EXPECT_EQ(mix.streamed(true), streamed);

    mix.config.dataset_shuffle = true;
    mix.config.shuffle_buffer_size = 17;
    const Numbers shuffled = mix.streamed(false);
    EXPECT_NE(shuffled, streamed);
    EXPECT_THAT(shuffled, testing::UnorderedElementsAreArray(streamed));
    EXPECT_EQ(mix.streamed(true), shuffled);
  }
}

TEST(Interleaving, RefusesWhatWouldNeverEnd) {
  Mix mix("all_exhausted");
  mix.config.interleave_prob = {1, 1, 1e-6};
  EXPECT_THAT(test::refusal([&] { mix.prepared(); }), HasSubstr("more than 100 times the 140"));
  mix.config.dataset[0] = mix.scratch.write("none.json", "[]");
  EXPECT_THAT(test::refusal([&] { mix.prepared(); }), HasSubstr("none.json has no record"));
  EXPECT_THAT(test::refusal([&] { mix.streamed(false); }), HasSubstr("none.json has no record"));
}

TEST(ModelNames, FillThePlaceholdersInTheRecordsLanguage) {
  Job given(R"({"query": "Who?", "response": "{{{NAME}}} by {{AUTHOR}} {{OTHER}}", "tag": "en"}
{"query": "Who?", "response": "{{NAME}}", "tag": "zh"}
{"query": "你是谁", "response": "{{NAME}}"}
{"messages": "[{\"role\": \"user\", \"content\": \"Who?\"}, {\"role\": \"assistant\", \"content\": \"{{AUTHOR}}\"}]"})");
  given.config.model_name = {"小黄", "{{AUTHOR}}"};
  given.config.model_author = {R"(a "b"\)"};
  Job meant(R"({"query": "Who?", "response": "{{{AUTHOR}}} by a \"b\"\\ {{OTHER}}"}
{"query": "Who?", "response": "小黄"}
{"query": "你是谁", "response": "小黄"}
{"query": "Who?", "response": "a \"b\"\\"})");
  const auto fingerprint = [](const Job& job) { return prepare_rows(job.config, job.model, 1).fingerprint(); };
  EXPECT_EQ(fingerprint(given), fingerprint(meant));
  EXPECT_EQ(given.samples().size(), 4);
  given.config.model_author = {"other"};
  EXPECT_NE(fingerprint(given), fingerprint(meant));
}

TEST(ModelNames, AlsoFillTheRecordsThatAreRepliedTo) {
  Job job(R"({"query": "Are you {{NAME}}?", "response": "I am {{NAME}}"})");
  job.config.val_dataset = job.config.dataset;
  job.config.model_name = {"Ada"};
  const RecordEncoder encoder(job.config, job.model);
  Json fields;
  for_each_record(job.config, Split::validation,
                  [&](const RawRecord& raw) { fields = *question_of(raw, encoder).fields; });
  EXPECT_EQ(fields.at("messages").at(0).at("content").get<std::string>(), "Are you Ada?");
  EXPECT_EQ(fields.at("labels").get<std::string>(), "I am Ada");
}

TEST(AgentTemplate, MustBeWhatTheChatTemplateDoes) {
  const std::string call = R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "",)"
                           R"( "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}]})";
  const auto verdict = [](const std::string& record, const char* agent_template) {
    Job job(record);
    job.config.strict = true;
    job.config.agent_template = agent_template;
    job.config.chat_template =
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>\n"
        "{{ {'name': c.function.name, 'arguments': c.function.arguments} | tojson }}\n</tool_call>{% endfor %}"
        "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    return test::refusal([&] { job.samples(); });
  };
  EXPECT_EQ(verdict(call, "hermes"), "accepted");
  EXPECT_THAT(verdict(call, "qwen3_coder"), HasSubstr("writes them as hermes"));
  EXPECT_EQ(verdict(test::kChat, "qwen3_coder"), "accepted");
}

}  // namespace
}  // namespace longhaul::data
