#include "text/jinja/expression_parser.hpp"

#include <charconv>

#include "longhaul/base/error.hpp"

namespace longhaul::text::jinja {

using Type = Token::Type;

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++at_;
  return token;
}

bool ExpressionParser::next_is(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Type::name || token.type == Type::symbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!next_is(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_next(str("'", word, "'"));
}

const Token& ExpressionParser::expect(Type type, std::string_view description) {
  if (peek().type != type) refuse_next(description);
  return take();
}

void ExpressionParser::refuse_next(std::string_view expected) {
  const Token& token = take();
  if (token.type == Type::end) refuse("expected ", expected, ", but the template ends");
  refuse("expected ", expected, ", but found '", token.text, "'");
}

Node& ExpressionParser::make(Form form, std::vector<const Node*> children) {
  return program_.nodes.emplace_back(Node{form, line_, std::move(children)});
}

Node& ExpressionParser::make_named(Form form, const std::string& name, std::vector<const Node*> children) {
  Node& node = make(form, std::move(children));
  node.value = keep(name);
  node.symbol = program_.symbols.try_emplace(name, static_cast<int>(program_.symbols.size())).first->second;
  return node;
}

const Node* ExpressionParser::make_literal(const Value& value) {
  Node& node = make(Form::literal);
  node.value = value;
  return &node;
}

Value ExpressionParser::keep(std::string text) {
  return Value::of_text(program_.strings.emplace_back(Buffer{std::move(text)}));
}

const Node* ExpressionParser::make_operation(Operator op, std::vector<const Node*> operands) {
  Node& node = make(Form::operation, std::move(operands));
  node.op = op;
  return &node;
}

Node& ExpressionParser::make_builtin(Form form, const Node* input) {
  const std::string& name = expect(Type::name, form == Form::filter ? "a filter" : "a test").text;
  Node& node = make_named(form, name, {input});
  node.builtin = form == Form::filter ? find_filter(name) : find_test(name);
  if (node.builtin == nullptr && conditions_ == 0) unknown_builtins_.push_back(&node);
  return node;
}

void ExpressionParser::refuse_unknown_builtins() {
  if (unknown_builtins_.empty()) return;
  const Node& node = *unknown_builtins_.front();
  line_ = node.line;
  refuse_unsupported(node.form == Form::filter ? "filter" : "test", node.value.text());
}

std::optional<Operator> ExpressionParser::accept_operator(Operators operators) {
  for (const auto& [word, op] : operators) {
    if (accept(word)) return op;
  }
  return std::nullopt;
}

const Node* ExpressionParser::parse_tuple(bool allows_choice) {
  const auto parse_item = [&] { return allows_choice ? parse_expression() : parse_or(); };
  const Node* first = parse_item();
  if (!next_is(",")) return first;
  Node& tuple = make(Form::tuple, {first});
  while (accept(",") && peek().type != Type::close && !next_is(")")) tuple.children.push_back(parse_item());
  return &tuple;
}

const Node* ExpressionParser::parse_expression() {
  const Nesting nesting = nest();
  const size_t unknown_before = unknown_builtins_.size();
  const Node* node = parse_or();
  while (accept("if")) {
    const Node* condition = parse_or();
    node = &make(Form::choice, {condition, node, accept("else") ? parse_expression() : nullptr});
    unknown_builtins_.resize(unknown_before);
  }
  return node;
}

const Node* ExpressionParser::parse_or() {
  const Node* node = parse_and();
  while (accept("or")) node = &make(Form::either, {node, parse_and()});
  return node;
}

const Node* ExpressionParser::parse_and() {
  const Node* node = parse_not();
  while (accept("and")) node = &make(Form::both, {node, parse_not()});
  return node;
}

const Node* ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparisons();
  const Nesting nesting = nest();
  return &make(Form::negation, {parse_not()});
}

const Node* ExpressionParser::parse_comparisons() {
  std::vector<const Node*> chain = {parse_sum()};
  while (true) {
    const bool is_negated = next_is("in", 1) && accept("not");
    const auto op = accept_operator({{"==", Operator::equal},
                                     {"!=", Operator::unequal},
                                     {"<", Operator::less},
                                     {"<=", Operator::at_most},
                                     {">", Operator::greater},
                                     {">=", Operator::at_least},
                                     {"in", is_negated ? Operator::not_in : Operator::in}});
    if (!op) return chain.size() == 1 ? chain[0] : &make(Form::comparisons, std::move(chain));
    chain.push_back(make_operation(*op, {parse_sum()}));
  }
}

const Node* ExpressionParser::parse_operations(Operators operators, const Node* (ExpressionParser::*parse_operand)()) {
  const Node* node = (this->*parse_operand)();
  while (const auto op = accept_operator(operators)) node = make_operation(*op, {node, (this->*parse_operand)()});
  return node;
}

const Node* ExpressionParser::parse_sum() {
  return parse_operations({{"+", Operator::add}, {"-", Operator::subtract}}, &ExpressionParser::parse_concatenation);
}

const Node* ExpressionParser::parse_concatenation() {
  return parse_operations({{"~", Operator::concatenate}}, &ExpressionParser::parse_product);
}

const Node* ExpressionParser::parse_product() {
  return parse_operations(
      {{"*", Operator::multiply}, {"/", Operator::divide}, {"//", Operator::floor_divide}, {"%", Operator::modulo}},
      &ExpressionParser::parse_power);
}

const Node* ExpressionParser::parse_power() {
  return parse_operations({{"**", Operator::power}}, &ExpressionParser::parse_filtered);
}

const Node* ExpressionParser::parse_filtered() {
  const Node* node = parse_signed();
  while (true) {
    if (accept("|")) {
      node = parse_filter(node);
    } else if (accept("is")) {
      node = parse_test(node);
    } else {
      return node;
    }
  }
}

const Node* ExpressionParser::parse_signed() {
  if (!next_is("-") && !next_is("+")) return parse_postfix(parse_primary());
  const Nesting nesting = nest();
  // sign * (x - 0): the subtraction refuses all but numbers, and the product gives -0.0 its sign.
  const Node* sign = make_literal(Value::of_integer(take().text == "-" ? -1 : 1));
  const Node* number = make_operation(Operator::subtract, {parse_signed(), make_literal(Value::of_integer(0))});
  return make_operation(Operator::multiply, {sign, number});
}

const Node* ExpressionParser::parse_filter(const Node* input) {
  Node& filter = make_builtin(Form::filter, input);
  if (accept("(")) parse_arguments(filter);
  return &filter;
}

const Node* ExpressionParser::parse_test(const Node* input) {
  const bool is_negated = accept("not");
  Node& test = make_builtin(Form::test, input);
  const Type next = peek().type;
  const bool starts_value =
      next == Type::name || next == Type::string || next == Type::number || next_is("[") || next_is("{");
  if (accept("(")) {
    parse_arguments(test);
  } else if (starts_value && !next_is("else") && !next_is("or") && !next_is("and")) {
    test.children.push_back(parse_postfix(parse_primary()));
  }
  return is_negated ? &make(Form::negation, {&test}) : &test;
}

const Node* ExpressionParser::parse_postfix(const Node* node) {
  while (true) {
    if (accept(".")) {
      node = peek().type == Type::number ? &make(Form::item, {node, parse_number()})
                                         : &make_named(Form::attribute, expect(Type::name, "a name").text, {node});
    } else if (accept("[")) {
      node = parse_subscript(node);
      expect("]");
    } else if (accept("(")) {
      Node& call = make(Form::call, {node});
      parse_arguments(call);
      node = &call;
    } else {
      return node;
    }
  }
}

const Node* ExpressionParser::parse_subscript(const Node* object) {
  const auto parse_bound = [&] {
    return next_is(":") || next_is("]") ? make_literal(Value::none()) : parse_expression();
  };
  const Node* start = next_is(":") ? parse_bound() : parse_expression();
  if (!accept(":")) return &make(Form::item, {object, start});
  const Node* stop = parse_bound();
  return &make(Form::slice, {object, start, stop, accept(":") ? parse_bound() : make_literal(Value::none())});
}

void ExpressionParser::parse_arguments(Node& call) {
  while (!accept(")")) {
    if (next_is("*") || next_is("**")) {
      const Form form = take().text == "*" ? Form::spread : Form::spread_named;
      call.children.push_back(&make(form, {parse_expression()}));
    } else if (peek().type == Type::name && next_is("=", 1)) {
      const std::string& name = take().text;
      take();
      call.children.push_back(&make_named(Form::named, name, {parse_expression()}));
    } else {
      call.children.push_back(parse_expression());
    }
    if (!next_is(")")) expect(",");
  }
}

const Node* ExpressionParser::parse_primary() {
  if (peek().type == Type::number) return parse_number();
  if (peek().type == Type::string) {
    std::string text;
    while (peek().type == Type::string) text += take().text;
    return make_literal(keep(std::move(text)));
  }
  if (accept("[")) return parse_items(Form::list, "]");
  if (accept("{")) return parse_items(Form::dict, "}");
  if (accept("(")) {
    const Node* inner = next_is(")") ? &make(Form::tuple) : parse_tuple();
    expect(")");
    return inner;
  }
  if (accept("true") || accept("True")) return make_literal(Value::of_bool(true));
  if (accept("false") || accept("False")) return make_literal(Value::of_bool(false));
  if (accept("none") || accept("None")) return make_literal(Value::none());
  const std::string& name = expect(Type::name, "an expression").text;
  if (name == "varargs" || name == "kwargs") refuse_unsupported("variable", name);
  Node& variable = make_named(Form::variable, name);
  variable.builtin = find_function(name);
  return &variable;
}

const Node* ExpressionParser::parse_number() {
  std::string digits = take().text;
  std::erase(digits, '_');
  const auto read = [&](auto number) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
      refuse("the number ", digits, " is out of range");
    }
    return number;
  };
  const bool is_real = digits.find_first_of(".eE") != std::string::npos;
  return make_literal(is_real ? Value::of_real(read(0.0)) : Value::of_integer(read(int64_t{0})));
}

const Node* ExpressionParser::parse_items(Form form, std::string_view closing) {
  Node& node = make(form);
  while (!accept(closing)) {
    node.children.push_back(parse_expression());
    if (form == Form::dict) {
      expect(":");
      node.children.push_back(parse_expression());
    }
    if (!next_is(closing)) expect(",");
  }
  return &node;
}

}  // namespace longhaul::text::jinja
