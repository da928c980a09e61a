#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/simd/tile.hpp"

// Flash attention for one block of rows. The rows lie across the lanes of vectors, a tile's width of them to a panel.
// So the softmax never sums across lanes, any head size fits, and grouped heads share each load of a key.
namespace longhaul::kernels::simd {

template <class Isa>
class BlockAttention : Vectors<Isa> {
  using V = Vectors<Isa>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  using V::kLanes, V::kRows, V::kAcross, V::kWidth, V::load, V::store, V::all;

 public:
  static void forward(const Attention& call, const QueryBlock& block) { BlockAttention(call, block).attend(); }
  static void backward(const Attention& call, const QueryBlock& block, const Progress* later, Progress& own) {
    BlockAttention(call, block).attend_backward(later, own);
  }

 private:
  static constexpr int64_t kBlockKeys = 96;
  static constexpr int64_t kScoreStep = kBlockRows + kLineValues;  // an odd number of lines spreads over the cache
  static_assert(kBlockRows % kWidth == 0 && kBlockKeys % kRows == 0);

  struct Keys {  // counted from the span's first
    int64_t begin, end;
    int64_t count() const { return end - begin; }
  };

  // The keys or values of one block of keys.
  struct Rows {
    const float* data;
    int64_t step, first;
    const float* operator[](int64_t key) const { return data + (key - first) * step; }
  };

  BlockAttention(const Attention& call, const QueryBlock& block)
      : call_(call), block_(block), size_(call.size), rows_(block.rows), padded_(round_up(block.rows, kWidth)) {
    int64_t query = block.first_row / call.group, head = block.first_row % call.group;
    for (int64_t row = 0; row < padded_; ++row) {
      const int64_t own_end = query + block.keys - block.queries + 1;
      token_[row] = block.first_query + query;
      head_[row] = block.kv_head * call.group + head;
      begin_[row] = call.causal && call.window > 0 ? std::max<int64_t>(0, own_end - call.window) : 0;
      end_[row] = call.causal ? own_end : block.keys;
      if (row + 1 >= rows_ || ++head < call.group) continue;
      head = 0;
      ++query;
    }
  }

  void attend() {
    float* free = scratch(2 * kBlockRows * size_ + 2 * kBlockKeys * key_step_ + kBlockKeys * kWidth);
    float *q = take(free, kBlockRows * size_), *out = take(free, kBlockRows * size_);
    float *key_copy = take(free, kBlockKeys * key_step_), *value_copy = take(free, kBlockKeys * key_step_);
    float* scores = free;  // [keys,kWidth]
    float largest[kBlockRows], total[kBlockRows];
    to_lanes(call_.q, scale_, q);
    std::memset(out, 0, padded_ * size_ * sizeof(float));
    for (int64_t row = 0; row < padded_; ++row) {
      largest[row] = std::numeric_limits<float>::lowest();
      total[row] = 0;
    }

    for (Keys keys = keys_from(begin_[0]); keys.count() > 0; keys = keys_from(keys.end)) {
      const Rows k = gather(call_.k, keys, key_copy), v = gather(call_.v, keys, value_copy);
      for (int64_t panel = 0; panel < padded_; panel += kWidth) {
        const Keys seen = seen_by(panel, keys);
        if (seen.count() <= 0) continue;
        dot(k, seen, q + panel * size_, scores, kWidth);
        hide(panel, seen, scores, kWidth);
        float shrink[kWidth];
        softmax_step(seen.count(), scores, largest + panel, total + panel, shrink);
        add_weighted(v, seen, scores, kWidth, shrink, out + panel * size_);
      }
    }

    for (int64_t row = 0; row < rows_; ++row) lse(row) = largest[row] + __builtin_logf(total[row]);
    from_lanes(out, [&](int64_t row) { return 1.F / load(total + row); }, call_.out);
  }

  void attend_backward(const Progress* later, Progress& own) {
    const int64_t lanes = kBlockRows * size_, strips = kBlockRows * round_up(size_, kWidth);
    float* free = scratch(3 * lanes + 2 * strips + 2 * kBlockKeys * (key_step_ + kScoreStep));
    float *q = take(free, lanes), *grad_out = take(free, lanes), *grad_q = take(free, lanes);
    float *q_strips = take(free, strips), *grad_out_strips = take(free, strips);
    float *key_copy = take(free, kBlockKeys * key_step_), *value_copy = take(free, kBlockKeys * key_step_);
    float *weights = take(free, kBlockKeys * kScoreStep), *grad_scores = free;  // [keys,kScoreStep]
    float lses[kBlockRows], means[kBlockRows];
    to_lanes(call_.q, scale_, q);
    to_lanes(call_.grad_out, 1, grad_out);
    to_strips(call_.q, q_strips);
    to_strips(call_.grad_out, grad_out_strips);
    to_lanes(call_.out, 1, grad_q);
    sum_products(grad_out, grad_q, means);
    std::memset(grad_q, 0, padded_ * size_ * sizeof(float));
    for (int64_t row = 0; row < padded_; ++row) lses[row] = row < rows_ ? lse(row) : 0;

    own.reach(begin_[0]);
    for (Keys keys = keys_from(begin_[0]); keys.count() > 0; keys = keys_from(keys.end)) {
      const Rows k = gather(call_.k, keys, key_copy), v = gather(call_.v, keys, value_copy);
      for (int64_t panel = 0; panel < padded_; panel += kWidth) {
        const Keys seen = whole_tiles(seen_by(panel, keys), keys);
        if (seen.count() <= 0) continue;
        const int64_t corner = (seen.begin - keys.begin) * kScoreStep + panel;
        dot(k, seen, q + panel * size_, weights + corner, kScoreStep);
        hide(panel, seen, weights + corner, kScoreStep);
        dot(v, seen, grad_out + panel * size_, grad_scores + corner, kScoreStep);
        softmax_backward(seen.count(), lses + panel, means + panel, weights + corner, grad_scores + corner);
        add_weighted(k, seen, grad_scores + corner, kScoreStep, nullptr, grad_q + panel * size_);
      }
      if (later != nullptr) later->wait_for(keys.end);
      add_to_keys(keys, weights, grad_out_strips, 1, call_.grad_v);
      add_to_keys(keys, grad_scores, q_strips, scale_, call_.grad_k);
      own.reach(keys.end);
    }
    from_lanes(grad_q, [&](int64_t) { return all(scale_); }, call_.grad_q);
  }

  // Which keys are seen.

  Keys keys_from(int64_t begin) const { return {begin, std::min<int64_t>(begin + kBlockKeys, end_[rows_ - 1])}; }

  Keys seen_by(int64_t panel, Keys among) const {
    return {std::max<int64_t>(among.begin, begin_[panel]), std::min<int64_t>(among.end, end_[panel + kWidth - 1])};
  }

  // Widens `seen` to the tiles that add_to_keys cuts `among` into.
  static Keys whole_tiles(Keys seen, Keys among) {
    if (seen.count() <= 0) return seen;
    return {seen.begin - (seen.begin - among.begin) % kRows,
            std::min(among.end, among.begin + round_up(seen.end - among.begin, kRows))};
  }

  // Sets the scores of masked keys to -inf.
  void hide(int64_t panel, Keys keys, float* scores, int64_t step) const {
    const auto hide_among = [&](int64_t begin, int64_t end) {
      for (int64_t key = begin; key < end; ++key) {
#pragma GCC unroll 4
        for (int lane = 0; lane < kWidth; lane += kLanes) {
          const Ints index = static_cast<int32_t>(key) - Ints{};
          const Ints first = V::template load<Ints>(begin_ + panel + lane);
          const Ints last = V::template load<Ints>(end_ + panel + lane) - 1;
          float* at = scores + (key - keys.begin) * step + lane;
          store(at, ((index - first) | (last - index)) < 0 ? all(-std::numeric_limits<float>::infinity()) : load(at));
        }
      }
    };
    hide_among(keys.begin, std::min<int64_t>(keys.end, begin_[panel + kWidth - 1]));
    hide_among(std::max<int64_t>(keys.begin, end_[panel]), keys.end);
  }

  // The arithmetic. A panel is [D,kWidth], and scores are [keys,step] with a panel's rows side by side.

  [[gnu::noinline]] void dot(Rows rows, Keys keys, const float* panel, float* scores, int64_t step) const {
    for (int64_t key = keys.begin; key < keys.end; key += kRows, scores += kRows * step) {
      V::product(keys.end - key, {rows[key], rows.step, 1, panel, kWidth, size_},
                 [=](int row, int lane, Floats sums) { store(scores + row * step + lane, sums); });
    }
  }

  // panel = panel * shrink (if given) + the sum of `rows` under these weights.
  [[gnu::always_inline]] void add_weighted(Rows rows, Keys keys, const float* weights, int64_t step,
                                           const float* shrink, float* panel) const {
    for (int64_t channel = 0; channel < size_; channel += kRows, panel += kRows * kWidth) {
      V::product(size_ - channel, {rows[keys.begin] + channel, 1, rows.step, weights, step, keys.count()},
                 [=](int row, int lane, Floats sums) {
                   float* at = panel + row * kWidth + lane;
                   store(at, shrink != nullptr ? load(at) * load(shrink + lane) + sums : load(at) + sums);
                 });
    }
  }

  // Scores become weights relative to the largest score so far. What was summed before must be multiplied by `shrink`.
  static void softmax_step(int64_t keys, float* scores, float* largest, float* total, float* shrink) {
    Floats top[kAcross], sum[kAcross] = {};
#pragma GCC unroll 4
    for (int part = 0; part < kAcross; ++part) top[part] = load(largest + part * kLanes);
    for (int64_t key = 0; key < keys; ++key) {
#pragma GCC unroll 4
      for (int part = 0; part < kAcross; ++part) {
        top[part] = V::larger(top[part], load(scores + key * kWidth + part * kLanes));
      }
    }
    for (int64_t key = 0; key < keys; ++key) {
#pragma GCC unroll 4
      for (int part = 0; part < kAcross; ++part) {
        float* at = scores + key * kWidth + part * kLanes;
        const Floats weight = V::exp(load(at) - top[part]);
        sum[part] += weight;
        store(at, weight);
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < kAcross; ++part) {
      const int lane = part * kLanes;
      const Floats factor = V::exp(load(largest + lane) - top[part]);
      store(shrink + lane, factor);
      store(total + lane, load(total + lane) * factor + sum[part]);
      store(largest + lane, top[part]);
    }
  }

  // Scores become weights, and the weights' gradients become the scores'.
  static void softmax_backward(int64_t keys, const float* lses, const float* means, float* scores, float* grads) {
    for (int64_t key = 0; key < keys; ++key, scores += kScoreStep, grads += kScoreStep) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kWidth; lane += kLanes) {
        const Floats weight = V::exp(load(scores + lane) - load(lses + lane));
        store(scores + lane, weight);
        store(grads + lane, weight * (load(grads + lane) - load(means + lane)));
      }
    }
  }

  // Each key's gradient gains scale * the sum of the rows in `strips` under its weights.
  [[gnu::noinline]] void add_to_keys(Keys keys, const float* weights, const float* strips, float scale,
                                     Heads grad) const {
    for (int64_t channel = 0; channel < size_; channel += kWidth, strips += kBlockRows * kWidth) {
      int64_t first = 0, end = 0;  // the panels that see this tile of keys
      for (int64_t key = keys.begin; key < keys.end; key += kRows) {
        const int64_t count = std::min<int64_t>(kRows, keys.end - key);
        while (end_[first + kWidth - 1] <= key) first += kWidth;
        while (end < padded_ && begin_[end] < key + count) end += kWidth;
        V::product_into(of_key(grad, key) + channel, grad.stride, count, size_ - channel,
                        {weights + (key - keys.begin) * kScoreStep + first, kScoreStep, 1, strips + first * kWidth,
                         kWidth, std::min(end, rows_) - first},
                        scale, true);
      }
    }
  }

  void sum_products(const float* a, const float* b, float* sums) const {
    for (int64_t row = 0; row < padded_; row += kLanes) {
      const int64_t first = corner_of(row);
      Floats sum{};
      for (int64_t at = first; at < first + size_ * kWidth; at += kWidth) sum += load(a + at) * load(b + at);
      store(sums + row, sum);
    }
  }

  // Moving data.

  static float* take(float*& free, int64_t values) { return std::exchange(free, free + values); }
  float& lse(int64_t row) const {
    return call_.lse.data[head_[row] * call_.lse.row_step + token_[row] * call_.lse.column_step];
  }
  float* of_row(Heads heads, int64_t row) const { return heads.data + token_[row] * heads.stride + head_[row] * size_; }
  float* of_key(Heads heads, int64_t key) const {
    return heads.data + (block_.first_key + key) * heads.stride + block_.kv_head * size_;
  }
  int64_t corner_of(int64_t row) const { return (row - row % kWidth) * size_ + row % kWidth; }  // in the panels

  // A copy lies well in the cache whatever the stride, which pays once several panels read it.
  Rows gather(Heads heads, Keys keys, float* copy) const {
    if (padded_ == kWidth) return {of_key(heads, keys.begin), heads.stride, keys.begin};
    for (int64_t key = 0; key < keys.count(); ++key) {
      V::copy(of_key(heads, keys.begin + key), size_, copy + key * key_step_);
    }
    return {copy, key_step_, keys.begin};
  }

  void to_lanes(Heads heads, float factor, float* panels) const {
    if (rows_ < padded_) std::memset(panels + (padded_ - kWidth) * size_, 0, kWidth * size_ * sizeof(float));
    for (int64_t panel = 0; panel < padded_; panel += kWidth) {
      float* to = panels + panel * size_;
      V::transpose(
          std::min<int64_t>(kWidth, rows_ - panel), size_, [&](int64_t row) { return of_row(heads, panel + row); },
          [=](int64_t channel) { return to + channel * kWidth; });
      for (int64_t at = 0; factor != 1 && at < size_ * kWidth; at += kLanes) store(to + at, load(to + at) * factor);
    }
  }

  // factors(row) gives those of a vector of rows.
  template <class Factors>
  void from_lanes(float* panels, Factors factors, Heads heads) const {
    for (int64_t first = 0; first < rows_; first += kLanes) {
      float *from = panels + corner_of(first), *to[kLanes];
      const Floats factor = factors(first);
      for (int64_t at = 0; at < size_ * kWidth; at += kWidth) store(from + at, load(from + at) * factor);
      for (int lane = 0; lane < kLanes; ++lane) to[lane] = of_row(heads, first + lane);
      V::transpose(
          size_, std::min<int64_t>(kLanes, rows_ - first), [=](int64_t channel) { return from + channel * kWidth; },
          [&](int64_t lane) { return to[lane]; });
    }
  }

  // To [D/kWidth,kBlockRows,kWidth], with the channels across the lanes.
  void to_strips(Heads heads, float* strips) const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t channel = 0; channel < size_; channel += kWidth) {
        V::copy_padded(of_row(heads, row) + channel, size_ - channel, strips + channel * kBlockRows + row * kWidth);
      }
    }
  }

  [[maybe_unused]] typename V::NoDenormals no_denormals_;
  const Attention& call_;
  const QueryBlock& block_;
  const int64_t size_, rows_, padded_;
  const int64_t key_step_ = (divide_up(size_, kLineValues) | 1) * kLineValues;
  const float scale_ = static_cast<float>(1 / std::sqrt(static_cast<double>(size_)));
  // For each row, with the keys that it sees. Rows of padding repeat the last one.
  int32_t token_[kBlockRows], head_[kBlockRows], begin_[kBlockRows], end_[kBlockRows];
};

}  // namespace longhaul::kernels::simd
