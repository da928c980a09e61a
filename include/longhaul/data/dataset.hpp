#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/picture_format.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/lengths.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul::data {

// What encoding needs to know of the model.
struct ModelFacts {
  std::filesystem::path directory;
  int64_t vocab_size = 0;
  int64_t max_length = 0;          // the key, resolved
  std::filesystem::path claimant;  // the output_dir of a run that trains the model, for which the cache keeps the rows
  std::optional<PictureFormat> pictures;  // if it has a tower for them
  std::string lack_of_tower;              // if not, why
  std::vector<std::string> new_special_tokens;
};

inline ModelFacts facts_of(const ModelSpec& model, const std::filesystem::path& directory, int64_t max_length) {
  return {.directory = directory,
          .vocab_size = model.vocab_size,
          .max_length = max_length,
          .pictures = model.pictures(),
          .lack_of_tower = model.lack_of_tower,
          .new_special_tokens = model.new_special_tokens};
}

enum class Split { training, validation };

// Validation data of several entries is packed entry by entry, so that each can be evaluated by itself.
struct Sections {
  std::vector<std::string> names;  // empty for any other data
  std::vector<int64_t> ends;       // of each one's rows
  std::string joint_fingerprint;   // of the same samples as one entry: it does not depend on how they are divided
};

// The packed rows of a run. Every rank can read every row, without communicating.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t rows() const = 0;
  virtual PackedSize size() const = 0;
  virtual RowSize size_of(int64_t row) const = 0;
  virtual Row read(int64_t row) const = 0;

  // A digest of the rows themselves: moving or renaming the files does not change it.
  virtual std::string fingerprint() const = 0;

  virtual const Sections& sections() const = 0;

  // The tokens that the data teaches the model to end on.
  virtual std::vector<int32_t> stop_tokens() const = 0;

  // The Jinja source that the rows were rendered with; empty if none was used.
  virtual std::string chat_template() const = 0;

  // The lines that told what became of the records. Only rank 0 has them.
  virtual std::string summary() const = 0;
};

constexpr int64_t kMaxBroadcastBytes = int64_t{4} << 30U;

// Collective. Rank 0 takes the rows from the cache, or tokenizes and packs them into it, and logs a summary; then all
// ranks get them. Rows that take more than `max_broadcast_bytes`, or more than the nodes can spare, stay in the cache
// file and are read from there. Failures are thrown as cluster::Agreed. Destroying the dataset is collective too.
std::unique_ptr<Dataset> load_dataset(const RunConfig& config, const ModelFacts& model, const cluster::Cluster& cluster,
                                      int64_t max_broadcast_bytes = kMaxBroadcastBytes);

// The same for val_dataset or the share that split_dataset_ratio holds out; null if neither is set. Each sample is in
// it once, unshuffled and never concatenated. It needs no `dataset` beside a val_dataset, and ignores `streaming`.
std::unique_ptr<Dataset> load_validation(const RunConfig& config, const ModelFacts& model,
                                         const cluster::Cluster& cluster);

}  // namespace longhaul::data
