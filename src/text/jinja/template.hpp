#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "text/jinja/value.hpp"

namespace longhaul::text::jinja {

struct Program;

struct Variable {
  std::string_view name;
  Value value;
};

// A Jinja template in the environment that transformers gives chat templates. Errors are InputErrors that name the
// line. `render` may run on many threads at once, each with its own heap.
class Template {
 public:
  explicit Template(std::string_view source);
  ~Template();

  // The output is a string in `heap`. What a loop writes for a message gets that message as its turn; a message is
  // known by the turn in the origin of its "role".
  Value render(Heap& heap, std::span<const Variable> variables) const;

 private:
  std::unique_ptr<const Program> program_;
};

}  // namespace longhaul::text::jinja
