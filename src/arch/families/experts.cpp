#include "arch/families/experts.hpp"

#include <algorithm>

#include "longhaul/base/text.hpp"

namespace longhaul::families {
namespace {

constexpr int64_t kMostExperts = 4096, kMostPredictionLayers = 64;

const char* count_field(const Fields& config, const ExpertNames& names) {
  config.pass_over(names.count);
  return config.has(names.other_count) ? names.other_count : names.count;
}

// A group is scored by its best two experts.
void add_groups(const Fields& config, ExpertsSpec& spec) {
  RouterSpec& router = spec.router;
  router.groups = config.whole("n_group", 1);
  router.kept_groups = config.whole("topk_group", 1);
  if (spec.count % router.groups != 0 || spec.count < 2 * router.groups) {
    config.reject("n_group", str("it must divide the ", spec.count, " experts into groups of at least two"));
  }
  if (router.kept_groups > router.groups) config.reject("topk_group", str("n_group is ", router.groups));
  if (router.kept_groups * (spec.count / router.groups) < spec.chosen) {
    config.reject("topk_group", str("those groups must have the ", spec.chosen, " experts that a token chooses"));
  }
}

}  // namespace

ExpertsSpec routed_experts(const Builder& build, int64_t layer, const ExpertNames& names) {
  const Fields& config = build.config;
  const char* field = count_field(config, names);
  const int64_t count = config.whole(field, 1), chosen = config.whole(names.chosen, 1);
  if (count > kMostExperts) config.reject(field, str("the limit is ", kMostExperts));
  if (chosen > count) config.reject(names.chosen, str(field, " is ", count));
  // The run's own key sets the balancing loss.
  for (const char* unused : {"output_router_logits", "router_aux_loss_coef"}) config.pass_over(unused);
  const int64_t hidden = build.model.hidden_size;
  const std::string module = build.name(layer, names.experts);
  return {.module = module,
          .gate_up_module = module + ".gate_up_proj",
          .down_module = module + ".down_proj",
          .layer = layer,
          .count = count,
          .chosen = chosen,
          .width = config.whole(names.width, 1),
          .hidden_size = hidden,
          .activation = build.activation(),
          .router = {.logits = {.module = build.name(layer, names.router), .outputs = count, .inputs = hidden}}};
}

Arrangements split_experts(const ExpertsSpec& spec, const std::string& module,
                           const std::array<const char*, 3>& words) {
  const auto name = [&](size_t index) { return str(module, ".*.", words.at(index), ".weight"); };
  return {{spec.gate_up().weight().name, {.names = {name(0), name(1)}, .experts = spec.count}},
          {spec.down().weight().name, {.names = {name(2)}, .experts = spec.count}}};
}

Arrangements fused_experts(const ExpertsSpec& spec, bool is_transposed) {
  Arrangements arrangements;
  const auto add = [&](const LinearSpec& linear, bool is_interleaved) {
    arrangements[linear.weight().name] = {.names = {linear.module},
                                          .experts = spec.count,
                                          .is_transposed = is_transposed,
                                          .is_interleaved = is_interleaved};
    if (!linear.bias) return;
    arrangements[linear.module + ".bias"] = {
        .names = {linear.module + "_bias"}, .experts = spec.count, .is_interleaved = is_interleaved};
  };
  add(spec.gate_up(), spec.is_transposed);
  add(spec.down(), false);
  return arrangements;
}

void allow_other_module(Builder& build, const LinearSpec& linear, const std::string& stored_module) {
  const std::string name = linear.weight().name;
  const auto stored_as = [&](const std::string& stored) { return Arrangements{{name, {.names = {stored}}}}; };
  build.model.stored.arrangements.push_back({stored_as(stored_module + ".weight"), stored_as(name)});
}

ExpertsSpec qwen_experts(Builder& build, int64_t layer, QwenExperts published, bool normalizes) {
  ExpertsSpec spec = routed_experts(build, layer, {});
  spec.router.normalizes = normalizes;
  std::vector choices{
      published == QwenExperts::transposed ? fused_experts(spec, true) : split_experts(spec, spec.module),
      fused_experts(spec)};
  if (published == QwenExperts::fused) std::ranges::reverse(choices);
  build.model.stored.arrangements.push_back(choices);
  return spec;
}

void add_gated_shared_expert(const Builder& build, int64_t layer, ExpertsSpec& spec) {
  spec.shared =
      build.mlp(build.name(layer, "mlp.shared_expert"), build.config.whole("shared_expert_intermediate_size", 1));
  spec.shared_gate = {.module = build.name(layer, "mlp.shared_expert_gate"), .outputs = 1, .inputs = spec.hidden_size};
}

bool has_qwen_experts(const Builder& build, int64_t layer) {
  const Fields& config = build.config;
  const ExpertNames names;
  for (const char* field :
       {"intermediate_size", "router_aux_loss_coef", "output_router_logits", names.chosen, names.width}) {
    config.pass_over(field);
  }
  const bool lists_none = !config.has("mlp_only_layers") || config.raw("mlp_only_layers") == Json::array();
  const bool is_dense = !lists_none && std::ranges::count(config.wholes("mlp_only_layers", 0), layer) > 0;
  const int64_t step = config.whole("decoder_sparse_step", 1, 1);
  return config.whole(count_field(config, names), 0) > 0 && !is_dense && (layer + 1) % step == 0;
}

OpSpec deepseek_feed_forward(Builder& build, int64_t layer) {
  const Fields& config = build.config;
  MlpSpec dense = build.mlp(layer);
  ExpertsSpec spec = routed_experts(build, layer, {.count = "n_routed_experts"});
  RouterSpec& router = spec.router;
  router.scores = RouterSpec::Scores::sigmoid;
  router.normalizes = config.flag("norm_topk_prob", true);
  router.scale = config.positive("routed_scaling_factor");
  router.correction = router.logits.module + ".e_score_correction_bias";
  add_groups(config, spec);
  spec.shared = build.mlp(build.name(layer, "mlp.shared_experts"), spec.width * config.whole("n_shared_experts", 1, 1));
  if (layer < config.whole("first_k_dense_replace", 0)) return dense;
  build.model.stored.arrangements.push_back({split_experts(spec, spec.module), fused_experts(spec)});
  return spec;
}

void copy_prediction_layers(Builder& build) {
  const Fields& config = build.config;
  const int64_t count = config.whole("num_nextn_predict_layers", 0, config.whole("num_mtp_layers", 0, 1));
  for (int64_t index = 0; index < std::min(count, kMostPredictionLayers); ++index) {
    build.model.stored.copied.push_back(build.name(build.layers + index, ""));
  }
}

}  // namespace longhaul::families
