#include "train/unseen_tokens.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/text/tokenizer.hpp"

#include "base/json.hpp"

namespace longhaul::train {
namespace {

using at::Tensor;
using TrainedTokens = decltype(Tuning::trained_tokens);

// A token is unseen if its row of the head is this near to another's, to their mean or to zero, as a share of the rows'
// usual distance from their mean. In SmolLM2-135M common tokens are at 0.86 or more. The end of turn is at 0.02 in the
// base model, and at 0.19 in the instruct model, which lists it as its stop token.
constexpr double kUnseen = 0.35, kUnseenThoughListed = 0.04;
constexpr int64_t kSampledRows = 4096, kLastRows = 16;

// The head's rows of an even sample of the tokens, and of those that are likely unused: added tokens and the padding.
class HeadSample {
 public:
  HeadSample(const Inputs& inputs, const std::vector<int32_t>& added, std::set<int32_t> listed_stops)
      : source_(inputs.weights.source),
        head_(inputs.work.model.head_table().weight()),
        listed_(std::move(listed_stops)) {
    const int64_t size = head_.shape[0];
    std::set<int32_t> sampled;
    for (int64_t index = 0; index < kSampledRows; ++index)
      sampled.insert(static_cast<int32_t>(index * size / kSampledRows));
    const Tensor usual = read({sampled.begin(), sampled.end()});
    const Tensor mean = usual.mean(0, true);
    spread_ = (usual - mean).square().sum(1).mean().sqrt().item<double>();

    sampled.insert(added.begin(), added.end());
    for (int64_t token = size - kLastRows; token < size; ++token) sampled.insert(static_cast<int32_t>(token));
    // A copy of a stop token's row ends a reply either way.
    std::erase_if(sampled, [&](int32_t token) { return token < 0 || token >= size || listed_.contains(token); });
    tokens_.assign(sampled.begin(), sampled.end());
    rows_ = at::cat({read(tokens_), mean, mean * 0});
  }

  bool is_unseen(int32_t token) const {
    if (token >= head_.shape[0]) return false;
    const Tensor distances = (rows_ - read({token})).square_().sum(1).sqrt();
    if (const auto own = std::ranges::find(tokens_, token); own != tokens_.end()) {
      distances[own - tokens_.begin()].fill_(spread_);
    }
    return distances.min().item<double>() < spread_ * (listed_.contains(token) ? kUnseenThoughListed : kUnseen);
  }

 private:
  Tensor read(const std::vector<int32_t>& tokens) const {
    const int64_t width = head_.shape[1];
    Tensor rows = at::empty({std::ssize(tokens), width}, at::kFloat);
    for (int64_t index = 0; index < rows.size(0); ++index) {
      source_.read({.tensor = head_}, checkpoint::Slot::weight, {tokens[index], 1, 0, width},
                   rows.data_ptr<float>() + index * width);
    }
    return rows;
  }

  const weights::Source& source_;
  TensorInfo head_;
  std::set<int32_t> listed_;
  std::vector<int32_t> tokens_;
  Tensor rows_;  // of tokens_, then the mean and zero
  double spread_ = 0;
};

std::set<int32_t> listed_stop_tokens(const std::filesystem::path& directory) {
  std::set<int32_t> tokens;
  for (const char* file : {"config.json", "generation_config.json"}) {
    for (const int32_t id : stop_tokens_in(directory / file)) tokens.insert(id);
  }
  return tokens;
}

std::vector<int32_t> find_unseen_tokens(const Inputs& inputs, const checkpoint::ModelSource& data) {
  const text::Tokenizer tokenizer(inputs.directory, inputs.work.model.new_special_tokens);
  const std::vector<int32_t> added = tokenizer.added_ids();
  const HeadSample head(inputs, added, listed_stop_tokens(inputs.directory));
  const auto is_unseen = [&](int32_t token) { return head.is_unseen(token); };
  if (std::ranges::none_of(data.stop_tokens, is_unseen)) return {};

  std::set<int32_t> tokens(data.stop_tokens.begin(), data.stop_tokens.end());
  for (const int32_t token : tokenizer.encode(data.chat_template).ids) {
    if (std::ranges::count(added, token) > 0) tokens.insert(token);
  }
  std::vector<int32_t> unseen;
  std::ranges::copy_if(tokens, std::back_inserter(unseen), is_unseen);
  log::info("tuning: the model never learned to stop at its end of turn, so the adapter also trains the tokens ",
            tokenizer.decode(unseen));
  return unseen;
}

void set_trained_tokens(Inputs& inputs, const TrainedTokens& tokens) {
  RunConfig& run = inputs.work.run;
  if (run.trained_tokens == tokens) return;
  run.trained_tokens = tokens;
  inputs.weights = weights::open_initial_weights(inputs.directory, inputs.work.model, run);
}

}  // namespace

void train_unseen_tokens(Inputs& inputs, const checkpoint::ModelSource& data, const cluster::Communicator& ranks) {
  const Workload& work = inputs.work;
  const Tuning tuning = work.tuning();
  const TableSpec &embedding = work.model.embedding.table, &head = work.model.head_table();
  if (tuning.rank == 0 || !work.run.train_unseen_tokens || work.run.freeze_llm || data.stop_tokens.empty()) return;
  if (tuning.trains(head.weight().name) || !work.run.trained_tokens.empty()) return;

  constexpr std::string_view operation = "looking for tokens that the model never learned";
  std::string found;
  cluster::agree_patiently(ranks, operation, [&] {
    if (ranks.is_root()) found = Json(find_unseen_tokens(inputs, data)).dump();
  });
  ranks.broadcast(operation, found);
  const auto tokens = Json::parse(found).get<std::vector<int64_t>>();
  if (tokens.empty()) return;
  cluster::agree(ranks, operation,
                 [&] { set_trained_tokens(inputs, {{embedding.module, tokens}, {head.module, tokens}}); });
}

void keep_trained_tokens(Inputs& inputs, const checkpoint::Manifest& stored, const cluster::Communicator& ranks) {
  if (stored.adapter_config.empty()) return;
  cluster::agree(ranks, "reading the checkpoint's adapter", [&] {
    set_trained_tokens(inputs,
                       checkpoint::parse_adapter_config(stored.adapter_config, "the checkpoint").tuning.trained_tokens);
  });
}

}  // namespace longhaul::train
