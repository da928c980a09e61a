#pragma once

#include <initializer_list>
#include <utility>

#include "text/jinja/lexer.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/syntax.hpp"

namespace longhaul::text::jinja {

// Reads tokens and parses expressions, with Jinja's precedence. The parser of statements builds on it.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, Program& program, int& line)
      : tokens_(std::move(tokens)), program_(program), line_(line) {}

 protected:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  bool next_is(std::string_view word, size_t ahead = 0) const;  // a name or a symbol
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(Token::Type type, std::string_view description);
  [[noreturn]] void refuse_next(std::string_view expected);

  Node& make(Form form, std::vector<const Node*> children = {});
  Node& make_named(Form form, const std::string& name, std::vector<const Node*> children = {});
  const Node* make_literal(const Value& value);
  Value keep(std::string text);

  const Node* parse_tuple(bool allows_choice = true);
  const Node* parse_expression();
  const Node* parse_filter(const Node* input);  // after its '|'

  [[nodiscard]] Nesting nest() { return {depth_, max_syntax_depth, "tags and expressions"}; }

  // Jinja rejects an unknown filter or test at once, except under a condition, where it may never run.
  void enter_condition() { ++conditions_; }
  void leave_condition() { --conditions_; }
  void refuse_unknown_builtins();

 private:
  using Operators = std::initializer_list<std::pair<std::string_view, Operator>>;

  std::optional<Operator> accept_operator(Operators operators);
  const Node* make_operation(Operator op, std::vector<const Node*> operands);
  const Node* parse_or();
  const Node* parse_and();
  const Node* parse_not();
  const Node* parse_comparisons();
  const Node* parse_operations(Operators operators, const Node* (ExpressionParser::*parse_operand)());
  const Node* parse_sum();
  const Node* parse_concatenation();
  const Node* parse_product();
  const Node* parse_power();
  const Node* parse_filtered();
  const Node* parse_signed();
  const Node* parse_test(const Node* input);
  const Node* parse_postfix(const Node* node);
  const Node* parse_subscript(const Node* object);
  const Node* parse_primary();
  const Node* parse_number();
  const Node* parse_items(Form form, std::string_view closing);
  void parse_arguments(Node& call);  // after its '('
  Node& make_builtin(Form form, const Node* input);

  const std::vector<Token> tokens_;
  Program& program_;
  int& line_;
  size_t at_ = 0;
  int depth_ = 0, conditions_ = 0;
  std::vector<const Node*> unknown_builtins_;
};

}  // namespace longhaul::text::jinja
