#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "longhaul/weights/initial.hpp"

namespace longhaul::weights {

// Whether the tensor is the embedding, the head, or an adapter's for either.
bool belongs_to_a_table(const std::string& name, const ModelSpec& model);

// The embedding and the head as an adapter makes them. PEFT stores a copy of them whenever they have LoRA matrices or
// were resized, and loads that copy over the base model's.
class AdapterTables {
 public:
  // Refuses a copy that the model in `directory` has no room for.
  AdapterTables(std::shared_ptr<const checkpoint::Adapter> adapter, const std::string& where,
                const std::filesystem::path& directory, const RunConfig& run);

  bool is_table(const std::string& name) const;
  bool has_product(const std::string& module) const;  // LoRA matrices, for a table whose module's name ends so

  // Whether read() takes in this tensor of the adapter, if the run tunes so.
  bool accounts_for(const std::string& name, const Tuning& tuning) const;

  // The modules that a run must save whole so as not to lose what the adapter did to them. None for a mere copy.
  std::vector<std::string> modules_to_save(const Tuning& tuning) const;

  // A box of a table that the run saves whole.
  void read(const std::string& table, const Box& box, float* out) const;

 private:
  const TensorInfo& origin_of(const std::string& table) const;
  bool is_changed(const TensorInfo& table) const;
  void read_base(const std::string& table, const Box& box, float* out) const;

  std::shared_ptr<const checkpoint::Adapter> adapter_;
  std::vector<TensorInfo> tables_;  // the embedding, then the head
  bool is_tied_ = false;            // in PEFT, with this adapter
  Source base_;
  std::unique_ptr<const checkpoint::AdapterMerge> products_, rows_;
};

}  // namespace longhaul::weights
