#include "report/html.hpp"

#include "longhaul/base/text.hpp"
#include "longhaul/report/report.hpp"

namespace longhaul::report {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

}  // namespace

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

Html section(const std::string& title, const std::string& note, const Html& content) {
  return tag("section", "", {tag("h2", "", {title, " ", tag("small", "", {note})}), content, "\n"});
}

std::string document(const std::string& title, const Html& body) {
  return str(kHead, tag("title", "", {title, " - longhaul"}).markup(), "\n<style>", style_sheet(), "</style></head>\n",
             body.markup(), "</html>\n");
}

bool is_own_page(std::string_view text) { return text.find(" - longhaul</title>") != std::string_view::npos; }

}  // namespace longhaul::report
