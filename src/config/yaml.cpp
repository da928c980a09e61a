#include "config/yaml.hpp"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "longhaul/base/error.hpp"

#include "base/utf8.hpp"
#include "config/bindings.hpp"
#include "config/config_text.hpp"
#include "config/pasted_yaml.hpp"

namespace longhaul {
namespace {

// Aliases can expand without bound, or refer to themselves. docs/limits.md lists the same figures.
constexpr size_t kMostValues = 100'000, kMostTextBytes = size_t{32} << 20U, kMostKeys = 1000;
constexpr int kMostDepth = 32;

[[noreturn]] void refuse_depth(const std::string& origin) {
  refuse(origin, ": the value is too deeply nested, past the limit of ", kMostDepth, " levels");
}

[[noreturn]] void refuse_size(const std::string& origin) {
  refuse(origin, ": the config, with its aliases written out, is past the limit of ", with_commas(kMostValues),
         " values or ", format_bytes(kMostTextBytes));
}

// A first reading that keeps nothing, for mistakes that yaml-cpp does not report. It reads a stray comma as an empty
// document, again and again.
class Proofreader : YAML::EventHandler {
 public:
  explicit Proofreader(std::string source) : source_(std::move(source)) {}

  void read(const std::string& text) {
    std::istringstream in(text);
    for (YAML::Parser parser(in); parser.HandleNextDocument(*this);) count();
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void count() {
    if (++values_ > kMostValues) refuse_size(source_);
  }

  void OnDocumentStart(Mark mark) override {
    if (mark.pos == last_start_) throw YAML::ParserException(mark, "a comma or another sign is out of place");
    last_start_ = mark.pos;
  }
  void OnNull(Mark, YAML::anchor_t) override { count(); }
  void OnAlias(Mark, YAML::anchor_t) override { count(); }
  void OnScalar(Mark mark, Text tag, YAML::anchor_t, Text value) override {
    count();
    const std::optional<std::string> space = tag == "?" ? misplaced_space(value) : std::nullopt;  // if unquoted
    if (space) refuse(source_, " line ", mark.line + 1, " has ", *space);
  }
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override { count(); }
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override { count(); }
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}
  void OnDocumentEnd() override {}

  std::string source_;
  size_t values_ = 0;
  int last_start_ = -1;
};

// yaml-cpp overlooks a quote that is never closed, and a last key without its colon, unless more text follows.
void proofread(const std::string& text, const std::string& source) {
  if (!is_wide_yaml(text)) return Proofreader(source).read(text + "\n#");
  try {
    Proofreader(source).read(text + "####");  // no comment in UTF-16 or UTF-32, but text that an open quote runs into
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) throw;
  }
  Proofreader(source).read(text);
}

std::vector<YAML::Node> load_documents(const std::string& text, const std::string& source) {
  try {
    proofread(text, source);
    return YAML::LoadAll(text);
  } catch (const YAML::DeepRecursion&) {
    refuse_depth(source);
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) refuse(source, " is not valid YAML: a quote is never closed");
    if (is_wide_yaml(text)) {
      refuse(source, " line ", error.mark.line + 1, " is not valid YAML: ", error.msg,
             "; save the config as UTF-8, in which more mistakes can be named");
    }
    if (const auto cause = pasted_cause(text, error.mark.line + 1)) refuse(source, " is not valid YAML: ", *cause);
    const auto last_line = static_cast<int>(std::ranges::count(text, '\n')) - (text.ends_with('\n') ? 1 : 0);
    const bool is_form = error.msg == YAML::ErrorMsg::END_OF_MAP || error.msg == YAML::ErrorMsg::MAP_VALUE;
    refuse(source, " line ", std::min(error.mark.line, last_line) + 1, " is not valid YAML: ", error.msg,
           is_form ? "; indent keys alike, put `: ` after each, and quote a value that holds a colon" : "");
  }
}

// For the escapes \_ and \N, which PyYAML writes, yaml-cpp gives a character's last byte alone.
std::string text_of(const YAML::Node& node, const std::string& origin) {
  std::string text;
  std::string_view rest = node.Scalar();
  while (const std::optional<size_t> at = first_invalid_byte(rest)) {
    const auto byte = static_cast<unsigned char>(rest[*at]);
    if (byte != 0xA0 && byte != 0x85) refuse(origin, " is not Unicode text; write it in UTF-8");
    text.append(rest.substr(0, *at)).append(to_utf8(byte));
    rest.remove_prefix(*at + 1);
  }
  return text.append(rest);
}

Json typed_scalar(const std::string& text) {
  if (const std::optional<double> number = bind::parse_real(text)) {
    const bool whole = text.find_first_of(".eE") == std::string::npos && std::abs(*number) < 0x1p53;
    return whole ? Json(static_cast<int64_t>(*number)) : Json(*number);
  }
  if (const std::optional<bool> truth = bind::parse_boolean(text)) return *truth;
  return text;
}

// One converter reads a whole file, so that the limits hold for all of it.
class Converter {
 public:
  Json convert(const YAML::Node& node, const std::string& origin, bool typed = false, int depth = 0) {
    if (depth > kMostDepth) refuse_depth(origin);
    count(node, origin);
    if (node.IsScalar()) {
      const bool is_quoted = node.Tag() == "!";
      return typed && !is_quoted ? typed_scalar(text_of(node, origin)) : Json(text_of(node, origin));
    }
    Json result;
    if (node.IsSequence()) {
      result = Json::array();
      for (const YAML::Node& item : node) result.push_back(convert(item, origin, typed, depth + 1));
    } else if (node.IsMap()) {
      result = Json::object();
      for (const auto& entry : node) {
        const std::string name = new_key(entry.first, result, origin);
        result[name] = convert(entry.second, origin, true, depth + 1);
      }
    }
    return result;
  }

  std::string new_key(const YAML::Node& key, const Json& mapping, const std::string& origin) {
    count(key, origin);
    if (!key.IsScalar()) refuse(origin, ": a key must be a word");
    std::string name = text_of(key, origin);
    if (name == "<<") refuse(origin, ": YAML's merge key << is not supported; write the keys out");
    if (mapping.contains(name)) refuse(origin, ": ", name, " is given twice");
    if (mapping.size() == kMostKeys)
      refuse(origin, ": a mapping is past the limit of ", with_commas(kMostKeys), " keys");
    return name;
  }

 private:
  void count(const YAML::Node& node, const std::string& origin) {
    text_bytes_ += node.Scalar().size();
    if (++values_ > kMostValues || text_bytes_ > kMostTextBytes) refuse_size(origin);
  }

  size_t values_ = 0, text_bytes_ = 0;
};

}  // namespace

std::vector<Setting> parse_yaml_settings(const std::string& text, const std::string& source) {
  std::vector<Setting> settings;
  Converter converter;
  Json seen = Json::object();
  for (const YAML::Node& document : load_documents(text, source)) {
    if (!document.IsMap() && !document.IsNull()) refuse(source, " must hold lines of the form `key: value`");
    for (const auto& entry : document) {
      const std::string origin = str(source, " line ", entry.first.Mark().line + 1);
      const std::string name = converter.new_key(entry.first, seen, origin);
      seen[name] = true;
      settings.push_back({name, converter.convert(entry.second, origin), origin});
    }
  }
  return settings;
}

Json parse_yaml_value(const std::string& text, const std::string& source) {
  const std::vector<YAML::Node> documents = load_documents(text, source);
  if (documents.size() > 1) refuse(source, " has text after its value");
  return documents.empty() ? Json() : Converter().convert(documents.front(), source);
}

}  // namespace longhaul
