#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "longhaul/text/chat_encoder.hpp"

#include "text/jinja/template.hpp"
#include "text/jinja/value.hpp"

namespace longhaul::text {

constexpr std::string_view kThinkOpen = "<think>", kThinkClose = "</think>";

enum class Role : uint8_t { system, user, assistant, tool, other };

struct Message {
  jinja::Value given;  // a dictionary
  Role role = Role::other;
  bool has_calls = false;

  // Strings, or undefined. Where `content` starts with a thought in tags, `tagged` is that start and `text` the rest.
  jinja::Value content, tagged, text, thought;
  std::vector<Excerpt> pictures;

  bool is_answer() const { return role == Role::assistant; }
  bool has_thought() const { return thought.is(jinja::Kind::string); }
};

// A string or a number of the conversation that has to reach the text, by its places.
struct Essential {
  enum class Part : uint8_t { text, thought, call, other };

  size_t begin = 0, end = 0;
  int32_t source = 0;
  Part part = Part::other;
};

// A conversation as a template's values. Its strings are all parts of one text, so an origin's place names a byte.
class Transcript {
 public:
  // With `reads_lone_close`, all before a </think> is a thought, as where the prompt has opened it.
  Transcript(const ChatRequest& request, bool reads_lone_close);
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;
  ~Transcript() = default;

  const std::vector<Message>& messages() const { return messages_; }
  const jinja::Value& tools() const { return tools_; }
  std::span<const jinja::Variable> variables() const { return variables_; }
  const std::vector<Essential>& essentials() const { return essentials_; }  // in order of place
  std::string_view strings() const { return strings_.value().text(); }

  // The place of an excerpt's first byte.
  size_t place_of(const Excerpt& excerpt) const;

  // What one rendering may take: a runaway template must not cost much more than a sound one.
  size_t step_limit() const;

 private:
  jinja::Value convert(const nlohmann::ordered_json& json, int32_t source, int depth);
  jinja::Value keep(std::string_view text, int32_t source);
  jinja::Value member(const jinja::Value& object, std::string_view name);

  void add_message(const nlohmann::ordered_json& json, std::span<const Excerpt> pictures, bool reads_lone_close);
  void add_tools(const nlohmann::ordered_json& json);
  void require(const jinja::Value& value, int32_t source, Essential::Part part);

  jinja::Heap heap_;
  jinja::Writer strings_{heap_};
  std::vector<Message> messages_;
  jinja::Value tools_ = jinja::Value::none();
  std::vector<jinja::Variable> variables_;
  std::vector<Essential> essentials_;
};

}  // namespace longhaul::text
