#include "longhaul/plan/frozen_spec.hpp"

#include <algorithm>
#include <utility>

namespace longhaul {

FrozenSpec teacher_of(const ModelSpec& student, ModelSpec teacher) {
  const int64_t shared = std::min(student.vocab_size, teacher.vocab_size);
  teacher.vocab_size = teacher.embedding.table.rows = teacher.head.table.rows = student.vocab_size;
  return {.role = "teacher", .model = std::move(teacher), .shared_tokens = shared};
}

}  // namespace longhaul
