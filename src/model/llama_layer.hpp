#pragma once

#include <string>

#include "longhaul/nn/attention.hpp"
#include "longhaul/nn/mlp.hpp"
#include "longhaul/nn/norm.hpp"

namespace longhaul::model {

// The pre-norm block of Llama, Qwen2, Qwen3 and Mistral. The norms' outputs are never kept: they are cheap to redo.
class LlamaLayer final : public nn::Layer {
 public:
  LlamaLayer(nn::UnitSpec& unit, const std::string& module, const ModelConfig& model, int64_t window,
             nn::TensorRank tensor, const Tuning& tuning);

  at::Tensor forward(const nn::Context& context, const nn::Params& params, const at::Tensor& input, Keep keep,
                     nn::Saved& saved) const override;
  at::Tensor backward(const nn::Context& context, const nn::Params& params, const at::Tensor& grad,
                      nn::Saved saved) const override;

 private:
  // The first half of the block, from saved.input. Returns the second norm's output.
  at::Tensor attend(const nn::Context& context, const nn::Params& params, nn::Saved& saved) const;

  nn::Norm attention_norm_;
  nn::Attention attention_;
  nn::Norm mlp_norm_;
  nn::Mlp mlp_;
};

}  // namespace longhaul::model
