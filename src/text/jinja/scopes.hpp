#pragma once

#include <cstdint>
#include <vector>

#include "text/jinja/value.hpp"

namespace longhaul::text::jinja {

// The variables of a rendering: a stack of scopes, each of which also sees its parent's.
class Scopes {
 public:
  // Opens a scope for as long as it lives.
  class Entry {
   public:
    explicit Entry(Scopes& scopes) : Entry(scopes, scopes.top()) {}
    Entry(Scopes& scopes, uint32_t parent) : scopes_(scopes) {
      scopes.frames_.push_back({scopes.bindings_.size(), parent, ++scopes.opened_});
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      scopes_.bindings_.resize(scopes_.frames_.back().begin);
      scopes_.frames_.pop_back();
    }

   private:
    Scopes& scopes_;
  };

  explicit Scopes(Heap& heap) : heap_(heap) {}

  uint32_t top() const { return frames_.size() - 1; }
  uint32_t serial(uint32_t index) const { return frames_[index].serial; }
  bool is_open(uint32_t index, uint32_t number) const { return index <= top() && serial(index) == number; }

  const Value* find(int symbol) {
    for (uint32_t index = top();; index = frames_[index].parent) {
      if (const Value* found = find_in(index, symbol); found != nullptr || index == 0) return found;
    }
  }

  void set(int symbol, const Value& value) {
    if (Value* found = find_in(top(), symbol)) {
      *found = value;
    } else {
      bindings_.push_back({symbol, value});
    }
  }

 private:
  struct Binding {
    int symbol;
    Value value;
  };
  struct Frame {
    size_t begin;
    uint32_t parent, serial;
  };

  Value* find_in(uint32_t index, int symbol) {
    const size_t begin = frames_[index].begin, end = index == top() ? bindings_.size() : frames_[index + 1].begin;
    heap_.scan(end - begin);
    for (size_t at = begin; at < end; ++at) {
      if (bindings_[at].symbol == symbol) return &bindings_[at].value;
    }
    return nullptr;
  }

  Heap& heap_;
  std::vector<Binding> bindings_;
  std::vector<Frame> frames_{{0, 0, 0}};
  uint32_t opened_ = 0;
};

}  // namespace longhaul::text::jinja
