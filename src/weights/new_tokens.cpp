#include "weights/new_tokens.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/text/tokenizer.hpp"

namespace longhaul::weights {
namespace {

constexpr int64_t kRowsAtOnce = 256;

// Summed in the rows' order, so every rank that wants a part of it finds the same bits.
std::vector<float> mean_row(const Source& source, const Part& table) {
  const Box whole = table.tensor.whole();
  std::vector<double> sums(whole.columns);
  std::vector<float> rows(kRowsAtOnce * whole.columns), mean(whole.columns);
  for (int64_t first = 0; first < whole.rows; first += kRowsAtOnce) {
    const Box box = intersect(whole, {first, kRowsAtOnce, 0, whole.columns});
    source.read(table, checkpoint::Slot::weight, box, rows.data());
    for (int64_t row = 0; row < box.rows; ++row) {
      for (int64_t column = 0; column < box.columns; ++column) sums[column] += rows[row * box.columns + column];
    }
  }
  std::ranges::transform(sums, mean.begin(),
                         [&](double sum) { return static_cast<float>(sum / static_cast<double>(whole.rows)); });
  return mean;
}

// Only a rank that holds a new row reads the whole table, and only once.
struct MeanRows {
  std::mutex mutex;
  std::map<std::string, std::vector<float>> by_table;
};

void number_new_tokens(const std::filesystem::path& directory, RunConfig& run) {
  run.new_token_ids.clear();
  if (run.new_special_tokens.empty()) return;
  const text::Tokenizer tokenizer(directory, run.new_special_tokens);
  for (const std::string& token : run.new_special_tokens) run.new_token_ids.push_back(tokenizer.id_of(token).value());
  std::ranges::sort(run.new_token_ids);
}

}  // namespace

ModelSpec load_model(const std::filesystem::path& directory, RunConfig& run) {
  number_new_tokens(directory, run);
  return load_model_spec(directory, run);
}

ModelSpec before_growing(ModelSpec model) {
  if (model.base_vocab_size == 0) return model;
  model.vocab_size = model.embedding.table.rows = model.head.table.rows = std::exchange(model.base_vocab_size, 0);
  return model;
}

Source with_grown_tables(Source stored, const ModelSpec& model) {
  if (model.base_vocab_size == 0) return stored;
  Source grown = stored;
  grown.read = [stored = std::move(stored), rows = model.base_vocab_size, means = std::make_shared<MeanRows>(),
                embedding = model.embedding.table.weight().name, head = model.head.table.weight().name](
                   const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    const std::string& name = part.tensor.name;
    if (name != embedding && name != head) return stored.read(part, slot, box, out);
    Part table = part;
    table.tensor.shape[0] = rows;
    const Box old{box.row, std::clamp<int64_t>(rows - box.row, 0, box.rows), box.column, box.columns};
    if (old.rows > 0) stored.read(table, slot, old, out);
    if (old.rows == box.rows) return;
    const std::scoped_lock lock(means->mutex);
    std::vector<float>& mean = means->by_table[name];
    if (mean.empty()) mean = mean_row(stored, table);
    for (int64_t row = old.rows; row < box.rows; ++row) {
      std::copy_n(mean.begin() + box.column, box.columns, out + row * box.columns);
    }
  };
  return grown;
}

}  // namespace longhaul::weights
