#pragma once

#include <cstdint>
#include <functional>

// The fused kernels, on plain pointers to device memory; kernels.hpp gives the mathematics. A `void*` points to values
// of type `element`. Each call only enqueues work. Any alignment works, and 16 bytes is fastest.
namespace longhaul::kernels::nvidia {

enum class Element { float32, bfloat16 };

struct Queue {
  void* stream = nullptr;
  int multiprocessors = 1;
  std::function<void*(int64_t bytes)> scratch;  // memory that lasts until the enqueued work has run
};

// Sums for the gradients of norm weights stay in registers, which bounds the sizes.
constexpr int kMostChannels = 16384;
constexpr int kLargestHead = 512;

struct AddRmsNorm {
  Element element;
  int64_t tokens;
  int channels;
  float epsilon;
  const void *input, *branch, *weight;  // branch may be null
  void *sum, *normed;                   // sum is written only with a branch
};
void enqueue(const Queue& queue, const AddRmsNorm& job);

struct RmsNormBackward {
  Element element;
  int64_t tokens;
  int channels;
  float epsilon;
  const void *grad_normed, *grad_residual, *sum, *weight;  // grad_residual may be null
  void* grad_sum;
  float* grad_weight;  // may be null
};
void enqueue(const Queue& queue, const RmsNormBackward& job);

// [tokens,heads,head_size], with `stride` elements from one token to the next.
struct Heads {
  void* data;
  int64_t stride;
};

// The query and key heads are turned into their places in `to`.
struct Rotation {
  Element element;
  int64_t tokens;
  int heads, kv_heads, head_size;
  const float *cos, *sin;
  const void *q_norm, *k_norm;  // both or neither null
  float epsilon;
  Heads q, k, v;  // v is copied as it is, unless null
  Heads to;       // the fused projection; may hold q and k themselves
};
void enqueue(const Queue& queue, const Rotation& job);

struct RotationBackward {
  Rotation rotation;                 // from the gradient of its output to that of its input
  Heads before;                      // its query and key heads' input; read only with norms
  float *grad_q_norm, *grad_k_norm;  // may be null
};
void enqueue(const Queue& queue, const RotationBackward& job);

struct Swiglu {
  Element element;
  int64_t tokens, width;
  void *gate_up, *hidden;  // [tokens,2*width] and [tokens,width]
  bool backward;           // hidden holds its gradient on entry, and gate_up receives its own
};
void enqueue(const Queue& queue, const Swiglu& job);

struct DropValues {
  Element element;
  int64_t tokens, channels, first_column;
  const int64_t* token_keys;
  uint64_t key;
  uint32_t threshold;
  const void* input;
  void* output;
  bool add;  // to what `output` holds
};
void enqueue(const Queue& queue, const DropValues& job);

struct Logits {
  Element element;
  int64_t tokens, vocabulary, first_token;
  int64_t stride;  // elements from one token to the next
  void* data;
  const int64_t* targets;
};

struct TokenSummary {
  float log_sum_exp, target_logit, best_logit, best_token;
};

struct SummarizeLogits {
  Logits logits;
  TokenSummary* summary;
};
void enqueue(const Queue& queue, const SummarizeLogits& job);

struct CrossEntropy {
  Logits logits;
  const TokenSummary* summary;
  const float* weights;
  bool dft;
  float* losses;
};
void enqueue(const Queue& queue, const CrossEntropy& job);

struct EmbeddingBackward {
  Element element;
  int64_t tokens, channels, vocabulary;
  const void* grad;
  const int64_t *sorted_rows, *sorted_tokens;  // the table's rows in ascending order, and the token that uses each
  float* grad_table;
};
void enqueue(const Queue& queue, const EmbeddingBackward& job);

struct AddSquares {
  int64_t count;
  const float* values;
  double* total;
};
void enqueue(const Queue& queue, const AddSquares& job);

struct AdamW {
  Element element;
  int64_t count, decayed;
  float *master, *first_moment, *second_moment;
  const float* gradient;
  void* working;  // may be null
  float gradient_scale;
  float decay;                    // 1 - learning rate * weight decay
  float first_rate, second_rate;  // 1 - beta, rounded only after the subtraction
  float beta2, epsilon;
  float step_size;          // learning rate / (1 - beta1^update)
  float second_correction;  // 1 / sqrt(1 - beta2^update)
};
void enqueue(const Queue& queue, const AdamW& job);

}  // namespace longhaul::kernels::nvidia
