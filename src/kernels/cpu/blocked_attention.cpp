#include <algorithm>
#include <optional>
#include <vector>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/threads.hpp"

namespace longhaul::kernels::blocked {
namespace {

using simd::kBlockRows, simd::QueryBlock;

int64_t workers_for(const simd::Attention& call, const Spans& spans) {
  double products = 0;
  for (size_t span = 0; span + 1 < spans.query_offsets.size(); ++span) {
    const int64_t rows = (spans.query_offsets[span + 1] - spans.query_offsets[span]) * call.group;
    const int64_t keys = spans.key_offsets[span + 1] - spans.key_offsets[span];
    products +=
        static_cast<double>(round_up(rows, kBlockRows) * spans.kv_heads) * static_cast<double>(keys * call.size);
  }
  return threads::worthwhile(products);
}

struct Task {
  QueryBlock block;
  std::optional<size_t> later;  // the task of the span's next rows and the same key head
};

// A span's last rows come first: they cost the most, and the backward pass of the others waits on them. As many key
// heads alternate as there are threads, so that those seldom do wait, and each finds its head's keys in its cache.
std::vector<Task> tasks_of(const simd::Attention& call, const Spans& spans, int64_t workers) {
  const int64_t rounds = std::max<int64_t>(1, spans.kv_heads / workers);
  std::vector<Task> tasks;
  for (size_t span = 0; span + 1 < spans.query_offsets.size(); ++span) {
    const int64_t first_query = spans.query_offsets[span], queries = spans.query_offsets[span + 1] - first_query;
    const int64_t first_key = spans.key_offsets[span], keys = spans.key_offsets[span + 1] - first_key;
    const int64_t rows = queries * call.group;
    for (int64_t round = 0; round < rounds; ++round) {
      const int64_t begin = round * spans.kv_heads / rounds, end = (round + 1) * spans.kv_heads / rounds;
      for (int64_t first = round_up(rows, kBlockRows) - kBlockRows; first >= 0; first -= kBlockRows) {
        for (int64_t head = begin; head < end; ++head) {
          tasks.push_back(
              {.block = {first_query, queries, first_key, keys, head, first, std::min(kBlockRows, rows - first)},
               .later =
                   first + kBlockRows < rows ? std::optional<size_t>(tasks.size() - (end - begin)) : std::nullopt});
        }
      }
    }
  }
  return tasks;
}

// Tasks are begun in order, so one never waits for a task that no thread has.
void for_each_task(int64_t count, int64_t workers, const std::function<void(int64_t index)>& body) {
  std::atomic<int64_t> next = 0;
  threads::run(std::min(workers, count), [&](int64_t) {
    for (int64_t index = next++; index < count; index = next++) body(index);
  });
}

}  // namespace

void attend(const simd::Routines& routines, const simd::Attention& call, const Spans& spans) {
  const int64_t workers = workers_for(call, spans);
  const std::vector<Task> tasks = tasks_of(call, spans, workers);
  for_each_task(std::ssize(tasks), workers, [&](int64_t index) { routines.attend(call, tasks[index].block); });
}

void attend_backward(const simd::Routines& routines, const simd::Attention& call, const Spans& spans) {
  const int64_t workers = workers_for(call, spans);
  const std::vector<Task> tasks = tasks_of(call, spans, workers);
  std::vector<simd::Progress> progress(tasks.size());
  for_each_task(std::ssize(tasks), workers, [&](int64_t index) {
    const Task& task = tasks[index];
    try {
      routines.attend_backward(call, task.block, task.later ? &progress[*task.later] : nullptr, progress[index]);
    } catch (...) {  // out of memory: the other threads must not wait for ever
      progress[index].reach(task.block.keys);
      throw;
    }
  });
}

}  // namespace longhaul::kernels::blocked
