#include "weights/adapter_tables.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/io/safetensors_writer.hpp"

namespace longhaul::weights {
namespace {

constexpr int64_t kComparedRows = 512;

// The rows of the adapter's copy of a table; 0 if it has none.
int64_t carried_rows(const checkpoint::Adapter& adapter, const std::string& table) {
  const auto found = std::ranges::find(adapter.tensors(), table, &TensorInfo::name);
  return found != adapter.tensors().end() ? found->shape[0] : 0;
}

void check_copy(const TensorInfo& copy, const TensorInfo& table, const std::string& where) {
  if (copy.shape.size() != 2 || copy.shape[1] != table.shape[1]) {
    refuse("adapters: in ", where, ", ", copy.name, " has shape [", join(copy.shape), "], but this model calls for [",
           join(table.shape), "]; is it the adapter's base?");
  }
  if (copy.shape[0] <= table.shape[0]) return;
  refuse("adapters: in ", where, ", ", copy.name, " has ", copy.shape[0], " tokens, and this model has ",
         table.shape[0],
         ". Give the tokens that were added as new_special_tokens, or as the model a copy of the base that has the "
         "adapter's tokenizer and was saved after ",
         "resize_token_embeddings(", copy.shape[0], ")");
}

}  // namespace

bool belongs_to_a_table(const std::string& name, const ModelSpec& model) {
  return module_of(name) == model.embedding.table.module || module_of(name) == model.head.table.module;
}

AdapterTables::AdapterTables(std::shared_ptr<const checkpoint::Adapter> adapter, const std::string& where,
                             const std::filesystem::path& directory, const RunConfig& run)
    : adapter_(std::move(adapter)) {
  RunConfig plain = default_config();
  plain.model_init = run.model_init;
  plain.seed = run.seed;
  plain.new_special_tokens = run.new_special_tokens;
  const ModelSpec model = load_model(directory, plain);
  base_ = open_base_weights(directory, model, plain).source;
  const Tuning& tuning = adapter_->config().tuning;
  is_tied_ = model.tied_embeddings && !unties_embeddings(tuning, model);
  tables_ = {model.embedding.table.weight(), model.head.table.weight()};

  std::vector<TensorInfo> products = tables_, rows = tables_;
  for (const TensorInfo& tensor : adapter_->tensors()) {
    const auto table = std::ranges::find(tables_, module_of(tensor.name) + ".weight", &TensorInfo::name);
    if (table == tables_.end()) continue;
    if (tensor.name == table->name) check_copy(tensor, *table, where);
    if (is_adapter_tensor(tensor.name)) (is_lora_tensor(tensor.name) ? products : rows).push_back(tensor);
  }
  const checkpoint::ReadTensor read_adapter = std::bind_front(&checkpoint::Adapter::read, adapter_);
  products_ = std::make_unique<checkpoint::AdapterMerge>(tuning, products, read_adapter);
  rows_ = std::make_unique<checkpoint::AdapterMerge>(tuning, rows, read_adapter);
}

bool AdapterTables::is_table(const std::string& name) const {
  return std::ranges::count(tables_, name, &TensorInfo::name) > 0;
}

bool AdapterTables::has_product(const std::string& module) const {
  return std::ranges::any_of(tables_, [&](const TensorInfo& table) {
    return products_->changes(table.name) && str('.', module_of(table.name)).ends_with('.' + module);
  });
}

bool AdapterTables::accounts_for(const std::string& name, const Tuning& tuning) const {
  const std::string table = module_of(name) + ".weight";
  return is_table(name) || (is_table(table) && is_adapter_tensor(name) && tuning.trains(table));
}

// Of a tied head's values and token rows. LoRA matrices are each module's own.
const TensorInfo& AdapterTables::origin_of(const std::string& table) const {
  return is_tied_ || table == tables_.front().name ? tables_.front() : tables_.back();
}

void AdapterTables::read_base(const std::string& table, const Box& box, float* out) const {
  base_.read({.tensor = origin_of(table)}, checkpoint::Slot::weight, box, out);
}

bool AdapterTables::is_changed(const TensorInfo& table) const {
  const Box carried{0, carried_rows(*adapter_, table.name), 0, table.shape[1]};
  std::vector<float> copy, base;
  for (int64_t row = 0; row < carried.rows && copy == base; row += kComparedRows) {
    const Box box = intersect(carried, {row, kComparedRows, 0, carried.columns});
    copy.resize(box.size());
    base.resize(box.size());
    adapter_->read(table.name, box, copy.data());
    read_base(table.name, box, base.data());
    io::round_to_nearest(adapter_->dtype(), base);  // PEFT stores them in the type that the model was loaded in
  }
  return copy != base;
}

std::vector<std::string> AdapterTables::modules_to_save(const Tuning& tuning) const {
  const auto is_saved = [&](const TensorInfo& table) { return tuning.trains(table.name); };
  const auto is_adapted = [&](const TensorInfo& table) { return products_->changes(table.name); };
  const bool unties = std::ranges::any_of(tables_, is_saved) || std::ranges::any_of(tables_, is_adapted);
  std::vector<std::string> modules;
  for (const TensorInfo& table : tables_) {
    if (is_saved(table)) continue;
    const TensorInfo& origin = origin_of(table.name);
    const bool loses_rows = is_tied_ && unties && rows_->changes(origin.name);
    if (is_adapted(table) || loses_rows || is_changed(origin)) modules.push_back(module_of(table.name));
  }
  return modules;
}

void AdapterTables::read(const std::string& table, const Box& box, float* out) const {
  const std::string& origin = origin_of(table).name;
  const Box carried = intersect(box, {0, carried_rows(*adapter_, origin), box.column, box.columns});
  if (carried.rows < box.rows) read_base(table, box, out);
  if (carried.rows > 0) adapter_->read(origin, carried, out);
  rows_->apply(origin, box, out);
  products_->apply(table, box, out);
}

}  // namespace longhaul::weights
