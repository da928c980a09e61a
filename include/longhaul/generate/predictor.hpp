#pragma once

#include <memory>
#include <span>
#include <vector>

#include "longhaul/nn/decoder.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::generate {

class Sight;
class UnitWeights;
struct LayerMemory;

// A text that is being continued, and what the layers remember of it.
struct Text {
  std::vector<int32_t> tokens;
  std::shared_ptr<const Sight> sight;  // for a prompt with pictures

  // The predictor's own.
  int64_t seen = 0;        // tokens
  int64_t turned_for = 0;  // the length by which their RoPE frequencies were chosen
  std::vector<std::shared_ptr<LayerMemory>> layers;
};

// A whole model on one device. Texts share its matrix products, and nothing else.
class Predictor {
 public:
  static constexpr int64_t kTokensAtOnce = 2048;  // bounds the activations of long prompts

  // `device` must outlive it. The weights are held in the model's formats, beside the adapters of `tuning`.
  Predictor(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device, at::ScalarType type,
            const Tuning& tuning = {});

  // One pass over the tokens that it has not seen, of which each text has at least one. Returns for each text the
  // logits of its next token, or none if the pass had no room for all of it.
  std::vector<std::vector<float>> advance(std::span<Text* const> texts) const;

 private:
  struct Stretch;

  void forget_if_stale(Text& text) const;
  at::Tensor forward(const std::vector<Stretch>& stretches, const std::vector<int64_t>& wanted) const;

  std::vector<RopeSpec> ropes_;
  const kernels::Device& device_;
  at::ScalarType type_;
  nn::Decoder decoder_;
  std::shared_ptr<const UnitWeights> weights_;
};

}  // namespace longhaul::generate
