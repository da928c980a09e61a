#include <gmock/gmock.h>

#include <algorithm>

#include "longhaul/data/cache.hpp"
#include "longhaul/data/pair_samples.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/text/tokenizer.hpp"

#include "data/job.hpp"
#include "data/stream/batch_maker.hpp"
#include "data/stream/wire.hpp"

namespace longhaul::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;
using Ids = std::vector<int32_t>;

// Short enough to read a whole sample. As Qwen3's, it drops the reasoning of rounds before the last.
constexpr const char* kTemplate = R"jinja({{- tools | map(attribute='function.name') | join if tools }}
{%- set state = namespace(last=0) %}
{%- for m in messages if true %}{% if m.role == 'user' %}{% set state.last = loop.index %}{% endif %}{% endfor %}
{%- for m in messages %}{{ '<|im_start|>' + m.role[0] + ':' }}
{{- '<think>' + m.reasoning_content + '</think>' if m.reasoning_content and loop.index > state.last }}
{{- m.content }}
{%- for call in m.tool_calls or [] %}{{ call.function.name + call.function.arguments | tojson }}{% endfor %}
{{- '<|im_end|>' }}{% endfor %}{{ '<|im_start|>a:' if add_generation_prompt }})jinja";

std::string replaced(std::string text, const Cases& replacements) {
  for (const auto& [old_text, new_text] : replacements) {
    for (size_t at = 0; (at = text.find(old_text, at)) != std::string::npos; at += new_text.size()) {
      text.replace(at, old_text.size(), new_text);
    }
  }
  return text;
}

// The cases write ' for ", and U(x), A(x), S(x) and T(x) for a message of each role.
std::string as_json(const std::string& text) {
  return replaced(text, {{"U(", "{'role': 'user', 'content': '"},
                         {"A(", "{'role': 'assistant', 'content': '"},
                         {"S(", "{'role': 'system', 'content': '"},
                         {"T(", "{'role': 'tool', 'content': '"},
                         {"CALL<", "{'role': 'assistant', 'tool_calls': [{'arguments': {}, 'name': '"},
                         {">CALL", "'}]}"},
                         {")", "'}"},
                         {"'", "\""}});
}

struct PairJob : test::Job {
  PairJob(const std::string& records, const std::string& type) : Job(records) {
    config.rlhf_type = type;
    config.loss_scale = type == "orpo" ? "default" : "last_round";
    config.chat_template = kTemplate;
    config.dataset_shuffle = false;
  }

  // Each sequence with its targets in brackets; or why there is none.
  std::string shown() {
    const text::Tokenizer tokenizer(model.directory);
    std::vector<std::string> all;
    try {
      for (const Sample& sample : samples()) {
        for (const Sample& side : sample.sequences()) {
          std::string text = sample.pair && sample.pair->desirable == 0 ? "bad " : "";
          for (int64_t at = 0; at < side.size(); ++at) {
            const std::string token = tokenizer.decode(Ids{side.tokens[at]});
            text += side.labels[at] == kNoLabel ? token : '[' + token + ']';
          }
          all.push_back(replaced(text, {{"][", ""}, {"<|im_start|>", ""}, {"<|im_end|>", "."}}));
        }
      }
    } catch (const InputError& error) {
      return error.what();
    }
    return join(all, " / ");
  }

  std::vector<Row> rows() const {
    const RowFile file = prepare_rows(config, model, 1);
    std::vector<RowEntry> index(file.counts().rows + 1);
    file.read_index(index.data());
    std::vector<Row> all;
    all.reserve(index.size());
    for (int64_t at = 0; at < file.counts().rows; ++at) all.push_back(file.read(index.data(), at));
    return all;
  }
};

std::string shown(const std::string& record, const std::string& type = "dpo") {
  return PairJob(as_json(record), type).shown();
}

// A prompt that is no target, and an answer that is.
Sample sequence(const Ids& prompt, const Ids& answer) {
  Sample sample{.tokens = prompt, .labels = Ids(prompt.size(), kNoLabel)};
  for (Ids* values : {&sample.tokens, &sample.labels}) values->insert(values->end(), answer.begin(), answer.end());
  return sample;
}

Sample with_picture(Sample sample, int32_t begin, uint64_t stamp) {
  sample.pictures.push_back({.held = SharedBytes("bytes"),
                             .stamp = stamp,
                             .rows = 1,
                             .columns = 3,
                             .begin = begin,
                             .length = 3,
                             .tile_starts = {0}});
  return sample;
}

std::string numbered_pairs(int64_t count) {
  std::string records;
  for (int64_t at = 0; at < count; ++at) {
    records += str(R"({"prompt": "q)", at, R"(", "chosen": ")", std::string(1 + at % 7, 'y'), R"(", "rejected": "n)",
                   at, "\"}\n");
  }
  return records;
}

TEST(Preferences, EveryFormGivesTheSamePair) {
  for (const char* record : {
           "{'messages': [U(q), A(y)], 'rejected_response': 'n'}",
           "{'messages': [U(q), A(y)], 'rejected_response': [A(n)], 'rejected_messages': null}",
           "{'messages': [U(q), A(y)], 'rejected_messages': [U(q), A(n)]}",
           "{'query': 'q', 'response': 'y', 'rejected_response': 'n'}",
           "{'instruction': 'q', 'output': 'y', 'rejected_response': 'n'}",
           "{'prompt': 'q', 'chosen': 'y', 'rejected': 'n'}",
           "{'Question': 'q', 'Chosen': 'y', 'Rejected': 'n', 'chosen_rating': 5}",
           "{'prompt': [U(q)], 'chosen': [A(y)], 'rejected': [A(n)]}",
           "{'prompt': [U(q)], 'chosen': 'y', 'rejected': A(n)}",
           "{'chosen': [U(q), A(y)], 'rejected': [U(q), A(n)]}",
           "{'prompt': [U(q)], 'chosen': [U(q), A(y)], 'rejected': [U(q), A(n)]}",
           "{'prompt': 'q', 'chosen': [U(q), A(y)], 'rejected': [U(q), A(n)], 'messages': [U(q), A(y)]}",
           "{'messages': [U(q), A(y)], 'chosen': 'y', 'rejected': 'n'}",
           "{'instruction': 'q', 'input': '', 'chosen': 'y', 'rejected': 'n'}",
           "{'instruction': 'q', 'chosen_response': 'y', 'rejected_response': 'n'}",
           ("{'conversations': [{'from': 'human', 'value': 'q'}], 'chosen': {'from': 'gpt', 'value': 'y'}, "
            "'rejected': {'from': 'gpt', 'value': 'n'}}"),
       }) {
    EXPECT_EQ(shown(record), "u:q.a:[y.] / u:q.a:[n.]") << record;
    EXPECT_EQ(shown(record, "kto"), "u:q.a:[y.] / bad u:q.a:[n.]") << record;
    EXPECT_THAT(shown(record, "none"), HasSubstr("set rlhf_type to dpo")) << record;
  }
}

TEST(Preferences, AnAnswerStartsWhereTheSidesDiffer) {
  const Cases cases{
      {"{'messages': [U(p), A(o), U(q), A(y)], 'rejected_response': 'n', 'system': 'z'}",
       "s:z.u:p.a:o.u:q.a:[y.] / s:z.u:p.a:o.u:q.a:[n.]"},
      {"{'messages': [U(q), CALL<f>CALL, T(r), A(y)], 'rejected_response': 'n', 'tools': [{'type': 'function', "
       "'function': {'name': 'f'}}]}",
       "fu:q.a:[f{}.]t:r.a:[y.] / fu:q.a:[n.]"},
      {"{'chosen': [U(q), CALL<f>CALL, T(r), A(y)], 'rejected': [U(q), CALL<f>CALL, T(r), A(n)]}",
       "u:q.a:f{}.t:r.a:[y.] / u:q.a:f{}.t:r.a:[n.]"},
      {"{'prompt': [U(q)], 'chosen': [CALL<f>CALL, T(r), A(y)], 'rejected': [CALL<g>CALL, T(r), A(y)]}",
       "u:q.a:[f{}.]t:r.a:[y.] / u:q.a:[g{}.]t:r.a:[y.]"},
      {"{'messages': [U(q), A(y)], 'tools': [{'type': 'function', 'function': {'name': 'f'}}], "
       "'rejected_messages': [U(p), A(o), U(q), A(y)]}",
       "fu:q.a:[y.] / u:p.a:o.u:q.a:[y.]"},
      {"{'query': 'q', 'response': 'y', 'reasoning_content': 'hm', 'rejected_response': 'n'}",
       "u:q.a:[<think>hm</think>y.] / u:q.a:[n.]"},
      {"{'prompt': [S(z), U(q)], 'chosen': [U(q), A(y)], 'rejected': [U(q), A(n)]}", "s:z.u:q.a:[y.] / s:z.u:q.a:[n.]"},
      {"{'prompt': [U(q)], 'chosen': [S(z), U(q), A(y)], 'rejected': [S(z), U(q), A(n)]}",
       "s:z.u:q.a:[y.] / s:z.u:q.a:[n.]"},
      {"{'prompt': 'q', 'chosen': 42, 'rejected': 7}", "u:q.a:[42.] / u:q.a:[7.]"},
      {"{'chosen': 'Q: q A:y', 'rejected': 'Q: q A:7'}", "Q: q A:[y.] / Q: q A:[7.]"}};
  for (const auto& [record, wanted] : cases) EXPECT_EQ(shown(record), wanted) << record;
  EXPECT_EQ(shown("{'system': 'z', 'prompt': [U(q)], 'completion': [CALL<f>CALL, T(r), A(y)], 'label': 1}", "kto"),
            "s:z.u:q.a:[f{}.]t:r.a:[y.]");
}

TEST(Preferences, OrpoTrainsEarlierAnswersWhereTheFormAndTheTemplateAllow) {
  EXPECT_EQ(shown("{'messages': [U(p), A(o), U(q), A(y)], 'rejected_response': 'n'}", "orpo"),
            "u:p.a:[o.]u:q.a:[y.] / u:p.a:[o.]u:q.a:[n.]");
  for (const char* record : {"{'messages': [U(p), A(o), U(q)], 'chosen': 'y', 'rejected': 'n'}",
                             "{'messages': [U(p), A(<think>hm</think>o), U(q), A(y)], 'rejected_response': 'n'}"}) {
    EXPECT_EQ(shown(record, "orpo"), "u:p.a:o.u:q.a:[y.] / u:p.a:o.u:q.a:[n.]") << record;
  }
}

TEST(Preferences, ARecordOfNoUseIsDroppedWithTheFix) {
  const Cases cases{{"{'prompt': 'q', 'chosen': 'y', 'rejected': 'y'}", "its two answers are the same"},
                    {"{'prompt': 'q', 'chosen': 'y', 'rejected': ''}", "no rejected answer"},
                    {"{'prompt': 'q', 'chosen': '', 'rejected': 'n'}", "no answer"},
                    {"{'ask': 'q', 'chosen': 'y', 'rejected': 'n'}", "its texts do not start alike"},
                    {"{'messages': [U(q), A(y)]}", "set rlhf_type: none"},
                    {"{'messages': [U(q), A(y)], 'label': true}", "set rlhf_type: kto"},
                    {"{'messages': [U(q)], 'rejected_response': 'n'}", "no assistant message"},
                    {"{'messages': [U(q), A(x)], 'chosen': 'y', 'rejected': 'n'}", "ambiguous"},
                    {"{'messages': [U(q), A(y)], 'rejected_response': [U(p), A(n)]}", "as rejected_messages"},
                    {"{'prompt': 'q', 'chosen': 'y', 'rejected': 'n', 'rejected_thinking': 'hm'}", "would be left out"},
                    {"{'prompt_input_ids': [1], 'chosen_input_ids': [2, 3], 'rejected_input_ids': [4, 5]}",
                     "must each start with the prompt"}};
  for (const auto& [record, wanted] : cases) EXPECT_THAT(shown(record), HasSubstr(wanted)) << record;
  EXPECT_THAT(shown("{'prompt': 'q', 'completion': 'y'}", "kto"), HasSubstr("kto needs label"));
  EXPECT_THAT(shown("{'prompt': 'q', 'completion': 'y', 'label': 2}", "kto"), HasSubstr("neither true nor false"));
  EXPECT_THAT(shown("{'text': 'q y', 'label': true}", "kto"), HasSubstr("no prompt"));
}

TEST(Preferences, TablesHoldLabelsAndMessagesAsText) {
  PairJob job("", "kto");
  job.config.dataset = {job.scratch.write("a.csv", "prompt,completion,label\nq,y,TRUE\nq,n,0\nq,y,1.0\nq,n, False\n")};
  EXPECT_EQ(job.shown(), "u:q.a:[y.] / bad u:q.a:[n.] / u:q.a:[y.] / bad u:q.a:[n.]");
  EXPECT_THAT(job.report.tally.describe(), HasSubstr("2 desirable and 2 undesirable"));
  EXPECT_EQ(shown("{'instruction': 'q', 'output': 'n', 'kto_tag': false}", "kto"), "bad u:q.a:[n.]");

  job.config.rlhf_type = "dpo";
  job.config.dataset = {job.scratch.write("b.tsv",
                                          "chosen\trejected\tprompt\n"
                                          "[{'content': 'y', 'role': 'assistant'}]\t{'from': 'gpt', 'value': 'n'}\tq\n"
                                          "{'role': 1}\t[]x\tq\n")};
  EXPECT_EQ(job.shown(), "u:q.a:[y.] / u:q.a:[n.] / u:q.a:[{'role': 1}.] / u:q.a:[[]x.]");
  job.config.dataset = {job.scratch.write("c.tsv",
                                          "prompt\tchosen_response\trejected_response\n"
                                          "q\t[{'role': 'assistant', 'content': 'y'}]\tn\n")};
  EXPECT_EQ(job.shown(), "u:q.a:[y.] / u:q.a:[n.]");
}

TEST(Preferences, MaxLengthBoundsEachSequence) {
  PairJob job(R"({"chosen_input_ids": [1, 2, 3, 4, 5, 6], "rejected_input_ids": [1, 2, 3, 4, 7]})", "dpo");
  job.model.max_length = 6;
  EXPECT_THAT(job.samples(),
              ElementsAre(make_pair_sample(sequence({1, 2, 3, 4}, {5, 6}), sequence({1, 2, 3, 4}, {7}))));
  job.model.max_length = 5;
  EXPECT_THAT(job.shown(), HasSubstr("longer than max_length 5"));
  job.config.truncation_strategy = "right";
  EXPECT_THAT(job.samples(), ElementsAre(make_pair_sample(sequence({1, 2, 3, 4}, {5}), sequence({1, 2, 3, 4}, {7}))));
  job.model.max_length = 4;
  EXPECT_THAT(job.shown(), HasSubstr("leaves no target that tells its answers apart"));
  job.config.truncation_strategy = "left";
  EXPECT_THAT(job.samples(), ElementsAre(make_pair_sample(sequence({3, 4}, {5, 6}), sequence({3, 4}, {7}))));
}

TEST(PairSamples, ShareNeitherATargetNorPartOfAPicture) {
  const Ids prompt{1, 9, 9, 9, 2, 3};
  const Sample chosen = sequence(prompt, {4, 5}), rejected = sequence(prompt, {4, 6});
  const auto shared = [](const Sample& one, const Sample& other) { return make_pair_sample(one, other).pair->shared; };
  EXPECT_EQ(shared(chosen, rejected), 5);
  EXPECT_EQ(shared(chosen, sequence({1, 9, 8, 9}, {4})), 2);
  EXPECT_EQ(shared(with_picture(chosen, 1, 7), with_picture(rejected, 1, 7)), 5);
  EXPECT_EQ(shared(with_picture(chosen, 1, 7), with_picture(rejected, 1, 8)), 1);
  EXPECT_EQ(shared(with_picture(chosen, 3, 7), with_picture(rejected, 3, 7)), 3);
  EXPECT_FALSE(are_alike(with_picture(chosen, 1, 7), with_picture(chosen, 1, 8)));
  EXPECT_EQ(cut_pair(make_pair_sample(with_picture(chosen, 1, 7), with_picture(rejected, 1, 7)), 6, true),
            make_pair_sample(sequence({2, 3}, {4, 5}), sequence({2, 3}, {4, 6})));
}

TEST(PairSamples, AMismatchTakesTheAnswerToAnotherPrompt) {
  std::vector<Sample> examples;
  for (const Sample& each : {sequence({1}, {11}), sequence({2, 2, 2}, {12}), sequence({2, 2, 2}, {13}),
                             sequence({3}, {14, 15}), sequence({1}, {16, 17, 18})}) {
    examples.push_back(make_pair_sample(each, {}, examples.size() != 2));
  }
  std::swap(examples[0], examples[4]);
  add_mismatches(examples, 4);
  std::vector<Sample> mismatches;
  mismatches.reserve(examples.size());
  for (const Sample& example : examples) mismatches.push_back(example.sequences().at(1));
  EXPECT_THAT(mismatches, ElementsAre(sequence({1}, {14, 15}), sequence({2, 2, 2}, {16}), sequence({2, 2, 2}, {16}),
                                      sequence({3}, {13}), sequence({1}, {14, 15})));
  EXPECT_EQ(examples[2].pair, (Pair{.shared = 2, .desirable = 0}));
}

TEST(PairRows, KeepEachPairWholeAndCountIt) {
  PairJob job(numbered_pairs(40), "dpo");
  std::vector<Sample> left = job.samples();
  const std::vector<Row> rows = job.rows();
  EXPECT_LT(rows.size(), 20);
  for (const Row& row : rows) {
    ASSERT_EQ(row.document_lengths.size(), 2 * row.pairs.size());
    const Sample all{.tokens = row.tokens, .labels = row.labels};
    int64_t begin = 0, chosen_targets = 0;
    for (size_t at = 0; at < row.pairs.size(); ++at) {
      const int64_t middle = begin + row.document_lengths[2 * at], end = middle + row.document_lengths[2 * at + 1];
      const Sample pair = make_pair_sample(all.slice(begin, middle), all.slice(middle, end));
      EXPECT_EQ(std::erase(left, pair), 1);
      EXPECT_EQ(row.pairs[at], pair.pair);
      chosen_targets += all.slice(begin, middle).targets();
      begin = end;
    }
    EXPECT_EQ(size_of(row).chosen_targets, chosen_targets);
  }
  EXPECT_THAT(left, ElementsAre());
  job.config.packing = false;
  EXPECT_EQ(job.rows().size(), 40);
  job.config.rlhf_type = "kto";
  EXPECT_EQ(job.rows().size(), 80);
}

TEST(PairRows, TheFileKeepsPicturesAndNoticesDamage) {
  const test::Scratch scratch;
  const std::filesystem::path path = scratch.path() / "rows.h5";
  const Sample plain = sequence({1, 9, 9, 9, 2}, {3}), shown_one = with_picture(plain, 1, 7);
  const std::vector samples{make_pair_sample(plain, plain),
                            make_pair_sample(shown_one, with_picture(plain, 1, 8), false)};
  const Packing packing = pack_singly(std::vector<int64_t>{12, 12});
  write_row_file(path, samples, packing, {});
  const RowFile file(path);
  std::vector<RowEntry> index(3);
  file.read_index(index.data());
  const Row row = file.read(index.data(), 1);
  EXPECT_EQ(row, assemble_row(samples, packing.row(1)));
  EXPECT_EQ(row.pictures.at(1).begin, 7);
  EXPECT_EQ(size_of(row).patches, 6);
  EXPECT_EQ(
      size_of(assemble_row(std::vector{samples[0], make_pair_sample(shown_one, shown_one)}, packing.row(1))).patches,
      3);
  EXPECT_THAT(stream::from_bytes(stream::to_bytes({.rows = {row, {}}})).rows, ElementsAre(row, Row()));
  file.verify();

  const std::string sound = io::read_file(path);
  for (const char* name : {"details", "pairs", "pictures"}) {
    std::string damaged = sound;
    damaged[io::Hdf5Reader(path).dataset(name).offset() + 8] ^= 1;
    EXPECT_THROW(RowFile(scratch.write("damaged.h5", damaged)).verify(), std::runtime_error) << name;
  }
  write_row_file(scratch.path() / "plain.h5", {plain}, pack_singly(std::vector<int64_t>{6}), {});
  EXPECT_EQ(io::Hdf5Reader(scratch.path() / "plain.h5").integer("format_version"), 1);
}

TEST(PairRows, AStreamResumesOnTheSameMismatches) {
  for (const bool packing : {false, true}) {
    PairJob job(numbered_pairs(100), "kto");
    job.config.streaming = job.config.dataset_shuffle = true;
    job.config.packing = packing;
    job.model.max_length = 24;
    const stream::Corpus corpus(job.config, job.model);
    stream::Pulse pulse;
    stream::BatchMaker maker(corpus, pulse, {}, 48, 1);
    int64_t examples = 0;
    for (StreamBatch batch; !batch.ends_pass;) {
      const StreamBatch resumed = stream::BatchMaker(corpus, pulse, {.position = batch.position}, 48, 1).next();
      batch = maker.next();
      EXPECT_EQ(resumed.rows, batch.rows);
      for (const Row& row : batch.rows) {
        EXPECT_EQ(row.document_lengths.size(), 2 * row.pairs.size());
        examples += size_of(row).pairs;
      }
    }
    EXPECT_EQ(examples, 200);
  }
}

}  // namespace
}  // namespace longhaul::data
