#include "longhaul/generate/predictor.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/base/error.hpp"
#include "longhaul/nn/read_params.hpp"
#include "longhaul/nn/sinks.hpp"

#include "generate/recurrent_state.hpp"
#include "generate/sight.hpp"

namespace longhaul::generate {
namespace {

using at::Tensor;

// New queries see all the keys so far, or those in their window.
class CachedAttention final : public nn::AttentionCore {
 public:
  explicit CachedAttention(const kernels::Device& device) : device_(device) {}

  Tensor forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& /*saved*/) override {
    if (!keys_.defined() || keys_.size(0) < length_ + qkv.q.size(0)) {
      const int64_t in_sight = options.window > 0 ? std::min(length_, options.window - 1) : length_;
      keys_ = with_room(keys_, in_sight, qkv.k);
      values_ = with_room(values_, in_sight, qkv.v);
      length_ = in_sight;
    }
    const kernels::Qkv all{qkv.q, extend(keys_, qkv.k), extend(values_, qkv.v)};
    length_ += qkv.q.size(0);
    const kernels::Attended result =
        device_.kernels().attention(all, {span_of(all.q), span_of(all.k), true, options.window});
    nn::add_sinks(result, options);
    return result.out;
  }

  kernels::Qkv backward(const Tensor& /*grad_out*/, const nn::AttentionOptions& /*options*/,
                        const nn::AttentionSaved& /*saved*/) override {
    fail("cached attention has no backward pass");
  }

 private:
  kernels::Segments span_of(const Tensor& heads) const {
    return nn::upload_segments(device_, {static_cast<int32_t>(heads.size(0))});
  }

  // A new cache that starts with the last `kept` tokens of `cache` [capacity,K,D].
  Tensor with_room(const Tensor& cache, int64_t kept, const Tensor& added) const {
    const int64_t length = kept + added.size(0);
    Tensor larger = added.new_empty({length + length / 2, added.size(1), added.size(2)});
    if (kept > 0) larger.narrow(0, 0, kept).copy_(cache.narrow(0, length_ - kept, kept));
    return larger;
  }

  // Returns the filled part.
  Tensor extend(const Tensor& cache, const Tensor& added) const {
    cache.narrow(0, length_, added.size(0)).copy_(added);
    return cache.narrow(0, 0, length_ + added.size(0));
  }

  const kernels::Device& device_;
  Tensor keys_, values_;
  int64_t length_ = 0;
};

}  // namespace

Predictor::Predictor(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device,
                     at::ScalarType type)
    : ropes_(model.ropes), device_(device), type_(type), decoder_(model, whole_model(model), {}) {
  params_.resize(decoder_.params.units.size());
  for (size_t unit = decoder_.params.tower_units; unit < params_.size(); ++unit) {
    params_[unit] = nn::read_params(decoder_.params.units[unit], weights.of_parts(), device.place(), type);
  }
  forget();
}

void Predictor::forget() {
  length_ = 0;
  caches_.resize(decoder_.layers.size());
  for (auto& cache : caches_) cache = std::make_unique<CachedAttention>(device_);
  states_.resize(decoder_.layers.size());
  for (auto& state : states_) state = std::make_unique<RecurrentState>(device_);
}

std::vector<float> Predictor::append(std::span<const int32_t> tokens) {
  text_.insert(text_.end(), tokens.begin(), tokens.end());
  const auto changes_frequencies = [&](const RopeSpec& rope) {
    return !rope.long_frequencies.empty() && length_ <= rope.original_length &&
           std::ssize(text_) > rope.original_length;
  };
  if (std::ranges::any_of(ropes_, changes_frequencies)) forget();
  const std::span<const int32_t> unseen = std::span(text_).subspan(length_);
  Tensor logits;
  for (const nn::TokenTile& tile : nn::token_tiles(std::ssize(unseen), kTokensAtOnce)) {
    logits = advance(unseen.subspan(tile.first, tile.count));
  }
  logits = logits.to(at::kCPU).to(at::kFloat);
  return {logits.data_ptr<float>(), logits.data_ptr<float>() + logits.numel()};
}

Tensor Predictor::advance(std::span<const int32_t> tokens) {
  TokenShard shard;
  shard.tokens.assign(tokens.begin(), tokens.end());
  shard.positions.resize(tokens.size());
  std::iota(shard.positions.begin(), shard.positions.end(), length_);
  shard.document_lengths.assign(tokens.size(), static_cast<int32_t>(text_.size()));
  length_ += std::ssize(tokens);
  nn::PictureTokens pictures = sight_ ? sight_->show(shard) : nn::PictureTokens();

  const nn::MicroBatch batch(shard, ropes_, device_, type_);
  const nn::TensorSplit whole;
  nn::Carried carried;
  const auto context = [&](size_t layer) {
    return nn::Context{device_.kernels(), whole, *caches_[layer], *states_[layer], batch, carried, kTokensAtOnce};
  };
  if (!decoder_.embedding || !decoder_.head) fail("generating needs the whole model");
  Tensor hidden = decoder_.embedding->forward(context(0), params_[decoder_.params.embedding_unit]);
  pictures.insert(0, hidden);
  if (decoder_.layer_inputs)
    decoder_.layer_inputs->forward(context(0), params_[decoder_.params.layer_inputs_unit], hidden);
  for (size_t layer = 0; layer < decoder_.layers.size(); ++layer) {
    const nn::Params& params = params_[decoder_.params.first_layer_unit + layer];
    nn::Tapes tapes;
    hidden = decoder_.layers[layer].forward(context(layer), params, hidden, Keep::input, tapes);
    pictures.insert(layer + 1, hidden);
  }
  return decoder_.head->logits(context(0), params_[decoder_.params.norm_unit], params_[decoder_.params.head_unit],
                               hidden.narrow(0, hidden.size(0) - 1, 1));
}

}  // namespace longhaul::generate
