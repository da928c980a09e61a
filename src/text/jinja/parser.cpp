#include "longhaul/base/error.hpp"

#include "text/jinja/expression_parser.hpp"

namespace longhaul::text::jinja {
namespace {

using Type = Token::Type;

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  const Node* parse_template() {
    const Node* root = parse_statements({});
    refuse_unknown_builtins();
    return root;
  }

 private:
  using Words = std::initializer_list<std::string_view>;

  void close() { expect(Type::close, "the end of the tag"); }

  // Stops inside the first tag that starts with one of `endings`, before that word.
  const Node* parse_statements(Words endings) {
    const Nesting nesting = nest();
    Node& block = make(Form::block);
    while (peek().type != Type::end) {
      const Token& token = take();
      if (token.type == Type::text) {
        block.children.push_back(&make(Form::output, {make_literal(keep(token.text))}));
        continue;
      }
      if (token.type == Type::begin_output) {
        block.children.push_back(&make(Form::output, {parse_tuple()}));
      } else if (std::ranges::any_of(endings, [&](std::string_view word) { return next_is(word); })) {
        return &block;
      } else {
        block.children.push_back(parse_tag());
      }
      close();
    }
    if (endings.size() > 0) refuse_next(str("'", *endings.begin(), "'"));
    return &block;
  }

  // From the end of the opening tag.
  const Node* parse_body(Words endings) {
    accept(":");
    close();
    return parse_statements(endings);
  }

  const Node* parse_body_through(std::string_view ending) {
    const Node* body = parse_body({ending});
    take();
    return body;
  }

  // For a body that `break` and `continue` cannot leave.
  const Node* parse_separate_body(std::string_view ending) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    const Node* body = parse_body_through(ending);
    is_in_loop_ = was_in_loop;
    return body;
  }

  const Node* parse_tag() {
    const std::string& name = expect(Type::name, "the name of a tag").text;
    if (name == "if") return parse_if();
    if (name == "for") return parse_for();
    if (name == "set") return parse_set();
    if (name == "macro") return parse_macro();
    if (name == "with") return parse_with();
    if (name == "filter") return &make(Form::output, {parse_capture(true, "endfilter")});
    if (name == "generation") return &make(Form::scope, {parse_separate_body("endgeneration")});
    if (name == "break" || name == "continue") {
      if (!is_in_loop_) refuse("'", name, "' must be in a loop, and not in a block within it");
      return &make(name == "break" ? Form::break_loop : Form::continue_loop);
    }
    if (name.starts_with("end") || name == "else" || name == "elif") refuse("unexpected '", name, "'");
    refuse_unsupported("tag", name);
  }

  const Node* parse_if() {
    Node& node = make(Form::branches);
    enter_condition();
    do {
      node.children.push_back(parse_tuple(false));
      node.children.push_back(parse_body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (take().text == "else") node.children.insert(node.children.end(), {nullptr, parse_body_through("endif")});
    leave_condition();
    return &node;
  }

  const Node* parse_for() {
    Node& node = make(Form::loop, {parse_targets()});
    expect("in");
    node.children.push_back(parse_tuple(false));
    node.children.push_back(accept("if") ? parse_expression() : nullptr);
    if (accept("recursive")) refuse("recursive loops are not supported");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    node.children.push_back(parse_body({"endfor", "else"}));
    is_in_loop_ = was_in_loop;
    node.children.push_back(take().text == "else" ? parse_body_through("endfor") : nullptr);
    return &node;
  }

  const Node* parse_set() {
    Node& node = make(Form::assign, {parse_targets()});
    node.children.push_back(accept("=") ? parse_tuple() : parse_capture(false, "endset"));
    return &node;
  }

  const Node* parse_capture(bool starts_with_filter, std::string_view ending) {
    Node& capture = make(Form::capture);
    const Node* value = starts_with_filter ? parse_filter(&capture) : &capture;
    while (accept("|")) value = parse_filter(value);
    capture.children.push_back(parse_separate_body(ending));
    return value;
  }

  const Node* parse_with() {
    Node& node = make(Form::scope, {nullptr});
    while (peek().type != Type::close) {
      if (node.children.size() > 1) expect(",");
      node.children.push_back(parse_targets());
      expect("=");
      node.children.push_back(parse_expression());
    }
    node.children[0] = parse_body_through("endwith");
    return &node;
  }

  const Node* parse_macro() {
    Node& node = make_named(Form::macro, expect(Type::name, "the macro's name").text, {nullptr});
    expect("(");
    while (!accept(")")) {
      const std::string& name = expect(Type::name, "a parameter").text;
      node.children.push_back(&make_named(Form::named, name, {accept("=") ? parse_expression() : nullptr}));
      if (!next_is(")")) expect(",");
    }
    node.children[0] = parse_separate_body("endmacro");
    return &node;
  }

  const Node* parse_targets() {
    const Nesting nesting = nest();
    const Node* first = parse_target();
    if (!next_is(",")) return first;
    Node& tuple = make(Form::tuple, {first});
    while (accept(",") && !next_is(")")) tuple.children.push_back(parse_target());
    return &tuple;
  }

  const Node* parse_target() {
    if (accept("(")) {
      const Node* inner = parse_targets();
      expect(")");
      return inner;
    }
    const Node* variable = &make_named(Form::variable, expect(Type::name, "a variable").text);
    return accept(".") ? &make_named(Form::attribute, expect(Type::name, "a name").text, {variable}) : variable;
  }

  bool is_in_loop_ = false;
};

}  // namespace

void parse(std::string_view source, Program& program, int& line) {
  if (source.size() > max_source_bytes) refuse("it is longer than the limit of ", format_bytes(max_source_bytes));
  program.root = Parser(tokenize(source, line), program, line).parse_template();
}

}  // namespace longhaul::text::jinja
