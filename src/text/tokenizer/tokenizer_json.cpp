#include <cerrno>
#include <cstring>
#include <fstream>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "text/tokenizer/description.hpp"

namespace longhaul::text::bpe {
namespace {

// Takes the parser's events. The vocab and the merges go straight into their lists: as JSON values they would take
// many times the memory, and an ordered object's keys take quadratic time.
class Reader {
 public:
  explicit Reader(Description& description) : out_(description) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(int64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return scalar(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    constexpr uint64_t max_id = 1U << 24U;
    if (table_ != Table::vocab || value > max_id) return scalar(value);
    out_.entries.emplace_back(key_, static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) {
    if (table_ == Table::pair) {
      pair_.push_back(value);
    } else if (table_ != Table::merges) {
      scalar(value);
    } else if (!value.starts_with("#version")) {
      const size_t space = value.find(' ');
      if (space == std::string::npos) refuse("the merge '", value, "' is not two tokens");
      out_.merges.emplace_back(value.substr(0, space), value.substr(space + 1));
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) {
    if (opens_table("vocab")) {
      table_ = Table::vocab;
    } else {
      const bool is_model = open_.size() == 1 && key_ == "model";
      open_.push_back(&place(Json::object()));
      if (open_.size() == 2) in_model_ = is_model;
    }
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (table_ == Table::merges) {
      table_ = Table::pair;
      pair_.clear();
    } else if (opens_table("merges")) {
      table_ = Table::merges;
    } else {
      open_.push_back(&place(Json::array()));
    }
    return true;
  }

  bool end_object() { return close(); }
  bool end_array() { return close(); }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    refuse("not valid JSON: ", error.what());
  }

 private:
  enum class Table { none, vocab, merges, pair };

  bool opens_table(std::string_view name) const {
    return table_ == Table::none && in_model_ && open_.size() == 2 && key_ == name;
  }

  bool scalar(Json value) {
    place(std::move(value));
    return true;
  }

  Json& place(Json value) {
    if (table_ == Table::vocab) refuse("the token '", key_, "' has the id ", value.dump());
    if (table_ != Table::none) refuse("merge ", out_.merges.size() + 1, " is not two tokens");
    if (open_.empty()) return out_.json = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool close() {
    if (table_ == Table::pair) {
      if (pair_.size() != 2) refuse("merge ", out_.merges.size() + 1, " is not two tokens");
      out_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
    } else if (table_ == Table::none) {
      open_.pop_back();
      in_model_ = in_model_ && open_.size() >= 2;
    }
    table_ = table_ == Table::pair ? Table::merges : Table::none;
    return true;
  }

  Description& out_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Table table_ = Table::none;
  std::vector<std::string> pair_;
};

}  // namespace

Description read_tokenizer_json(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in) refuse_file(errno, "cannot be read: ", std::strerror(errno));
  Description description;
  Reader reader(description);
  Json::sax_parse(in, &reader);
  const Json& type = member(description.json.at("model"), "type");  // the oldest files state none
  if (!type.is_null() && type != "BPE") refuse("the model ", type.dump(), " is not supported, only BPE");
  if (description.entries.empty()) refuse("the model has no BPE vocab");
  return description;
}

const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found != object.end() ? *found : null;
}

std::vector<Json> steps_of(const Json& part, const char* key) {
  if (part.is_null()) return {};
  if (part.at("type") != "Sequence") return std::vector<Json>(1, part);
  std::vector<Json> steps;
  for (const Json& child : part.at(key)) {
    for (Json& step : steps_of(child, key)) steps.push_back(std::move(step));
  }
  return steps;
}

bool is_byte_level(const Description& description) {
  return std::ranges::any_of(steps_of(member(description.json, "pre_tokenizer"), "pretokenizers"),
                             [](const Json& step) { return step.at("type") == "ByteLevel"; });
}

}  // namespace longhaul::text::bpe
