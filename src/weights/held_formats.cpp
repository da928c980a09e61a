#include "weights/held_formats.hpp"

#include <algorithm>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/arch/weight_formats.hpp"

namespace longhaul::weights {
namespace {

// In a float32 run, a table that the files have in bfloat16 is held so too. It is expanded whole, so that saves memory
// only if a layer takes as much room.
void add_tables(const ModelSpec& model, const StoredModel& stored, WeightFormats& formats) {
  const StageParams whole(model, whole_model(model), {});
  int64_t largest_layer = 0;
  for (size_t unit = whole.first_layer_unit; unit < whole.norm_unit; ++unit) {
    int64_t size = 0;
    for (const ParamSpec& param : whole.units[unit].params) size += param.size();
    largest_layer = std::max(largest_layer, size);
  }
  for (const TensorInfo& table : {model.embedding.table.weight(), model.head_table().weight()}) {
    if (table.whole().size() > largest_layer || !stored.is_bfloat16(table.name)) continue;
    formats[table.name] = {.encoding = WeightFormat::Encoding::bfloat16};
  }
}

}  // namespace

WeightFormats held_formats(const ModelSpec& model, const StoredModel* stored) {
  WeightFormats formats = model.formats;
  std::erase_if(formats, [](const auto& entry) { return !is_made_on_loading(entry.second); });
  if (stored == nullptr) return formats;
  if (!formats.empty() && model.base_vocab_size == 0) add_tables(model, *stored, formats);
  for (const Part& part : quantizable_parts(model)) {
    const WeightFormat format = stored->format_of(part.tensor.name);
    if (!format.is_plain()) formats.emplace(part.tensor.name, format);
  }
  return formats;
}

}  // namespace longhaul::weights
