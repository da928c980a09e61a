#include "longhaul/plan/trained_share.hpp"

#include "longhaul/base/text.hpp"
#include "longhaul/plan/batch.hpp"

namespace longhaul {

TrainedShare trained_share(const ModelConfig& model, const Tuning& tuning, const Stage& stage) {
  const auto trained = [&](const std::string& tensor, int64_t size) { return tuning.trains(tensor) ? size : 0; };
  const int64_t hidden = model.hidden_size, wide = model.intermediate_size;
  const int64_t queries = model.heads * model.head_size, keys = model.kv_heads * model.head_size;
  TrainedShare share;
  for (int64_t index = stage.first_layer; index < stage.end_layer; ++index) {
    const std::string layer = str("model.layers.", index, '.');
    const auto linear = [&](const char* name, int64_t outputs, int64_t inputs, bool bias) {
      const std::string module = layer + name;
      share.in_layers += trained(module + ".weight", outputs * inputs) + trained(module + ".bias", bias ? outputs : 0);
      if (tuning.adapts(module) && !tuning.trains_nothing) share.adapters += tuning.rank * (outputs + inputs);
    };
    const auto norm = [&](const char* name, int64_t size) {
      share.in_layers += trained(layer + name + ".weight", size);
    };
    linear("self_attn.q_proj", queries, hidden, model.qkv_bias);
    linear("self_attn.k_proj", keys, hidden, model.qkv_bias);
    linear("self_attn.v_proj", keys, hidden, model.qkv_bias);
    linear("self_attn.o_proj", hidden, queries, model.output_bias);
    linear("mlp.gate_proj", wide, hidden, model.mlp_bias);
    linear("mlp.up_proj", wide, hidden, model.mlp_bias);
    linear("mlp.down_proj", hidden, wide, model.mlp_bias);
    for (const char* name : {"input_layernorm", "post_attention_layernorm"}) norm(name, hidden);
    for (const char* name : {"self_attn.q_norm", "self_attn.k_norm"}) norm(name, model.qk_norm ? model.head_size : 0);
  }
  const std::string embedding = "model.embed_tokens.weight";
  if (stage.is_first) share.embedding = trained(embedding, model.vocab_size * hidden);
  if (!stage.is_last) return share;
  share.last_norm = trained("model.norm.weight", hidden);
  share.trains_head = tuning.trains(model.tied_embeddings ? embedding : "lm_head.weight");
  if (share.trains_head && !(model.tied_embeddings && stage.is_first)) share.head = model.vocab_size * hidden;
  return share;
}

double tuned_flops(const ModelConfig& model, const TrainedShare& whole, const RowSize& size) {
  const int64_t frozen = model.layers * model.layer_parameters() - whole.in_layers;
  return model_flops(model, size) - (whole.trains_head ? 0 : head_flops(model, size) / 3) +
         static_cast<double>(size.tokens) * static_cast<double>(6 * whole.adapters - 2 * frozen);
}

}  // namespace longhaul
