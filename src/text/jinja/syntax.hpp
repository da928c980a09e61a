#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

namespace longhaul::text::jinja {

// Each comment lists the node's children; one in brackets may be null.
enum class Form : uint8_t {
  literal,
  variable,
  list,          // items
  tuple,         // items
  dict,          // keys and values in turn
  attribute,     // object
  item,          // object, key
  slice,         // object, start, stop, step
  call,          // callee, arguments
  filter,        // input, arguments
  test,          // input, arguments
  named,         // [value]: a named argument, or a macro's parameter with its default
  spread,        // sequence: the argument *sequence
  spread_named,  // dictionary: the argument **dictionary
  operation,     // left, right
  comparisons,   // first operand, then one `operation` for each further one, which is its only child
  negation,      // operand
  both,          // left, right
  either,        // left, right
  choice,        // condition, value, [other value]
  capture,       // body: its output as a string

  block,     // statements
  output,    // expression
  branches,  // [condition] and body in turn
  loop,      // target, sequence, [condition], body, [body if there are no items]
  assign,    // target, value
  scope,     // body, then targets and values in turn
  macro,     // body, parameters
  break_loop,
  continue_loop
};

struct Node {
  Form form;
  int line;
  std::vector<const Node*> children;
  Value value;     // a literal, or the name of a variable, attribute, filter, test, argument or macro
  int symbol = 0;  // the same name as a number, for variables, parameters and macros
  Operator op = Operator::add;
  Builtin builtin = nullptr;

  const Node& child(size_t index) const { return *children[index]; }
};

// A parsed template. Nothing changes it afterwards.
struct Program {
  static constexpr int loop_symbol = 0;

  const Node* root = nullptr;
  std::deque<Node> nodes;
  std::deque<Buffer> strings;
  std::unordered_map<std::string, int> symbols{{"loop", loop_symbol}};
};

// `line` follows the progress, for the caller to name in an error.
void parse(std::string_view source, Program& program, int& line);

}  // namespace longhaul::text::jinja
