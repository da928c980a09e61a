#include "longhaul/generate/replier.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/data/picture_loader.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/weights/trained.hpp"

#include "base/utf8.hpp"
#include "generate/habits.hpp"
#include "generate/sight.hpp"

namespace longhaul::generate {
namespace {

// The other half is for the keys and values.
bool has_room_to_expand(const Workload& work, const kernels::Device& device) {
  const int64_t memory =
      work.run.device_memory.value_or(work.on_gpu ? device.total_bytes() : cluster::total_host_bytes());
  return work.model.parameters() * (work.bfloat16() ? 2 : 4) <= memory / 2;
}

}  // namespace

Replier::Replier(const RunConfig& config, const std::optional<weights::Source>& trained, const Options& options,
                 const kernels::Device& device)
    : options_(options), device_(device), work_{weights::resolve_adapter_base(weights::as_it_was_trained(config))} {
  RunConfig& run = work_.run;
  const std::filesystem::path directory = io::find_model(run.model);
  work_.model = weights::load_model(directory, run);
  work_.on_gpu = device.place().is_cuda();
  weights_ = trained
                 ? weights::weights_of(*trained, work_.model)
                 : weights::open_merged_weights(directory, work_.model, run, work_.bfloat16() ? "bfloat16" : "float32");
  weights_.drop_flawed_tower(work_.model);
  facts_ = data::facts_of(work_.model, directory, work_.model.max_positions);
  encoder_.emplace(run, facts_);

  const std::filesystem::path adapter = run.adapters.empty() ? "" : run.adapters.front();
  const Habits habits =
      read_habits(!adapter.empty() && exists(adapter / "generation_config.json") ? adapter : directory);
  stop_tokens_ = habits.stop_tokens;
  sampling_ = {.repetition_penalty = options.repetition_penalty.value_or(habits.sampling.repetition_penalty),
               .temperature = options.temperature,
               .top_k = options.top_k.value_or(habits.sampling.top_k),
               .top_p = options.top_p.value_or(habits.sampling.top_p)};
}

void Replier::load() {
  if (predictor_) return;
  const RunConfig& run = work_.run;
  ModelSpec model = work_.model;
  if (model.formats.empty() || has_room_to_expand(work_, device_)) {
    model.formats.clear();
    predictor_.emplace(model, weights_.source, device_, type());
    return;
  }
  log::info("note: memory is short, so the quantized layers are expanded for each token, which is slower");
  const bool has_adapter = !run.adapters.empty();  // which cannot be merged into them
  const weights::InitialWeights unmerged =
      has_adapter ? weights::open_initial_weights(io::find_model(run.model), model, run) : weights_;
  model.formats = unmerged.formats;
  Tuning tuning = has_adapter ? work_.tuning() : Tuning{.computes_in_bfloat16 = work_.bfloat16()};
  tuning.trains_nothing = true;
  tuning.dropout = 0;
  predictor_.emplace(model, unmerged.source, device_, type(), tuning);
}

Reply Replier::begin(const data::Sample& prompt, data::RecordKind kind, int64_t seed, Text earlier) {
  Reply reply{.prompt_tokens = prompt.size(), .sampling = sampling_, .stop_tokens = stop_tokens_};
  reply.sampling.seed = seed;
  for (const int32_t stop : encoder_->stop_tokens(kind)) reply.stop_tokens.insert(stop);
  const int64_t shared = std::ranges::mismatch(earlier.tokens, prompt.tokens).in2 - prompt.tokens.begin();
  if (earlier.seen <= shared && earlier.seen < prompt.size()) reply.text = std::move(earlier);
  reply.text.tokens = prompt.tokens;
  if (prompt.pictures.empty()) return reply;

  if (!tower_) tower_ = std::make_shared<const LoadedTower>(*work_.model.tower, weights_.source, device_, type());
  const auto patches = [decode = data::picture_decoder(work_.run, facts_)](const Picture& picture) {
    return std::make_shared<const Patches>(decode(picture));
  };
  reply.text.sight = std::make_shared<const Sight>(*tower_, device_, prompt.tokens, prompt.pictures, patches);
  return reply;
}

void Replier::advance(std::span<Reply* const> replies) {
  load();
  std::vector<Text*> texts;
  texts.reserve(replies.size());
  for (Reply* reply : replies) texts.push_back(&reply->text);
  std::vector<std::vector<float>> logits = predictor_->advance(texts);
  for (size_t at = 0; at < replies.size(); ++at) {
    if (logits[at].empty()) continue;
    Reply& reply = *replies[at];
    const int32_t token = choose_token(std::move(logits[at]), reply.text.tokens, reply.sampling);
    if (reply.stop_tokens.contains(token)) {
      reply.end = Reply::End::stop;
      continue;
    }
    reply.text.tokens.push_back(token);
    if (std::ssize(reply.tokens()) == options_.max_new_tokens) reply.end = Reply::End::length;
  }
}

std::string Replier::plain_text(std::span<const int32_t> tokens) const {
  std::vector<int32_t> shown(tokens.begin(), tokens.end());
  std::erase_if(shown, [&](int32_t token) {
    const text::Tokenizer& tokenizer = encoder_->tokenizer();
    return tokenizer.is_special(token) &&
           std::ranges::count(work_.run.new_special_tokens, *tokenizer.token(token)) == 0;
  });
  return raw_text(shown);
}

std::string Replier::raw_text(std::span<const int32_t> tokens) const {
  return with_replacement_characters(encoder_->tokenizer().decode(tokens));
}

}  // namespace longhaul::generate
