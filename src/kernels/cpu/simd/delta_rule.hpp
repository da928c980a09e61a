#pragma once

#include <cmath>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/delta_tiling.hpp"

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/simd/tile.hpp"

// The delta rule over one span and key head, a chunk at a time; reference_delta_rule.cpp has the mathematics and the
// names. A chunk is copied to this thread's scratch memory, which stays in the second-level cache with the states.
namespace longhaul::kernels::simd {

template <class Isa>
class SpanDeltaRule : Vectors<Isa> {
  using V = Vectors<Isa>;
  using typename V::Floats;
  using V::kLanes, V::kRows, V::kWidth, V::load, V::store;

 public:
  static void forward(const DeltaRule& call, const DeltaSpan& span) {
    [[maybe_unused]] const typename V::NoDenormals no_denormals;
    SpanDeltaRule work(call, span);
    work.load_states(span.states, work.states_);
    work.run_forward(0, span.tokens, call.out.data != nullptr ? Wanted::output : Wanted::states);
    if (span.states != nullptr) work.store_states(work.states_, span.states);
  }

  static void backward(const DeltaRule& call, const DeltaSpan& span) {
    [[maybe_unused]] const typename V::NoDenormals no_denormals;
    SpanDeltaRule work(call, span);
    work.load_states(span.grad_ends, work.grad_states_);
    span.trail != nullptr ? work.run_backward_by_stretches() : work.run_backward(0, span.tokens);
    if (span.grad_states != nullptr) work.store_states(work.grad_states_, span.grad_states);
  }

 private:
  // Steps may be negative.
  struct View {
    float* data = nullptr;
    int64_t row_step = 0, column_step = 1;

    float* operator[](int64_t row) const { return data + row * row_step; }
    float& at(int64_t row, int64_t column) const { return data[row * row_step + column * column_step]; }
    View t() const { return {data, column_step, row_step}; }
  };

  // What a product may skip: zeros of the left side above or below its diagonal, or its result above the diagonal.
  enum class Skip { nothing, left_above, left_below, result_above };

  enum class Wanted { states, output, trail };  // of a forward pass

  struct Sizes {
    int64_t rows, depth, columns;
  };

  SpanDeltaRule(const DeltaRule& call, const DeltaSpan& span)
      : call_(call), span_(span), keys_(call.key_size), values_(call.value_size), width_(call.state_columns) {
    lay_out(scratch(lay_out(nullptr)));
  }

  // Returns the values needed. A product reads whole vectors, and rows an odd number of lines apart spread over the
  // cache.
  int64_t lay_out(float* memory) {
    int64_t used = 0;
    const auto take = [&](int64_t rows, int64_t columns) {
      const View view{memory == nullptr ? nullptr : memory + used, (divide_up(columns, kLineValues) | 1) * kLineValues};
      used += rows * view.row_step;
      return view;
    };
    for (View* view : {&states_, &grad_states_}) *view = take(call_.group * keys_, width_);
    turned_state_ = take(values_, keys_);
    turned_ = take(std::max(keys_, values_), kDeltaChunk);
    for (View* view : {&q_, &k_, &grad_q_, &grad_k_, &by_state_}) *view = take(kDeltaChunk, keys_);
    for (View* view : {&written_, &out_, &grad_right_side_}) *view = take(kDeltaChunk, width_);
    for (View* view : {&kk_, &qk_, &decay_, &lower_, &scores_, &grad_kk_, &grad_qk_, &grad_lower_, &grad_scores_}) {
      *view = take(kDeltaChunk, kDeltaChunk);
    }
    return used;
  }

  // out = x_factor * x + y_factor * y. It may be either of them.
  [[gnu::always_inline]] static void mix(int64_t n, float* out, float x_factor, const float* x, float y_factor,
                                         const float* y) {
    int64_t at = 0;
    for (; at + kLanes <= n; at += kLanes) store(out + at, x_factor * load(x + at) + y_factor * load(y + at));
    for (; at < n; ++at) out[at] = x_factor * x[at] + y_factor * y[at];
  }

  [[gnu::always_inline]] static void scale(int64_t n, float* out, float factor, const float* x) {
    int64_t at = 0;
    for (; at + kLanes <= n; at += kLanes) store(out + at, factor * load(x + at));
    for (; at < n; ++at) out[at] = factor * x[at];
  }

  [[gnu::always_inline]] static float total(Floats lanes) {
    float sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
    return sum;
  }

  [[gnu::always_inline]] static float dot(int64_t n, const float* x, const float* y) {
    Floats sums{};
    int64_t at = 0;
    for (; at + kLanes <= n; at += kLanes) sums += load(x + at) * load(y + at);
    float sum = total(sums);
    for (; at < n; ++at) sum += x[at] * y[at];
    return sum;
  }

  // The first `count` lanes, and zeros whatever the others held.
  [[gnu::always_inline]] static Floats first_lanes(int64_t count, Floats values) {
    typename V::Ints lanes{};
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
    return lanes < static_cast<int32_t>(count) ? values : Floats{};
  }

  // out becomes, or with `add` gains, factor * left times right. Only `left` may be transposed.
  [[gnu::noinline]] static void multiply(View out, View left, View right, Sizes sizes, float factor, bool add,
                                         Skip skip = Skip::nothing) {
    for (int64_t column = 0; column < sizes.columns; column += kWidth) {
      for (int64_t row = 0; row < sizes.rows; row += kRows) {
        const int64_t end_row = std::min<int64_t>(row + kRows, sizes.rows);
        if (skip == Skip::result_above && column >= end_row) continue;
        const int64_t first = skip == Skip::left_below ? row : 0,
                      end = skip == Skip::left_above ? end_row : sizes.depth;
        V::product_into(
            out[row] + column, out.row_step, end_row - row, sizes.columns - column,
            {&left.at(row, first), left.row_step, left.column_step, right[first] + column, right.row_step, end - first},
            factor, add);
      }
    }
  }

  static void transpose(View from, int64_t rows, int64_t columns, View to) {
    V::transpose(rows, columns, [=](int64_t row) { return from[row]; }, [=](int64_t row) { return to[row]; });
  }

  static void copy_rows(View from, int64_t rows, int64_t columns, View to) {
    for (int64_t row = 0; row < rows; ++row) V::copy(from[row], columns, to[row]);
  }

  static void clear(View view, int64_t rows) { std::memset(view.data, 0, rows * view.row_step * sizeof(float)); }

  // Solves (1 + lower) x = `rows`, in place.
  void substitute(View lower, View rows) const {
    for (int64_t first = 0; first < tokens_; first += kRows) {
      const int64_t end = std::min<int64_t>(first + kRows, tokens_);
      const View tile{rows[first], rows.row_step}, factors{lower[first], lower.row_step, lower.column_step};
      if (first > 0) multiply(tile, factors, rows, {end - first, first, width_}, -1, true);
      for (int64_t row = first + 1; row < end; ++row) {
        for (int64_t at = 0; at < width_; at += kLanes) {
          Floats sum = load(rows[row] + at);
          for (int64_t known = first; known < row; ++known) sum -= lower.at(row, known) * load(rows[known] + at);
          store(rows[row] + at, sum);
        }
      }
    }
  }

  View state_of(int64_t member) const { return {states_[member * keys_], states_.row_step}; }
  View grad_state_of(int64_t member) const { return {grad_states_[member * keys_], grad_states_.row_step}; }

  View of_key_head(const Heads& heads) const {
    return {heads.data + first_ * heads.stride + span_.key_head * keys_, heads.stride};
  }

  View of_value_head(const Heads& heads, int64_t member, int64_t size) const {
    return {heads.data + first_ * heads.stride + (span_.key_head * call_.group + member) * size, heads.stride};
  }

  // The chunk's part of the trail: the state that entered it, transposed, and then N.
  View trail_state(int64_t member) const {
    const int64_t index = (first_ - span_.first) % kDeltaStretch / kDeltaChunk * call_.group + member;
    return {span_.trail + index * (keys_ + kDeltaChunk) * values_, keys_};
  }
  View trail_written(int64_t member) const { return {trail_state(member)[values_], values_}; }

  void load_states(float* from, View states) const {
    from != nullptr ? copy_rows({from, width_}, call_.group * keys_, width_, states)
                    : clear(states, call_.group * keys_);
  }

  // What has decayed to almost nothing leaves as zero, so that no later product of two such values is denormal.
  void store_states(View states, float* to) const {
    constexpr float kNegligible = 0x1p-63F;
    for (int64_t row = 0; row < call_.group * keys_; ++row) {
      for (int64_t at = 0; at < width_; at += kLanes) {
        const Floats values = load(states[row] + at);
        store(states[row] + at, V::larger(values, -values) < kNegligible ? Floats{} : values);
      }
    }
    copy_rows(states, call_.group * keys_, width_, {to, width_});
  }

  void begin_chunk(int64_t offset, bool with_queries) {
    first_ = span_.first + offset;
    tokens_ = std::min(int64_t{kDeltaChunk}, span_.tokens - offset);
    copy_rows(of_key_head(call_.k), tokens_, keys_, k_);
    transpose(k_, tokens_, keys_, turned_);
    multiply(kk_, k_, turned_, {tokens_, keys_, tokens_}, 1, false, Skip::result_above);
    if (!with_queries) return;
    copy_rows(of_key_head(call_.q), tokens_, keys_, q_);
    multiply(qk_, q_, turned_, {tokens_, keys_, tokens_}, 1, false, Skip::result_above);
  }

  // Decays are running products, which keep their digits after one strong decay as differences of sums would not.
  void begin_head(int64_t member, bool with_queries) {
    const View log_decay = of_value_head(call_.log_decay, member, call_.gate_step);
    const View beta = of_value_head(call_.beta, member, call_.gate_step);
    for (int64_t row = 0; row < tokens_; ++row) {
      const float kept = std::exp(*log_decay[row]);
      beta_[row] = *beta[row];
      since_start_[row] = row == 0 ? kept : kept * since_start_[row - 1];
      for (int64_t at = 0; at < tokens_; at += kLanes) {
        const Floats decay = at < row ? first_lanes(row - at, kept * load(decay_[row - 1] + at)) : Floats{};
        store(decay_[row] + at, decay);
        store(lower_[row] + at, first_lanes(row - at, beta_[row] * decay * load(kk_[row] + at)));
        if (with_queries) store(scores_[row] + at, first_lanes(row - at, decay * load(qk_[row] + at)));
      }
      decay_[row][row] = 1;
      if (with_queries) scores_[row][row] = qk_[row][row];
    }
  }

  float until_end(int64_t row) const { return decay_[tokens_ - 1][row]; }

  void decay_whole_chunk(View state) const {
    for (int64_t row = 0; row < keys_; ++row) scale(width_, state[row], since_start_[tokens_ - 1], state[row]);
  }

  void run_forward(int64_t begin, int64_t end, Wanted wanted) {
    for (int64_t offset = begin; offset < end; offset += kDeltaChunk) {
      begin_chunk(offset, wanted == Wanted::output);
      for (int64_t member = 0; member < call_.group; ++member) {
        begin_head(member, wanted == Wanted::output);
        step_forward(member, wanted);
      }
    }
  }

  void step_forward(int64_t member, Wanted wanted) const {
    const View state = state_of(member), v = of_value_head(call_.v, member, values_);
    multiply(written_, k_, state, {tokens_, keys_, width_}, 1, false);
    for (int64_t row = 0; row < tokens_; ++row) {
      const float erased = -beta_[row] * since_start_[row];
      mix(values_, written_[row], erased, written_[row], beta_[row], v[row]);
      scale(width_ - values_, written_[row] + values_, erased, written_[row] + values_);
    }
    substitute(lower_, written_);
    if (wanted == Wanted::output) {
      multiply(out_, q_, state, {tokens_, keys_, values_}, 1, false);
      for (int64_t row = 0; row < tokens_; ++row) scale(values_, out_[row], since_start_[row], out_[row]);
      multiply(out_, scores_, written_, {tokens_, tokens_, values_}, 1, true, Skip::left_above);
      copy_rows(out_, tokens_, values_, of_value_head(call_.out, member, values_));
    } else if (wanted == Wanted::trail) {
      transpose(state, keys_, values_, trail_state(member));
      copy_rows(written_, tokens_, values_, trail_written(member));
    }
    for (int64_t row = 0; row < tokens_; ++row) scale(width_, written_[row], until_end(row), written_[row]);
    decay_whole_chunk(state);
    multiply(state, k_.t(), written_, {keys_, tokens_, width_}, 1, true);
  }

  void run_backward_by_stretches() {
    const int64_t rows = call_.group * keys_, last = (span_.tokens - 1) / kDeltaStretch;
    const auto waypoint = [&](int64_t stretch) { return View{span_.waypoints + stretch * rows * values_, values_}; };
    load_states(span_.states, states_);
    for (int64_t stretch = 0; stretch < last; ++stretch) {
      copy_rows(states_, rows, values_, waypoint(stretch));
      run_forward(stretch * kDeltaStretch, (stretch + 1) * kDeltaStretch, Wanted::states);
    }
    for (int64_t stretch = last; stretch >= 0; --stretch) {
      const int64_t begin = stretch * kDeltaStretch, end = std::min(begin + kDeltaStretch, span_.tokens);
      if (stretch < last) copy_rows(waypoint(stretch), rows, values_, states_);
      run_forward(begin, end, Wanted::trail);
      run_backward(begin, end);
    }
  }

  // Here `out_` holds the output's gradient.
  void run_backward(int64_t begin, int64_t end) {
    for (int64_t offset = round_up(end, kDeltaChunk) - kDeltaChunk; offset >= begin; offset -= kDeltaChunk) {
      begin_chunk(offset, true);
      for (const View& sum : {grad_q_, grad_k_, grad_kk_, grad_qk_}) clear(sum, tokens_);
      for (int64_t member = 0; member < call_.group; ++member) {
        begin_head(member, true);
        solve_backward(member);
        if (span_.trail != nullptr) {
          add_gradients_through_states(member);
          add_gradients_within_chunk(member);
        }
        step_backward(member);
      }
      if (span_.trail != nullptr) finish_queries_and_keys();
    }
  }

  void solve_backward(int64_t member) const {
    const View grad = grad_right_side_;
    copy_rows(of_value_head(call_.out, member, values_), tokens_, values_, out_);
    multiply(grad, k_, grad_state_of(member), {tokens_, keys_, values_}, 1, false);
    for (int64_t row = 0; row < tokens_; ++row) scale(values_, grad[row], until_end(row), grad[row]);
    multiply(grad, scores_.t(), out_, {tokens_, tokens_, values_}, 1, true, Skip::left_below);
    // With the last token first, the transposed system is a lower one again.
    const int64_t last = tokens_ - 1;
    substitute({&lower_.at(last, last), -1, -lower_.row_step}, {grad[last], -grad.row_step});
  }

  void add_gradients_through_states(int64_t member) {
    const View v = of_value_head(call_.v, member, values_);
    const Sizes sizes{tokens_, values_, keys_};
    copy_rows(trail_written(member), tokens_, values_, written_);
    transpose(grad_state_of(member), keys_, values_, turned_state_);
    multiply(by_state_, written_, turned_state_, sizes, 1, false);
    for (int64_t row = 0; row < tokens_; ++row) {
      by_end_[row] = until_end(row) * dot(keys_, k_[row], by_state_[row]);
      mix(keys_, grad_k_[row], 1, grad_k_[row], until_end(row), by_state_[row]);
    }

    float across = 0;
    for (int64_t row = 0; row < values_; ++row) across += dot(keys_, turned_state_[row], trail_state(member)[row]);
    copy_rows(trail_state(member), values_, keys_, turned_state_);
    multiply(by_state_, out_, turned_state_, sizes, 1, false);
    for (int64_t row = 0; row < tokens_; ++row) {
      by_start_[row] = since_start_[row] * dot(keys_, q_[row], by_state_[row]);
      mix(keys_, grad_q_[row], 1, grad_q_[row], since_start_[row], by_state_[row]);
    }
    by_start_[tokens_ - 1] += since_start_[tokens_ - 1] * across;

    multiply(by_state_, grad_right_side_, turned_state_, sizes, 1, false);
    for (int64_t row = 0; row < tokens_; ++row) {
      const float read = since_start_[row] * dot(keys_, k_[row], by_state_[row]);
      by_start_[row] -= beta_[row] * read;
      grad_beta_[row] = dot(values_, grad_right_side_[row], v[row]) - read;
      mix(keys_, grad_k_[row], 1, grad_k_[row], -beta_[row] * since_start_[row], by_state_[row]);
      scale(values_, v[row], beta_[row], grad_right_side_[row]);
    }
  }

  // From the last token back, `by_end_` gathers the paths from each earlier token that reach at least this far.
  void add_gradients_within_chunk(int64_t member) {
    const View log_decay = of_value_head(call_.log_decay, member, call_.gate_step);
    const View beta = of_value_head(call_.beta, member, call_.gate_step);
    transpose(written_, tokens_, values_, turned_);
    multiply(grad_scores_, out_, turned_, {tokens_, values_, tokens_}, 1, false, Skip::result_above);
    multiply(grad_lower_, grad_right_side_, turned_, {tokens_, values_, tokens_}, -1, false, Skip::result_above);
    float from_start = 0;
    for (int64_t row = tokens_ - 1; row >= 0; --row) {
      Floats grad_beta{}, passing{};
      for (int64_t at = 0; at < row; at += kLanes) {
        const Floats decay = load(decay_[row] + at);
        const Floats grad_qk = first_lanes(row - at, decay * load(grad_scores_[row] + at));
        const Floats grad_overlap = first_lanes(row - at, decay * load(grad_lower_[row] + at));
        const Floats by_overlap = first_lanes(row - at, grad_overlap * load(kk_[row] + at));
        const Floats paths =
            first_lanes(row - at, load(by_end_ + at) + grad_qk * load(qk_[row] + at) + beta_[row] * by_overlap);
        store(grad_qk_[row] + at, load(grad_qk_[row] + at) + grad_qk);
        store(grad_kk_[row] + at, load(grad_kk_[row] + at) + beta_[row] * grad_overlap);
        store(by_end_ + at, paths);
        grad_beta += by_overlap;
        passing += paths;
      }
      grad_qk_[row][row] += grad_scores_[row][row];
      from_start += by_start_[row];
      *log_decay[row] = from_start + total(passing);
      *beta[row] = grad_beta_[row] + total(grad_beta);
    }
  }

  void step_backward(int64_t member) const {
    const View grad_state = grad_state_of(member);
    for (int64_t row = 0; row < tokens_; ++row) {
      scale(values_, out_[row], since_start_[row], out_[row]);
      scale(values_, grad_right_side_[row], beta_[row] * since_start_[row], grad_right_side_[row]);
    }
    decay_whole_chunk(grad_state);
    multiply(grad_state, q_.t(), out_, {keys_, tokens_, values_}, 1, true);
    multiply(grad_state, k_.t(), grad_right_side_, {keys_, tokens_, values_}, -1, true);
  }

  void finish_queries_and_keys() const {
    const Sizes sizes{tokens_, tokens_, keys_};
    multiply(grad_q_, grad_qk_, k_, sizes, 1, true, Skip::left_above);
    multiply(grad_k_, grad_qk_.t(), q_, sizes, 1, true, Skip::left_below);
    multiply(grad_k_, grad_kk_, k_, sizes, 1, true, Skip::left_above);
    multiply(grad_k_, grad_kk_.t(), k_, sizes, 1, true, Skip::left_below);
    copy_rows(grad_q_, tokens_, keys_, of_key_head(call_.q));
    copy_rows(grad_k_, tokens_, keys_, of_key_head(call_.k));
  }

  const DeltaRule& call_;
  const DeltaSpan& span_;
  int64_t keys_, values_, width_;   // the sizes of a key, a value and a state's row
  int64_t first_ = 0, tokens_ = 0;  // the present chunk
  View states_, grad_states_, turned_state_, turned_;
  View q_, k_, grad_q_, grad_k_, by_state_;
  View written_, out_, grad_right_side_;
  View kk_, qk_, decay_, lower_, scores_, grad_kk_, grad_qk_, grad_lower_, grad_scores_;
  float beta_[kDeltaChunk]{}, since_start_[kDeltaChunk]{}, grad_beta_[kDeltaChunk]{};
  float by_start_[kDeltaChunk]{}, by_end_[kDeltaChunk]{};  // the gradients of the logarithms of those two decays
};

}  // namespace longhaul::kernels::simd
