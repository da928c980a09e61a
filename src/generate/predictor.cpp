#include "longhaul/generate/predictor.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

#include "generate/layer_memory.hpp"
#include "generate/sight.hpp"
#include "generate/unit_weights.hpp"

namespace longhaul::generate {

using at::Tensor;

// The next tokens of a text, and where they stand in the pass.
struct Predictor::Stretch {
  Text* text = nullptr;
  nn::TokenTile place;
};

Predictor::Predictor(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device,
                     at::ScalarType type, const Tuning& tuning)
    : ropes_(model.ropes),
      device_(device),
      type_(type),
      decoder_(model, whole_model(model), {}, tuning),
      weights_(std::make_shared<const UnitWeights>(decoder_.params, weights, device, type)) {}

// A text that has just outgrown a RoPE's original length has other frequencies from its start.
void Predictor::forget_if_stale(Text& text) const {
  const auto changes_frequencies = [&](const RopeSpec& rope) {
    const int64_t length = std::ssize(text.tokens);
    return !rope.long_frequencies.empty() && text.turned_for <= rope.original_length && length > rope.original_length;
  };
  if (std::ranges::any_of(ropes_, changes_frequencies)) text.seen = 0;
  text.turned_for = std::ssize(text.tokens);
  if (text.seen > 0) return;
  text.layers.resize(decoder_.layers.size());
  for (std::shared_ptr<LayerMemory>& memory : text.layers) memory = std::make_shared<LayerMemory>();
}

std::vector<std::vector<float>> Predictor::advance(std::span<Text* const> texts) const {
  std::vector<Stretch> stretches;
  std::vector<int64_t> last_tokens, completed;
  int64_t taken = 0;
  for (int64_t at = 0; at < std::ssize(texts) && taken < kTokensAtOnce; ++at) {
    Text& text = *texts[at];
    forget_if_stale(text);
    const int64_t unseen = std::ssize(text.tokens) - text.seen, count = std::min(unseen, kTokensAtOnce - taken);
    stretches.push_back({.text = &text, .place = {.first = taken, .count = count}});
    taken += count;
    if (count < unseen) break;
    last_tokens.push_back(taken - 1);
    completed.push_back(at);
  }
  const Tensor logits = forward(stretches, last_tokens);
  for (const Stretch& stretch : stretches) stretch.text->seen += stretch.place.count;
  std::vector<std::vector<float>> all(texts.size());
  for (int64_t row = 0; row < std::ssize(completed); ++row) {
    const float* first = logits.data_ptr<float>() + row * logits.size(1);
    all[completed[row]].assign(first, first + logits.size(1));
  }
  return all;
}

// The logits [wanted,vocabulary] on the host; undefined if none are wanted.
Tensor Predictor::forward(const std::vector<Stretch>& stretches, const std::vector<int64_t>& wanted) const {
  TokenShard shard;
  std::vector<nn::PictureTokens> pictures;
  const bool has_pictures =
      std::ranges::any_of(stretches, [](const Stretch& one) { return one.text->sight != nullptr; });
  for (const auto& [text, place] : stretches) {
    for (int64_t position = text->seen; position < text->seen + place.count; ++position) {
      shard.tokens.push_back(text->tokens[position]);
      shard.positions.push_back(position);
      shard.document_lengths.push_back(static_cast<int32_t>(text->tokens.size()));
      for (int64_t axis = 0; has_pictures && axis < 3; ++axis) {
        shard.axis_positions.push_back(text->sight ? text->sight->axis_position(position, axis) : position);
      }
    }
    if (text->sight) pictures.push_back(text->sight->tokens_within({text->seen, place.count}, place.first));
  }
  const auto insert_pictures = [&](size_t aligner, const Tensor& hidden) {
    for (nn::PictureTokens& tokens : pictures) tokens.insert(aligner, hidden);
  };

  const nn::MicroBatch batch(shard, ropes_, device_, type_);
  const nn::TensorSplit whole;
  nn::Carried carried;
  Memories memories;  // of the layer at hand
  CachedAttention attention(device_, memories);
  RecurrentState delta_net(device_, memories);
  const nn::Context context{device_.kernels(), whole, attention, delta_net, batch, carried, kTokensAtOnce};
  const StageParams& units = decoder_.params;
  if (!decoder_.embedding || !decoder_.head) fail("generating needs the whole model");
  Tensor hidden = decoder_.embedding->forward(context, weights_->of(units.embedding_unit));
  insert_pictures(0, hidden);
  if (decoder_.layer_inputs) decoder_.layer_inputs->forward(context, weights_->of(units.layer_inputs_unit), hidden);
  for (size_t layer = 0; layer < decoder_.layers.size(); ++layer) {
    memories.clear();
    for (const auto& [text, place] : stretches) memories.emplace_back(text->layers[layer].get(), place);
    nn::Tapes tapes;
    hidden = decoder_.layers[layer].forward(context, weights_->of(units.first_layer_unit + layer), hidden, Keep::input,
                                            tapes);
    insert_pictures(layer + 1, hidden);
  }
  if (wanted.empty()) return {};
  hidden = hidden.index_select(0, nn::upload_indices(device_, wanted));
  return decoder_.head->logits(context, weights_->of(units.norm_unit), weights_->of(units.head_unit), hidden)
      .to(at::kCPU)
      .to(at::kFloat)
      .contiguous();
}

}  // namespace longhaul::generate
