#pragma once

#include "longhaul/config/run_config.hpp"

// What the key rlhf_type asks of the data and of the trainer.
namespace longhaul {

inline bool is_supervised(const RunConfig& run) { return run.rlhf_type == "none"; }

// A sample is a chosen and a rejected answer.
inline bool compares_answers(const RunConfig& run) {
  return run.rlhf_type == "dpo" || run.rlhf_type == "orpo" || run.rlhf_type == "simpo" || run.rlhf_type == "cpo";
}

// A sample is one answer, marked as desirable or not.
inline bool rates_answers(const RunConfig& run) { return run.rlhf_type == "kto"; }

// Either of the two: every sample then has two sequences. See Pair.
inline bool trains_pairs(const RunConfig& run) { return compares_answers(run) || rates_answers(run); }

inline bool needs_reference(const RunConfig& run) { return run.rlhf_type == "dpo" || run.rlhf_type == "kto"; }
inline bool distils(const RunConfig& run) { return run.rlhf_type == "gkd"; }

}  // namespace longhaul
