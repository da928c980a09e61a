#pragma once

#include <cstdint>
#include <string>

#include "longhaul/arch/model_spec.hpp"

namespace longhaul {

constexpr double kForwardShare = 1.0 / 3;  // of model_flops

// A second model on the same ranks, which only runs forward: a teacher, or a stream's reference.
struct FrozenSpec {
  std::string role;  // for messages: "teacher" or "reference"
  ModelSpec model;
  bool has_adapter = false;   // one of the run's shape
  int64_t shared_tokens = 0;  // of a teacher: the ids below this are in both models' own vocabularies
};

// Its tables are cut or lengthened to the student's rows, so that each tensor rank has both logits of its tokens.
FrozenSpec teacher_of(const ModelSpec& student, ModelSpec teacher);

}  // namespace longhaul
