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
  float epsilon, weight_offset;
  const void *input, *branch, *weight;  // branch may be null
  void *sum, *normed;                   // sum is written only with a branch
};
void enqueue(const Queue& queue, const AddRmsNorm& job);

struct RmsNormBackward {
  Element element;
  int64_t tokens;
  int channels;
  float epsilon, weight_offset;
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
  int heads, kv_heads, head_size;  // the last is even
  int frequencies;                 // the columns of cos and sin
  const float *cos, *sin;
  bool normed;
  const void *q_norm, *k_norm;  // null counts as zeros
  float epsilon, weight_offset;
  float query_scale;
  const float* query_scales;  // may be null
  Heads q, k, v;              // v is copied as it is, unless null
  Heads to;                   // the fused projection; may hold q and k themselves
};
void enqueue(const Queue& queue, const Rotation& job);

struct RotationBackward {
  Rotation rotation;                 // from the gradient of its output to that of its input
  Heads before;                      // its query and key heads' input; read only with norms
  float *grad_q_norm, *grad_k_norm;  // may be null
};
void enqueue(const Queue& queue, const RotationBackward& job);

struct KeyRange {
  int64_t begin, end;
};

// An AttentionMask, for the host or the GPU, wherever its offsets are.
struct SpanMask {
  const int32_t *query_offsets, *key_offsets;
  int64_t spans;
  bool causal;
  int64_t window;

  // Neither end moves back from one query to the next.
  constexpr KeyRange seen_by(int64_t query) const {
    int64_t span = 0;
    for (int64_t after = spans; after - span > 1;) {
      const int64_t middle = (span + after) / 2;
      if (query_offsets[middle] <= query) {
        span = middle;
      } else {
        after = middle;
      }
    }
    const int64_t begin = key_offsets[span];
    const int64_t end = key_offsets[span + 1] - (causal ? query_offsets[span + 1] - 1 - query : 0);
    return {causal && window > 0 && end - begin > window ? end - window : begin, end};
  }
};

constexpr int kScorePadding = 8;

// The scores of some keys for `group` heads of some queries, query by query. Each matrix is [rows,keys] and starts at a
// multiple of 16 bytes. Its rows are `stride` apart, a multiple of kScorePadding, and the padding may be overwritten.
struct ScoreTile {
  Element element;
  SpanMask mask;
  int64_t queries, first_query, first_key;  // the first counts all the mask's
  int rows, keys, stride, group, head_size;
  float scale;
  const float* scores;  // not yet scaled or masked
  void* weights;        // receives exp(score - log_sum_exp)
  float* log_sum_exp;   // [group,queries]
};

// Adds these keys to log_sum_exp, which starts at -infinity, and shrinks what the earlier ones gave to match.
struct WeighScores {
  ScoreTile tile;
  float* out;  // [rows,head_size]
};
void enqueue(const Queue& queue, const WeighScores& job);

struct WeighScoresBackward {
  ScoreTile tile;
  const void *out, *grad_out;  // [rows,head_size]
  const float* grad_weights;
  void* grad_scores;
};
void enqueue(const Queue& queue, const WeighScoresBackward& job);

struct Glu {
  Element element;
  int64_t tokens, width;
  void *gate_up, *hidden;  // [tokens,2*width] and [tokens,width]
  bool gelu, clamped;      // if neither, SiLU
  bool backward;           // hidden holds its gradient on entry, and gate_up receives its own
  const float* weights;    // [tokens], of the rows of hidden; null for none
  float* grad_weights;     // [tokens], going backward with weights
};
void enqueue(const Queue& queue, const Glu& job);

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
  float cap;  // 0 for none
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

struct Convolve {
  Element element;
  int64_t tokens, continued;  // the second counts the spans that have a history
  int key_heads, value_heads, key_size, value_size, channels, taps;
  float epsilon;
  const int64_t *span_of, *offsets;
  const float* weights;
  Heads qkv;  // going backward, this and the history become their gradients
  void* history;
  void* result;  // going backward, its gradient
  bool backward;
  float* grad_weights;  // may be null
};
void enqueue(const Queue& queue, const Convolve& job);

struct GatedNorm {
  Element element;
  int64_t tokens;
  int heads, size;
  float epsilon, weight_offset;
  const void *values, *weight;
  Heads gate;    // going backward, it becomes its gradient
  void* result;  // going backward, from its gradient to that of the values
  bool backward;
  float* grad_weight;  // may be null
};
void enqueue(const Queue& queue, const GatedNorm& job);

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
