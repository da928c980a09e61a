#pragma once

#include <cstddef>

// What one template and one rendering may use. docs/limits.md lists the same figures.
namespace longhaul::text::jinja {

constexpr size_t max_source_bytes = size_t{4} << 20U;
constexpr size_t max_text_bytes = size_t{256} << 20U;  // any one string, the output included
constexpr size_t max_heap_bytes = size_t{1} << 30U;
constexpr size_t max_steps = 50'000'000;  // a short conversation gets fewer
constexpr size_t max_range = 100'000;     // as in Jinja's sandbox

constexpr int max_syntax_depth = 100;
constexpr int max_value_depth = 200;
constexpr int max_render_depth = 1000;

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit, const char* what);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace longhaul::text::jinja
