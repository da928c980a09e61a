#include "weights/stored_tower.hpp"

#include "longhaul/arch/tower_params.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::weights {

std::string flaw_of_tower(const StoredModel& stored, const TowerSpec& tower) {
  const TowerParams params(tower);
  for (size_t unit = 0; unit < params.units.size(); ++unit) {
    if (params.is_held(unit)) continue;
    for (const ParamSpec& param : params.units[unit].params) {
      for (const Part& part : param.parts) {
        const TensorInfo* found = stored.copied_tensor(part.tensor.name);
        if (found == nullptr) return str("its weights lack ", part.tensor.name, ", which config.json calls for");
        if (found->shape == part.tensor.shape) continue;
        return str(found->name, " has shape [", join(found->shape), "], but config.json calls for [",
                   join(part.tensor.shape), "]");
      }
    }
  }
  return "";
}

std::string fingerprint_of_tower(const StoredModel& stored, const ModelSpec& model) {
  const TowerSpec& tower = *model.tower;
  Hasher hasher;
  hasher.field(
      str(tower.heads, ' ', tower.rope_theta, ' ', tower.exact_gelu, ' ', tower.blocks.front().mlp_norm.epsilon));
  for (const RopeSpec& rope : model.ropes) hasher.field(join(rope.axes));
  std::vector<TensorInfo> telling{tower.positions.weight(), tower.blocks.back().down.weight()};
  for (const AlignerSpec& aligner : tower.aligners) {
    hasher.field(str(aligner.block.value_or(-1)));
    telling.push_back(aligner.output.weight());
  }
  for (const TensorInfo& tensor : telling) {
    const Box whole = tensor.whole();
    std::vector<float> row(whole.columns);
    stored.read(tensor.name, {.row = whole.rows / 2, .rows = 1, .columns = whole.columns}, row.data());
    hasher.bytes(row.data(), row.size() * sizeof(float));
  }
  return hasher.hex().substr(0, 8);
}

}  // namespace longhaul::weights
