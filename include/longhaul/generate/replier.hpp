#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "longhaul/data/record_encoder.hpp"
#include "longhaul/generate/predictor.hpp"
#include "longhaul/generate/sampler.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/weights/initial.hpp"

namespace longhaul::generate {

struct LoadedTower;

// What is not given comes from the model's generation_config.json.
struct Options {
  int64_t max_new_tokens = 0;
  double temperature = 0;
  std::optional<int64_t> top_k;
  std::optional<double> top_p, repetition_penalty;
};

// A reply, while it is made and after.
struct Reply {
  enum class End { none, stop, length };

  Text text;  // the prompt and then the reply, without its stop token
  int64_t prompt_tokens = 0;
  Sampling sampling;
  std::set<int32_t> stop_tokens;
  End end = End::none;

  std::span<const int32_t> tokens() const { return std::span(text.tokens).subspan(prompt_tokens); }
};

// The config's model, with any adapter merged in. Its weights are read when they are first needed.
class Replier {
 public:
  // `trained` stands for the model's own weights, if it is given. `device` must outlive the replier.
  Replier(const RunConfig& config, const std::optional<weights::Source>& trained, const Options& options,
          const kernels::Device& device);

  const RunConfig& config() const { return work_.run; }
  const Options& options() const { return options_; }
  const data::RecordEncoder& encoder() const { return *encoder_; }

  void load();

  // `earlier` is a text that the prompt may go on from, which then need not be read again.
  Reply begin(const data::Sample& prompt, data::RecordKind kind, int64_t seed, Text earlier = {});

  // Gives each of these unfinished replies a token or its end, unless some of its prompt is still to be read.
  void advance(std::span<Reply* const> replies);

  // As a reader wants it: without special tokens, but for those that the run added. Or with them all.
  std::string plain_text(std::span<const int32_t> tokens) const;
  std::string raw_text(std::span<const int32_t> tokens) const;

 private:
  at::ScalarType type() const { return work_.bfloat16() ? at::kBFloat16 : at::kFloat; }

  Options options_;
  const kernels::Device& device_;
  Workload work_;
  weights::InitialWeights weights_;
  data::ModelFacts facts_;
  std::optional<data::RecordEncoder> encoder_;
  Sampling sampling_;
  std::set<int32_t> stop_tokens_;
  std::optional<Predictor> predictor_;
  std::shared_ptr<const LoadedTower> tower_;
};

}  // namespace longhaul::generate
