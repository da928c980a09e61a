#include <cerrno>
#include <cstring>
#include <fstream>

#include "longhaul/base/error.hpp"

#include "base/json_builder.hpp"
#include "base/paths.hpp"
#include "text/tokenizer/description.hpp"

namespace longhaul::text::bpe {
namespace {

void check_token_id(const std::string& token, const Json& id) {
  constexpr int64_t max_id = 1 << 24;
  if (id.is_number_unsigned() && id.get<uint64_t>() <= max_id) return;
  const bool is_too_large = id.is_number() && id.get<double>() > max_id;
  refuse("the token '", token, "' has the id ", id.dump(),
         is_too_large ? str(", past the limit of ", with_commas(max_id)) : ", which is no whole number from 0");
}

// Takes the parser's events. The vocab and the merges go straight into their lists: as JSON values they would take
// many times the memory.
class Reader {
 public:
  explicit Reader(Description& description) : out_(description) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(int64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return scalar(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (table_ != Table::vocab) return scalar(value);
    check_token_id(key_, value);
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
    return table_ != Table::none || rest_.key(name);
  }

  bool start_object(size_t size) {
    if (opens_table("vocab")) {
      table_ = Table::vocab;
    } else {
      refuse_in_table();
      if (rest_.depth() == 1) in_model_ = key_ == "model";
      rest_.start_object(size);
    }
    return true;
  }

  bool start_array(size_t size) {
    if (table_ == Table::merges) {
      table_ = Table::pair;
      pair_.clear();
    } else if (opens_table("merges")) {
      table_ = Table::merges;
    } else {
      refuse_in_table();
      if (rest_.depth() == 1) in_model_ = false;
      rest_.start_array(size);
    }
    return true;
  }

  bool end_object() { return table_ == Table::none ? rest_.end_object() : close_table(); }
  bool end_array() { return table_ == Table::none ? rest_.end_array() : close_table(); }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    refuse("not valid JSON: ", error.what());
  }

  Json take_rest() { return rest_.take(); }

 private:
  enum class Table { none, vocab, merges, pair };

  bool opens_table(std::string_view name) const {
    return table_ == Table::none && in_model_ && rest_.depth() == 2 && key_ == name;
  }

  bool scalar(Json value) {
    if (table_ == Table::vocab) check_token_id(key_, value);
    refuse_in_table();
    return rest_.add(std::move(value));
  }

  void refuse_in_table() const {
    if (table_ == Table::vocab) refuse("the token '", key_, "' has a list or an object for its id");
    if (table_ != Table::none) refuse("merge ", out_.merges.size() + 1, " is not two tokens");
  }

  bool close_table() {
    if (table_ == Table::pair) {
      if (pair_.size() != 2) refuse("merge ", out_.merges.size() + 1, " is not two tokens");
      out_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
    }
    table_ = table_ == Table::pair ? Table::merges : Table::none;
    return true;
  }

  Description& out_;
  JsonBuilder rest_;  // all but the tables, which are null in it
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
  description.json = reader.take_rest();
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
