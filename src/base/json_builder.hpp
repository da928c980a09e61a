#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace longhaul {

// Makes a value from the events of Json::sax_parse. The library's own builder searches an ordered object for every key
// that it adds, which takes quadratic time.
class JsonBuilder {
 public:
  static constexpr size_t kMostDepth = 1000;  // copying and printing a value recurse

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*digits*/) { return add(value); }
  bool string(const std::string& text) { return add(text); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }  // JSON text has none
  bool key(const std::string& name);
  bool start_object(size_t /*size*/) { return open(nullptr); }
  bool start_array(size_t /*size*/) { return open(Json::array()); }
  bool end_object();
  bool end_array();

  template <class Error>
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Error& error) {
    throw error;
  }

  bool add(Json value);
  size_t depth() const { return open_.size(); }
  Json take() { return std::move(result_); }

 private:
  struct Open {
    Json array;               // null for an object
    size_t first_member = 0;  // in members_
  };

  bool open(Json array);

  std::vector<Open> open_;
  std::vector<JsonMember> members_;  // of all open objects, outermost first
  Json result_;
};

}  // namespace longhaul
