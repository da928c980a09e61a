#include "report/html.hpp"

namespace longhaul::report {

Html::Html(const std::string& text) {
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      markup_ += "&#" + std::to_string(letter) + ';';
    } else if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t') {
      markup_ += "&#xfffd;";  // HTML has no other control characters
    } else {
      markup_ += letter;
    }
  }
}

Html element(const char* name, Attributes attributes, std::initializer_list<Html> children) {
  Html html;
  std::string& markup = html.markup_;
  markup.append("<").append(name);
  for (const auto& [attribute, value] : attributes) {
    if (!value.empty()) markup.append(" ").append(attribute).append("=\"").append(Html(value).markup()).append("\"");
  }
  markup += '>';
  for (const Html& child : children) markup += child.markup();
  markup.append("</").append(name).append(">");
  return html;
}

Html tag(const char* name, const std::string& classes, std::initializer_list<Html> children) {
  return element(name, {{"class", classes}}, children);
}

}  // namespace longhaul::report
