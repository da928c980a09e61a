#include "base/json_builder.hpp"

#include "longhaul/base/text.hpp"

namespace longhaul {

bool JsonBuilder::key(const std::string& name) {
  members_.emplace_back(name, nullptr);
  return true;
}

bool JsonBuilder::open(Json array) {
  if (open_.size() == kMostDepth) {
    constexpr int kErrorId = 500;  // which the library does not use
    throw Json::other_error::create(kErrorId, str("nested more than ", with_commas(kMostDepth), " levels deep"),
                                    nullptr);
  }
  open_.push_back({.array = std::move(array), .first_member = members_.size()});
  return true;
}

bool JsonBuilder::end_object() {
  const size_t first = open_.back().first_member;
  Json object = json_object_of(std::span(members_).subspan(first));
  members_.resize(first);
  open_.pop_back();
  return add(std::move(object));
}

bool JsonBuilder::end_array() {
  Json array = std::move(open_.back().array);
  open_.pop_back();
  return add(std::move(array));
}

bool JsonBuilder::add(Json value) {
  if (open_.empty()) {
    result_ = std::move(value);
  } else if (open_.back().array.is_array()) {
    open_.back().array.push_back(std::move(value));
  } else {
    members_.back().second = std::move(value);
  }
  return true;
}

}  // namespace longhaul
