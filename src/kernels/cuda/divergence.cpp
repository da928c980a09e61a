#include "kernels/cuda/call.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/divergence_jobs.hpp"
#include "kernels/divergence_factors.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// The kernels move all their logits in the packs that suit the student's.
void* rows_like(const Call& call, const Tensor& logits, const Tensor& student) {
  constexpr uintptr_t kPackBytes = 16;
  const auto misalignment = [](const Tensor& rows) {
    return reinterpret_cast<uintptr_t>(rows.data_ptr()) % kPackBytes;
  };
  if (logits.stride(0) != student.stride(0) || misalignment(logits) != misalignment(student)) {
    fail("the divergence needs logits that are laid out alike, but got strides ", logits.strides(), " and ",
         student.strides());
  }
  return call.heads(logits, student.sizes()).data;
}

LogitPair pair_of(const Call& call, const Divergence& divergence) {
  const Tensor& student = divergence.student;
  return {.element = call.element(),
          .tokens = student.size(0),
          .vocabulary = student.size(1),
          .stride = student.stride(0),
          .student = rows_like(call, student, student),
          .teacher = rows_like(call, divergence.teacher, student),
          .factors = factors_of(divergence)};
}

template <class Token>
Token* rows_of(const Call& call, const Tensor& pairs, const Divergence& divergence) {
  return reinterpret_cast<Token*>(call.typed<float>(pairs, 2 * divergence.student.size(0)));
}

}  // namespace

Tensor CudaKernels::divergence_norms(const Divergence& divergence) const {
  if (!fuses(divergence.student)) return ReferenceKernels::divergence_norms(divergence);
  const Call call(gpu_, "divergence_norms", divergence.student);
  Tensor norms = call.empty_floats({divergence.student.size(0), 2});
  call.run(DivergenceNorms{.logits = pair_of(call, divergence), .norms = rows_of<TokenNorms>(call, norms, divergence)});
  return norms;
}

Tensor CudaKernels::divergence_sums(const Divergence& divergence, const Tensor& norms) const {
  if (!fuses(divergence.student)) return ReferenceKernels::divergence_sums(divergence, norms);
  const Call call(gpu_, "divergence_sums", divergence.student);
  Tensor sums = call.empty_floats(norms.sizes());
  call.run(DivergenceSums{.logits = pair_of(call, divergence),
                          .norms = rows_of<TokenNorms>(call, norms, divergence),
                          .sums = rows_of<TokenSums>(call, sums, divergence)});
  return sums;
}

void CudaKernels::divergence_gradient(const Divergence& divergence, const Tensor& norms, const Tensor& sums,
                                      const Tensor& weights, const Tensor& out) const {
  if (!fuses(out)) return ReferenceKernels::divergence_gradient(divergence, norms, sums, weights, out);
  const Call call(gpu_, "divergence_gradient", out);
  call.run(DivergenceGradient{.logits = pair_of(call, divergence),
                              .norms = rows_of<TokenNorms>(call, norms, divergence),
                              .sums = rows_of<TokenSums>(call, sums, divergence),
                              .weights = call.typed<float>(weights, out.size(0)),
                              .out = rows_like(call, out, divergence.student)});
}

}  // namespace longhaul::kernels::nvidia
