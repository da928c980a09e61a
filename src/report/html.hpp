#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace longhaul::report {

using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

// A piece of a page. Any string that becomes one is escaped, so that no user's text can turn into markup.
class Html {
 public:
  Html() = default;
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  friend Html element(const char* name, Attributes attributes, std::initializer_list<Html> children);

  std::string markup_;
};

// An attribute whose value is empty is left out.
Html element(const char* name, Attributes attributes, std::initializer_list<Html> children = {});

// An element with no attribute but its class.
Html tag(const char* name, const std::string& classes, std::initializer_list<Html> children = {});

Html section(const std::string& title, const std::string& note, const Html& content);

// A whole page around its body.
std::string document(const std::string& title, const Html& body);

std::string_view style_sheet();

}  // namespace longhaul::report
