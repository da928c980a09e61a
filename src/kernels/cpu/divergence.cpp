#include "kernels/cpu/divergence_loops.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/divergence_factors.hpp"

namespace longhaul::kernels {
namespace {

void for_each_pair(const Divergence& divergence, const std::function<void(int64_t, const loops::LogitRows&)>& body) {
  const Rows student(divergence.student), teacher(divergence.teacher);
  const int64_t width = divergence.student.size(1);
  const DivergenceFactors factors = factors_of(divergence);
  for_each_token(divergence.student, [&](int64_t token) {
    body(token, {.width = width, .student = student[token], .teacher = teacher[token], .factors = factors});
  });
}

TokenNorms norms_in(const float* row) { return {.student = row[kStudentNorm], .teacher = row[kTeacherNorm]}; }

}  // namespace

Tensor CpuKernels::divergence_norms(const Divergence& divergence) const {
  const Profiled profiled(__func__);
  if (!is_float(divergence.student)) return ReferenceKernels::divergence_norms(divergence);
  Tensor norms = divergence.student.new_empty({divergence.student.size(0), 2});
  const Rows out(norms);
  for_each_pair(divergence, [&](int64_t token, const loops::LogitRows& rows) {
    const TokenNorms found = loops::divergence_norms(rows);
    out[token][kStudentNorm] = found.student;
    out[token][kTeacherNorm] = found.teacher;
  });
  return norms;
}

Tensor CpuKernels::divergence_sums(const Divergence& divergence, const Tensor& norms) const {
  const Profiled profiled(__func__);
  if (!is_float(divergence.student)) return ReferenceKernels::divergence_sums(divergence, norms);
  Tensor sums = norms.new_empty(norms.sizes());
  const Rows known(norms), out(sums);
  for_each_pair(divergence, [&](int64_t token, const loops::LogitRows& rows) {
    const TokenSums found = loops::divergence_sums(rows, norms_in(known[token]));
    out[token][kDivergence] = found.loss;
    out[token][kPull] = found.pull;
  });
  return sums;
}

void CpuKernels::divergence_gradient(const Divergence& divergence, const Tensor& norms, const Tensor& sums,
                                     const Tensor& weights, const Tensor& out) const {
  const Profiled profiled(__func__);
  if (!is_float(out)) return ReferenceKernels::divergence_gradient(divergence, norms, sums, weights, out);
  const Rows known(norms), summed(sums), given(weights), grads(out);
  for_each_pair(divergence, [&](int64_t token, const loops::LogitRows& rows) {
    loops::divergence_gradient(rows, norms_in(known[token]), summed[token][kPull], *given[token], grads[token]);
  });
}

Tensor CpuKernels::best_columns(const Tensor& logits, int64_t count) const {
  const Profiled profiled(__func__);
  if (!is_float(logits)) return ReferenceKernels::best_columns(logits, count);
  Tensor columns = logits.new_empty({logits.size(0), count}, at::kLong);
  const Rows rows(logits);
  int64_t* const out = columns.data_ptr<int64_t>();
  const int64_t width = logits.size(1);
  for_each_token(logits, [&](int64_t token) { loops::best_columns(width, rows[token], count, out + token * count); });
  return columns;
}

}  // namespace longhaul::kernels
