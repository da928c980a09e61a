#pragma once

#include <memory>
#include <span>
#include <vector>

#include "longhaul/nn/decoder.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::generate {

class Sight;

// A whole model on one device, which continues one text and remembers its keys and values.
class Predictor {
 public:
  static constexpr int64_t kTokensAtOnce = 2048;  // bounds the activations of a long prompt

  // `device` must outlive it.
  Predictor(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device, at::ScalarType type);

  // For a prompt with pictures, before it is appended.
  void see(std::shared_ptr<const Sight> sight) { sight_ = std::move(sight); }

  // Appends tokens, at least one, and returns the logits of the token after them.
  std::vector<float> append(std::span<const int32_t> tokens);

 private:
  void forget();
  at::Tensor advance(std::span<const int32_t> tokens);

  std::vector<RopeSpec> ropes_;
  const kernels::Device& device_;
  at::ScalarType type_;
  nn::Decoder decoder_;
  std::vector<nn::Params> params_;                          // one a unit
  std::vector<std::unique_ptr<nn::AttentionCore>> caches_;  // one a layer
  std::vector<std::unique_ptr<nn::DeltaNetCore>> states_;   // likewise
  std::vector<int32_t> text_;
  std::shared_ptr<const Sight> sight_;
  int64_t length_ = 0;  // of the part of it that the caches hold
};

}  // namespace longhaul::generate
