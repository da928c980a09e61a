#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

// Blocks of float32 attention, of the delta rule and of matrix products, each for one thread. One template is compiled
// for each instruction set.
namespace longhaul::kernels::simd {

// [T,heads,D], with any stride between tokens.
struct Heads {
  float* data = nullptr;
  int64_t stride = 0;
};

struct Matrix {
  float* data = nullptr;
  int64_t rows = 0, columns = 0, row_step = 0, column_step = 0;
};

struct Attention {
  int64_t group = 0, size = 0;  // query heads to a key head, and D
  bool causal = true;
  int64_t window = 0;
  Heads q, k, v, out;
  Matrix lse;                              // [H,T]
  Heads grad_out, grad_q, grad_k, grad_v;  // backward only; the last two are added to
};

// A row is one head of one query. The rows that share a key head are counted token by token.
constexpr int64_t kBlockRows = 192;

// At most kBlockRows rows of one span and key head.
struct QueryBlock {
  int64_t first_query = 0, queries = 0, first_key = 0, keys = 0;  // the span
  int64_t kv_head = 0, first_row = 0, rows = 0;
};

// How far a piece of work has come. Threads that add to the same values wait on it, which fixes the order of the sum.
class Progress {
 public:
  void reach(int64_t point);
  void wait_for(int64_t point) const;

 private:
  std::atomic<int32_t> point_ = 0;
};

// `out` becomes, or with `add` gains, scale * left times right. One step of each is 1: for `out`, the columns'.
struct Product {
  Matrix out, left, right;
  float scale = 1;
  bool add = false;
};

// What to prefetch. Either may be empty.
struct Upcoming {
  Matrix left, right;
};

struct DeltaRule {
  int64_t group = 0, key_size = 0, value_size = 0;  // value heads to a key head, Dk and Dv
  int64_t state_columns = 0;                        // more than Dv only where states alone are advanced
  Heads q, k, v;                                    // a backward pass with a trail turns these and the gates into
  Heads log_decay, beta;                            // their gradients
  int64_t gate_step = 0;                            // from one head's gate to the next
  Heads out;                                        // may be null going forward; going backward, its gradient
};

// A backward pass finds the chunks' states again for so many tokens at a time.
constexpr int64_t kDeltaStretch = 2048;

// One key head over one span. States are [group,Dk,state_columns], and null for zeros or where they are not wanted.
struct DeltaSpan {
  int64_t first = 0, tokens = 0, key_head = 0;
  float* states = nullptr;                             // at the start; a forward pass leaves those at the end
  float *grad_ends = nullptr, *grad_states = nullptr;  // going backward: given at the end, and found at the start
  float* trail = nullptr;  // room for a stretch's [chunks,group,Dk+chunk,Dv]; without it only `grad_states` is found
  float* waypoints = nullptr;  // with it, room for the states at the start of each stretch but the last
};

struct Routines {
  const char* name;
  int64_t tile_columns;  // of a product

  void (*attend)(const Attention&, const QueryBlock&);

  // Progress counts keys. `later` is that of the span's next rows, if any, which add to a key's gradient first.
  void (*attend_backward)(const Attention&, const QueryBlock&, const Progress* later, Progress& own);

  // `panels` has room for `right`, widened to whole tiles.
  void (*pack)(const Matrix& right, float* panels);

  // If the left side is transposed, `spare` has room for it, heightened to whole tiles.
  void (*multiply)(const Product&, const float* panels, const Upcoming&, float* spare);

  void (*delta_rule)(const DeltaRule&, const DeltaSpan&);
  void (*delta_rule_backward)(const DeltaRule&, const DeltaSpan&);
};

extern const Routines kPortable, kAvx2, kAvx512;  // the last two on x86-64 only

// Those that this CPU can run, the fastest first.
const std::vector<const Routines*>& usable_routines();

// This thread's working memory. It is kept, and the next call may move it.
float* scratch(int64_t values);

}  // namespace longhaul::kernels::simd
