#include "data/records/tokens.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "data/records/marks.hpp"

namespace longhaul::data::records {
namespace {

// An empty cell is absent. An empty list is not: taking empty labels for none would train every token.
const Json* list_field(const Json& record, std::string_view name) {
  const Json* value = field(record, {name});
  return value != nullptr && value->is_string() && is_blank(*value) ? nullptr : value;
}

// The list's numbers, of which there must be `count`, if that is given.
std::vector<double> numbers(const Json& list, std::string_view name, std::optional<size_t> count) {
  if (list.is_string()) return numbers(as_list(list, name), name, count);
  if (!list.is_array()) malformed(name, " must be a list of numbers, not ", list.type_name());
  if (count && list.size() != *count) malformed(name, " has ", list.size(), " values, but input_ids has ", *count);
  std::vector<double> values;
  values.reserve(list.size());
  for (const Json& value : list) {
    if (value.is_binary()) {
      values.push_back(std::stod(json_text(value)));
      continue;
    }
    if (!value.is_number()) malformed(name, " must hold numbers, not ", value.type_name());
    values.push_back(value.get<double>());
  }
  return values;
}

int32_t token(double id, std::string_view name, int64_t vocab_size) {
  if (id != std::floor(id)) malformed(name, " must hold whole numbers, not ", id);
  check_token(id, name, vocab_size);
  return static_cast<int32_t>(id);
}

// What is left once the padding that attention_mask marks is taken off both ends.
std::pair<int64_t, int64_t> unpadded_range(const Json& record, size_t length) {
  const Json* given = list_field(record, "attention_mask");
  if (given == nullptr) return {0, length};
  const std::vector<double> mask = numbers(*given, "attention_mask", length);
  const auto begin = std::find_if(mask.begin(), mask.end(), [](double value) { return value != 0; });
  const auto end = std::find_if(begin, mask.end(), [](double value) { return value != 1; });
  if (std::any_of(end, mask.end(), [](double value) { return value != 0; })) {
    refuse("an attention_mask may only mark padding at the ends; write one document a record");
  }
  return {begin - mask.begin(), end - mask.begin()};
}

}  // namespace

Sample parse_tokens(const Json& record, const Json& input_ids, int64_t vocab_size) {
  refuse_fields(record, {"completion_mask", "assistant_masks", "loss_mask"}, "write labels, with -100 for no loss");
  reject_marks(record, {"loss_weights"}, "rename it with columns: {loss_weights: loss_scale}");
  refuse_fields(record, {"position_ids", "seq_lengths"}, "write one document a record, and remove the field");
  Sample sample;
  for (const double id : numbers(input_ids, "input_ids", {}))
    sample.tokens.push_back(token(id, "input_ids", vocab_size));
  const size_t length = sample.tokens.size();
  if (const Json* labels = list_field(record, "labels")) {
    for (const double id : numbers(*labels, "labels", length)) {
      sample.labels.push_back(id == kNoLabel ? kNoLabel : token(id, "labels", vocab_size));
    }
  } else {
    sample.labels = sample.tokens;
  }
  if (const Json* weights = list_field(record, "loss_scale")) {
    for (const double weight : numbers(*weights, "loss_scale", length)) {
      if (std::abs(weight) > 1e30) malformed("loss_scale holds ", weight, ", which is too large");
      sample.weights.push_back(static_cast<float>(weight));
    }
  }
  const auto [begin, end] = unpadded_range(record, length);
  if (begin == end) throw BadRecord("empty", "input_ids has no token");
  return sample.slice(begin, end);
}

}  // namespace longhaul::data::records
