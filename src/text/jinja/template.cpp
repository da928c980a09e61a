#include "text/jinja/template.hpp"

#include <utility>

#include "longhaul/base/error.hpp"

#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/scopes.hpp"
#include "text/jinja/syntax.hpp"

namespace longhaul::text::jinja {
namespace {

constexpr int kRebuiltDepth = 3;  // a message, its parts or calls, and their fields

enum class Flow { onward, break_loop, continue_loop };

class Renderer {
 public:
  Renderer(Heap& heap, int& line) : heap_(heap), scopes_(heap), line_(line) {}

  void define(int symbol, const Value& value) { scopes_.set(symbol, value); }

  Value capture(const Node& body) {
    Writer out(heap_);
    execute(body, out);
    return out.value();
  }

 private:
  Nesting enter(const Node& node) {
    line_ = node.line;
    heap_.step();
    return {depth_, max_render_depth, "macro calls and expressions"};
  }

  Flow execute(const Node& node, Writer& out) {
    const Nesting nesting = enter(node);
    switch (node.form) {
      case Form::block:
        for (const Node* statement : node.children) {
          if (const Flow flow = execute(*statement, out); flow != Flow::onward) return flow;
        }
        return Flow::onward;
      case Form::output: {
        const Value text = to_string(heap_, evaluate(node.child(0)));
        out.write(text, turn_);
        return Flow::onward;
      }
      case Form::branches:
        for (size_t at = 0; at < node.children.size(); at += 2) {
          if (node.children[at] == nullptr || is_true(evaluate(node.child(at))))
            return execute(node.child(at + 1), out);
        }
        return Flow::onward;
      case Form::loop:
        return run_loop(node, out);
      case Form::assign:
        assign(node.child(0), evaluate(node.child(1)));
        return Flow::onward;
      case Form::scope:
        return run_scope(node, out);
      case Form::macro:
        define_macro(node);
        return Flow::onward;
      default:
        return node.form == Form::break_loop ? Flow::break_loop : Flow::continue_loop;
    }
  }

  Flow run_scope(const Node& node, Writer& out) {
    std::vector<Value> values;
    for (size_t at = 2; at < node.children.size(); at += 2) values.push_back(evaluate(node.child(at)));
    const Scopes::Entry entry(scopes_);
    for (size_t at = 0; at < values.size(); ++at) assign(node.child(1 + 2 * at), values[at]);
    return execute(node.child(0), out);
  }

  Flow run_loop(const Node& node, Writer& out) {
    std::vector<Value> items = iterate(heap_, evaluate(node.child(1)));
    if (node.children[2] != nullptr) {
      std::erase_if(items, [&](const Value& item) {
        const Scopes::Entry entry(scopes_);
        assign(node.child(0), item);
        return !is_true(evaluate(node.child(2)));
      });
    }
    Value loop = heap_.sequence(Kind::loop, std::move(items));
    const int32_t outer_turn = turn_;
    bool has_finished_a_pass = false;  // Jinja runs `else` unless some pass reached the end of the body
    ++loops_;
    for (Flow flow = Flow::onward; loop.begin < loop.size && flow != Flow::break_loop; ++loop.begin) {
      const Scopes::Entry entry(scopes_);
      const Value item = loop.items()[loop.begin];
      assign(node.child(0), item);
      scopes_.set(Program::loop_symbol, loop);
      if (const int32_t message = message_of(item); message != Origin::nobody) turn_ = message;
      flow = execute(node.child(3), out);
      has_finished_a_pass = has_finished_a_pass || flow == Flow::onward;
      turn_ = outer_turn;
    }
    --loops_;
    if (has_finished_a_pass || node.children[4] == nullptr) return Flow::onward;
    const Scopes::Entry entry(scopes_);
    return execute(node.child(4), out);
  }

  // The message that `item` is, or that the template rebuilt it from.
  int32_t message_of(const Value& item) {
    const Value* role = item.is(Kind::dict) ? find_key(heap_, item, "role") : nullptr;
    if (role == nullptr || !role->is(Kind::string)) return Origin::nobody;
    if (role->first_origin().turn != Origin::nobody) return role->first_origin().turn;
    return first_source(item, kRebuiltDepth);
  }

  int32_t first_source(const Value& value, int depth) {
    heap_.step();
    if (value.is(Kind::string) && value.size > 0) return std::max(value.first_origin().source, Origin::nobody);
    if (depth == 0 || (!value.is(Kind::dict) && !value.is_indexed())) return Origin::nobody;
    for (const Value& item : value.is(Kind::dict) ? std::span<const Value>(value.list->items) : value.items()) {
      if (const int32_t source = first_source(item, depth - 1); source != Origin::nobody) return source;
    }
    return Origin::nobody;
  }

  // In a loop over indices, a pass belongs to the first message whose field it reads.
  void notice_read(const Value& object) {
    if (loops_ > 0 && turn_ == Origin::nobody) turn_ = message_of(object);
  }

  void assign(const Node& target, const Value& value) {
    if (target.form == Form::variable) return scopes_.set(target.symbol, value);
    if (target.form == Form::attribute) {
      const Value object = evaluate(target.child(0));
      if (!object.is(Kind::space)) refuse("only a namespace's attributes can be set, not those of ", type_name(object));
      return set_key(heap_, object, target.value, value);
    }
    const std::vector<Value> parts = iterate(heap_, value);
    if (parts.size() != target.children.size()) {
      refuse("cannot unpack ", counted(static_cast<int64_t>(parts.size()), "value"), " into ", target.children.size());
    }
    for (size_t at = 0; at < parts.size(); ++at) assign(target.child(at), parts[at]);
  }

  void define_macro(const Node& node) {
    Value macro = Value().as(Kind::macro);
    macro.macro = &node;
    macro.begin = scopes_.top();
    macro.size = scopes_.serial(scopes_.top());
    scopes_.set(node.symbol, macro);
  }

  Value evaluate(const Node& node) {
    const Nesting nesting = enter(node);
    switch (node.form) {
      case Form::literal:
        return node.value;
      case Form::variable:
        if (const Value* found = scopes_.find(node.symbol)) return *found;
        return node.value.as(node.builtin != nullptr ? Kind::function : Kind::undefined);
      case Form::attribute:
      case Form::item:
        return look_up(node);
      case Form::operation: {
        const Value left = evaluate(node.child(0)), right = evaluate(node.child(1));
        return apply(heap_, node.op, left, right, turn_);
      }
      case Form::comparisons:
        return Value::of_bool(compare(node));
      case Form::negation:
        return Value::of_bool(!is_true(evaluate(node.child(0))));
      case Form::both:
      case Form::either: {
        const Value left = evaluate(node.child(0));
        return is_true(left) == (node.form == Form::both) ? evaluate(node.child(1)) : left;
      }
      case Form::choice:
        if (is_true(evaluate(node.child(0)))) return evaluate(node.child(1));
        return node.children[2] != nullptr ? evaluate(node.child(2)) : Value();
      case Form::filter:
      case Form::test:
        return run_builtin(node);
      case Form::call:
        return run_call(node);
      case Form::capture: {
        const Scopes::Entry entry(scopes_);
        return capture(node.child(0));
      }
      default:
        return combine(node);
    }
  }

  Value look_up(const Node& node) {
    const Value object = evaluate(node.child(0));
    notice_read(object);
    if (node.form == Form::attribute) return get_attribute(heap_, object, node.value);
    return get_item(heap_, object, evaluate(node.child(1)));
  }

  bool compare(const Node& node) {
    Value left = evaluate(node.child(0));
    for (const Node* comparison : std::span(node.children).subspan(1)) {
      const Value right = evaluate(comparison->child(0));
      if (!is_true(apply(heap_, comparison->op, left, right))) return false;
      left = right;
    }
    return true;
  }

  // Lists, tuples, dictionaries and slices.
  Value combine(const Node& node) {
    std::vector<Value> parts;
    parts.reserve(node.children.size());
    for (const Node* child : node.children) parts.push_back(evaluate(*child));
    if (node.form == Form::slice) return get_slice(heap_, parts[0], parts[1], parts[2], parts[3]);
    if (node.form != Form::dict)
      return heap_.sequence(node.form == Form::list ? Kind::list : Kind::tuple, std::move(parts));
    const Value dict = heap_.sequence(Kind::dict);
    for (size_t at = 0; at < parts.size(); at += 2) set_key(heap_, dict, parts[at], parts[at + 1]);
    return dict;
  }

  Call gather(const Node& node, const Value& name, const Value& self) {
    Call call{heap_, name, self};
    for (const Node* argument : std::span(node.children).subspan(1)) {
      if (argument->form == Form::named) {
        call.named.push_back({argument->value, evaluate(argument->child(0))});
      } else if (argument->form == Form::spread) {
        for (const Value& item : iterate(heap_, evaluate(argument->child(0)))) call.positional.push_back(item);
      } else if (argument->form == Form::spread_named) {
        const Value dict = evaluate(argument->child(0));
        if (!dict.is(Kind::dict)) refuse_type("**", dict);
        for (const Value& key : iterate(heap_, dict))
          call.named.push_back({call.string(key), *find_key(heap_, dict, key)});
      } else {
        call.positional.push_back(evaluate(*argument));
      }
    }
    line_ = node.line;
    return call;
  }

  Value run_builtin(const Node& node) {
    if (node.builtin == nullptr) refuse_unsupported(node.form == Form::filter ? "filter" : "test", node.value.text());
    Call call = gather(node, node.value, evaluate(node.child(0)));
    return node.builtin(call);
  }

  Value run_call(const Node& node) {
    const Node& target = node.child(0);
    Value callee;
    if (target.form == Form::attribute) {
      const Value object = evaluate(target.child(0));
      notice_read(object);
      if (!object.is(Kind::space)) return run_method(node, object, target.value);
      callee = get_attribute(heap_, object, target.value);
    } else {
      callee = evaluate(target);
    }
    if (callee.is(Kind::method)) return run_method(node, callee.items()[0], callee.items()[1]);
    if (callee.is(Kind::macro)) return run_macro(callee, gather(node, callee.macro->value, {}));
    require_defined(callee);
    if (!callee.is(Kind::function)) refuse("cannot call ", type_name(callee));
    Call call = gather(node, callee, {});
    return find_function(callee.text())(call);
  }

  Value run_method(const Node& node, const Value& object, const Value& name) {
    Call call = gather(node, name, object);
    return call_method(call);
  }

  Value run_macro(const Value& macro, const Call& call) {
    if (!scopes_.is_open(macro.begin, macro.size)) refuse("calling a macro outside its scope is not supported");
    const auto parameters = std::span(macro.macro->children).subspan(1);
    std::vector<std::string_view> names;
    for (const Node* parameter : parameters) names.push_back(parameter->value.text());
    std::vector<Argument> arguments(names.size());
    call.bind_into(names, arguments);
    const Scopes::Entry entry(scopes_, macro.begin);
    for (size_t at = 0; at < parameters.size(); ++at) {
      const Node* fallback = parameters[at]->children[0];
      if (!arguments[at] && fallback != nullptr) arguments[at] = evaluate(*fallback);
      scopes_.set(parameters[at]->symbol, arguments[at].value_or(Value::undefined(parameters[at]->value)));
    }
    return capture(macro.macro->child(0));
  }

  Heap& heap_;
  Scopes scopes_;
  int& line_;
  int depth_ = 0, loops_ = 0;
  int32_t turn_ = Origin::nobody;
};

template <class Work>
auto naming_line(Work work) {
  int line = 1;
  try {
    return work(line);
  } catch (const InputError& error) {
    refuse("line ", line, " of the chat template: ", error.what());
  }
}

}  // namespace

Template::Template(std::string_view source) {
  auto program = std::make_unique<Program>();
  naming_line([&](int& line) { parse(source, *program, line); });
  program_ = std::move(program);
}

Template::~Template() = default;

Value Template::render(Heap& heap, std::span<const Variable> variables) const {
  return naming_line([&](int& line) {
    Renderer renderer(heap, line);
    for (const Variable& variable : variables) {
      const auto found = program_->symbols.find(std::string(variable.name));
      if (found != program_->symbols.end()) renderer.define(found->second, variable.value);
    }
    return renderer.capture(*program_->root);
  });
}

}  // namespace longhaul::text::jinja
