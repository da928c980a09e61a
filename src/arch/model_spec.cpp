#include "longhaul/arch/model_spec.hpp"

#include <algorithm>
#include <map>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// The first of a kind among some blocks, or an empty one.
template <class Kind, class Blocks>
Kind first_of(const Blocks& blocks) {
  for (const BlockSpec& block : blocks) {
    if (const Kind* op = block.find<Kind>()) return *op;
  }
  return {};
}

// The slowest frequency reflects both theta and any scaling.
std::string rope_settings(const RopeSpec& rope) {
  const auto slowest = std::ranges::find(rope.frequencies, 0.0F);
  std::string text = str(rope.amplitude, ' ', slowest == rope.frequencies.begin() ? 0 : slowest[-1]);
  if (!rope.long_frequencies.empty()) text += str(' ', join(rope.frequencies), ' ', join(rope.long_frequencies));
  if (rope.original_length > 0) text += str(' ', rope.original_length, ' ', rope.query_growth);
  return text;
}

}  // namespace

const StoredForm::Spelling* StoredForm::spelling_of(const std::string& stored_name) const {
  const auto found = std::ranges::find_if(
      spellings, [&](const Spelling& spelling) { return stored_name.starts_with(spelling.stored); });
  return found != spellings.end() ? &*found : nullptr;
}

std::string StoredForm::loaded_name(const std::string& stored_name) const {
  const Spelling* spelling = spelling_of(stored_name);
  return spelling != nullptr ? spelling->loaded + stored_name.substr(spelling->stored.size()) : stored_name;
}

bool StoredForm::is_copied(const std::string& name) const {
  return std::ranges::any_of(copied, [&](const std::string& start) { return name.starts_with(start); });
}

void ModelSpec::add_block(BlockSpec block) {
  UnitSpec unit;
  const Tuning all;
  UnitBuilder builder(unit, {}, all);
  block.declare(builder);
  block.active_parameters = 0;
  for (const ParamSpec& param : unit.params) block.active_parameters += param.trains ? param.active_size() : 0;
  blocks.push_back(std::move(block));
}

void ModelSpec::hold_tower() {
  if (tower) tower->encoder.is_held = tower->aligner.is_held = true;
}

int64_t ModelSpec::parameters() const {
  int64_t count = 0;
  for (const Part& part : model_parts(*this)) count += part.role == TensorRole::buffer ? 0 : part.box.size();
  return count;
}

SplitLimits ModelSpec::split_limits() const {
  SplitLimits limits{.narrowest = vocab_size};
  for (const BlockSpec& block : blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) {
      std::visit([&](const auto& op) { op.limit(limits); }, sublayer.op);
    }
  }
  return limits;
}

std::vector<bool> ModelSpec::stage_starts() const {
  std::vector<bool> starts(blocks.size(), true);
  std::map<size_t, int64_t> lenders;
  for (int64_t layer = 0; layer < layers(); ++layer) {
    const auto* attention = blocks[layer].find<AttentionSpec>();
    if (attention == nullptr || !attention->shared_keys) continue;
    const int64_t lender = lenders.try_emplace(*attention->shared_keys, layer).first->second;
    std::fill(starts.begin() + lender + 1, starts.begin() + layer + 1, false);
  }
  return starts;
}

// Checkpoints hold this. So a setting appears only where it differs from Llama's, and a new one changes no signature.
std::string ModelSpec::signature() const {
  auto attention = first_of<AttentionSpec>(blocks);
  if (attention.heads == 0) attention.heads = attention.kv_heads = first_of<LatentAttentionSpec>(blocks).heads;
  const auto mlp = first_of<MlpSpec>(blocks);
  const auto has_bias = [](const std::vector<LinearSpec>& linears) { return !linears.empty() && linears[0].bias; };
  std::vector<int64_t> windows;
  for (const BlockSpec& block : blocks) {
    if (const auto* own = block.find<AttentionSpec>()) windows.push_back(own->window);
  }
  std::string text = str(mlp.output.inputs, ' ', attention.head_size, ' ', tied_embeddings, has_bias(attention.inputs),
                         attention.output.bias, has_bias(mlp.inputs), attention.q_norm.has_value(), ' ',
                         head.norm.epsilon, ' ', embedding.padding_token, ' ', join(windows));
  for (const RopeSpec& rope : ropes) text += ' ' + rope_settings(rope);
  for (int64_t layer = 0; layer < layers(); ++layer) {
    if (const std::string own = blocks[layer].settings(); !own.empty()) text += str(" layer ", layer, own);
  }
  if (embedding.scale != 1) text += str(" embedding ", embedding.scale);
  if (head.scale != 1 || head.cap != 0) text += str(" logits ", head.scale, ' ', head.cap);
  return str(family, ", ", layers(), " layers, hidden ", hidden_size, ", heads ", attention.heads, "/",
             attention.kv_heads, ", vocabulary ", vocab_size, ", settings ", Hasher().field(text).hex().substr(0, 8));
}

std::vector<TensorInfo> ModelSpec::telling_tensors() const {
  std::vector<TensorInfo> tensors{embedding.table.weight()};
  if (const auto* first = blocks.front().find<AttentionSpec>()) tensors.push_back(first->inputs.back().weight());
  if (const auto* first = blocks.front().find<LatentAttentionSpec>()) tensors.push_back(first->output.weight());
  if (const auto* first = blocks.front().find<DeltaNetSpec>()) tensors.push_back(first->output.weight());
  if (const auto* last = blocks.back().find<MlpSpec>()) tensors.push_back(last->output.weight());
  if (const auto* last = blocks.back().find<ExpertsSpec>()) tensors.push_back(last->down().weight());
  return tensors;
}

int64_t max_length_of(const RunConfig& run, const ModelSpec& model) {
  const bool fills_rows = run.streaming || run.packing_strategy == "concat";  // memory is then planned for this length
  return run.max_length.value_or(fills_rows ? std::min(model.max_positions, kLongestDefaultRow) : model.max_positions);
}

}  // namespace longhaul
