#pragma once

#include <optional>
#include <string>

#include "longhaul/nn/layer.hpp"
#include "longhaul/nn/linear.hpp"

namespace longhaul::nn {

// Self-attention for this tensor rank's heads: [T,C] to a partial [T,C].
class Attention {
 public:
  Attention(UnitSpec& unit, const std::string& module, const ModelConfig& model, int64_t window, TensorRank tensor,
            const Tuning& tuning);

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Saved& saved) const;
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Saved& saved) const;

 private:
  kernels::Rope rope(const Context& context, const Params& params) const;

  int64_t heads_, kv_heads_, head_size_, window_;
  double epsilon_;
  Linear qkv_, output_;
  std::optional<ParamId> q_norm_, k_norm_;
};

}  // namespace longhaul::nn
