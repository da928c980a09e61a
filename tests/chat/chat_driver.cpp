// For the comparison with transformers: answers each JSON line of standard input with one on standard output.
#include <algorithm>
#include <iostream>
#include <map>
#include <memory>

#include "longhaul/base/error.hpp"
#include "longhaul/data/record_encoder.hpp"
#include "longhaul/text/chat_encoder.hpp"

#include "data/records/fields.hpp"

namespace {

using longhaul::Json;
namespace data = longhaul::data;
namespace text = longhaul::text;

// The text, as pairs of a stretch and the owner of its tokens.
Json stretches(const text::Tokenizer& tokenizer, std::span<const int32_t> ids, const std::vector<int32_t>& owners) {
  Json pairs = Json::array();
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    while (end < ids.size() && owners[end] == owners[begin]) ++end;
    pairs.push_back(Json::array({tokenizer.decode(ids.subspan(begin, end - begin)), owners[begin]}));
  }
  return pairs;
}

void answer(const Json& request, const text::Tokenizer& tokenizer, Json& reply) {
  const std::string model = request.at("model");
  const bool has_template = request.at("template").is_string();
  const text::ChatEncoder encoder(
      tokenizer, has_template ? request.at("template").get<std::string>() : text::read_chat_template(model).value(),
      text::read_special_tokens(model), has_template ? std::nullopt : text::read_tool_use_template(model));
  const text::ChatRequest chat{std::make_shared<const Json>(request.at("messages")),
                               std::make_shared<const Json>(request.at("tools"))};
  reply["text"] = encoder.render(chat, request.at("prompt"));
  std::vector<bool> wanted;
  for (const Json& message : *chat.messages) wanted.push_back(message.at("role") == "assistant");
  reply["stops"] = encoder.stop_tokens();
  for (const text::EncodedChat& sample : encoder.encode(chat, wanted)) {
    std::vector<int32_t> owners(sample.ids.size(), -1);
    for (const text::TokenSpan& span : sample.answers) {
      for (size_t at = span.begin; at < span.end; ++at) owners[at] = span.owner;
    }
    reply["samples"].push_back({{"ids", sample.ids}, {"stretches", stretches(tokenizer, sample.ids, owners)}});
  }
}

// For each record, its samples with 1 as the owner of targets, or why it is dropped.
void encode_records(const Json& request, Json& reply) {
  longhaul::RunConfig config = longhaul::default_config();
  config.chat_template = request.at("template");
  const data::RecordEncoder encoder(config, {request.at("model").get<std::string>(), 1 << 20, 1 << 20});
  for (const Json& record : request.at("records")) {
    Json samples = Json::array();
    try {
      for (const data::Sample& sample : encoder.encode({.json = data::records::json_text(record)}).samples) {
        std::vector<int32_t> owners(sample.labels.size());
        std::ranges::transform(sample.labels, owners.begin(), [](int32_t label) { return label >= 0 ? 1 : 0; });
        samples.push_back(stretches(encoder.tokenizer(), sample.tokens, owners));
      }
    } catch (const data::BadRecord& bad) {
      samples = bad.reason() + ": " + bad.what();
    }
    reply["records"].push_back(samples);
  }
}

}  // namespace

int main() {
  std::map<std::string, text::Tokenizer> tokenizers;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = data::records::parse_json(line, "");
    const std::string model = request.at("model");
    Json reply = Json::object();
    try {
      if (request.contains("records")) {
        encode_records(request, reply);
      } else {
        answer(request, tokenizers.try_emplace(model, model).first->second, reply);
      }
    } catch (const longhaul::InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump() << '\n';
  }
}
