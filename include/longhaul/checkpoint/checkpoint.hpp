#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "longhaul/arch/arrangement.hpp"
#include "longhaul/base/box.hpp"
#include "longhaul/base/error.hpp"

namespace longhaul::checkpoint {

// What is stored of each parameter, all in float32.
enum class Slot { weight, first_moment, second_moment };

// The best evaluation so far.
struct Best {
  int64_t step = 0;  // 0 before the first
  double value = 0;
  int64_t evaluations_since = 0;
  int64_t latest_step = 0;  // of any evaluation
  std::string measure;      // the metric and the data's fingerprint: values of another do not compare
};

// Where a run stands. Nothing in it depends on the layout.
struct Progress {
  int64_t step = 0;                        // steps done: the schedule's position
  int64_t updates = 0;                     // steps not skipped: AdamW's bias correction
  int64_t skipped_in_a_row = 0;            // of the latest steps
  int64_t epoch = 0, next_row = 0;         // the data cursor: a position in that epoch's order
  int64_t tokens = 0;                      // trained so far
  std::map<std::string, double> unlogged;  // sums over the steps since the last logged one; restored bit for bit
  std::string stream_position;             // where a stream goes on, in the stream's own words; empty without one
  Best best;
  int64_t updates_without_pictures = 0;  // which left a training tower and its moments as they were
};

// What a model directory needs besides weights.
struct ModelSource {
  std::filesystem::path directory;  // of config.json and the tokenizer files
  std::string config;               // config.json's text, with the run's overrides
  std::string dtype;                // of exported weights, as config.json spells it
  std::vector<int32_t> stop_tokens;
  std::string chat_template;  // the one trained with; empty to keep the directory's
  std::string compute_dtype;  // in which the run computed at this step; empty where that was not recorded
  // For the start of a tensor's name, how the model's files spell it, where that differs.
  std::map<std::string, std::string> spellings;
  std::set<std::string> float32_tensors;  // which stay so in a 16-bit export
  Arrangements arrangements;              // of the tensors that the files have in another form, such as experts
};

// The weights that a run does not train, and so does not store.
struct FrozenBase {
  std::string model;                // as the key gave it, a path made absolute
  std::string digest;               // of its tensors
  std::vector<TensorInfo> tensors;  // those that are frozen; none where all train
  std::vector<std::string> copied;  // tensors that only its files have, such as a tower's; by their names there
};

struct Manifest {
  Progress progress;
  bool has_optimizer = true;        // false: weights only, to export but not to resume
  std::vector<TensorInfo> tensors;  // all that train, in order
  std::map<std::string, std::string> defining_keys;
  std::string data_fingerprint;
  ModelSource source;  // once stored, `directory` is the checkpoint's own copy of the small files
  FrozenBase base;
  std::string adapter_config;  // PEFT's adapter_config.json; empty without LoRA
};

// A checkpoint that is not as it was written. The message names it and the file.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

// A published checkpoint, whatever layout wrote it.
class Checkpoint {
 public:
  // Reads the manifest and measures every file, so ranks use open_checkpoint() instead. Refuses a newer format by
  // name; throws Damaged if the manifest or a size is.
  explicit Checkpoint(const std::filesystem::path& directory);

  // Touches no file.
  Checkpoint(const std::filesystem::path& directory, const std::string& manifest_text);

  // Weights that are in no file.
  Checkpoint(Manifest manifest, std::function<void(const std::string& name, const Box& box, float* out)> read_weights);

  ~Checkpoint();

  const std::filesystem::path& directory() const;
  const Manifest& manifest() const;

  // Assembles any box from the stored regions into box.size() contiguous floats. Refuses the moments of a
  // checkpoint that has none. Threads may share the checkpoint.
  void read(const std::string& name, Slot slot, const Box& box, float* out) const;

  // Check one share of the files: their sizes, or their digests as well. Throw Damaged.
  void check_sizes(int share, int shares) const;
  void verify(int share = 0, int shares = 1) const;

  int64_t bytes() const;

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

}  // namespace longhaul::checkpoint
