#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <memory>

#include "longhaul/data/record_encoder.hpp"

namespace longhaul::data {

// A record as something to reply to.
struct Question {
  Sample prompt;  // without labels
  RecordKind kind{};

  // For whoever reads the reply: any id; messages, tools and images, or prompt; and labels, the answer that was held
  // back.
  std::shared_ptr<const nlohmann::ordered_json> fields;
};

// It takes each form that training does, with or without the answer. A last answer is held back, of a pair the chosen
// one. Throws as parse_record does.
Question question_of(const RawRecord& raw, const RecordEncoder& encoder);

// The split's records in order, each once, with the keys columns, model_name and model_author applied.
void for_each_record(const RunConfig& config, Split split, const std::function<void(const RawRecord&)>& take);

}  // namespace longhaul::data
