#include <array>
#include <charconv>
#include <iostream>
#include <optional>
#include <span>

#include "longhaul/app/commands.hpp"
#include "longhaul/app/model_facts.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/text/tokenizer.hpp"

#include "app/arguments.hpp"
#include "base/json.hpp"
#include "data/pictures/base64.hpp"

namespace longhaul::app {
namespace {

constexpr std::string_view kOpen = "⟦", kClose = "⟧";  // around the trained spans; plain brackets occur in data
constexpr std::string_view kPictureOpen = "⟪", kPictureClose = "⟫";
constexpr std::u32string_view kMarks = U"⟦⟧⟪⟫";  // escaped in the text itself

template <class Number>
void append_list(std::string& out, std::string_view name, const std::vector<Number>& values) {
  out.append(out.empty() ? "{\"" : ", \"").append(name).append("\": [");
  std::array<char, 32> digits{};
  for (size_t at = 0; at < values.size(); ++at) {
    if (at > 0) out += ", ";
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), values[at]).ptr);
  }
  out += ']';
}

void append_pictures(std::string& out, std::string_view name, const data::Sample& sample) {
  if (sample.pictures.empty()) return;
  Json list = Json::array();
  for (const Picture& picture : sample.pictures) {
    list.push_back(picture.file.empty() ? data::pictures::to_base64(picture.held.view()) : picture.file);
  }
  out += str(", \"", name, "\": ", list.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void append_sequence(std::string& out, const std::string& prefix, const data::Sample& sequence) {
  append_list(out, prefix + "input_ids", sequence.tokens);
  append_list(out, prefix + "labels", sequence.labels);
  if (!sequence.weights.empty()) append_list(out, prefix + "loss_scale", sequence.weights);
  append_pictures(out, prefix + "images", sequence);
}

// A pre-tokenized record, which `dataset` reads back.
std::string as_json(const data::Sample& sample) {
  std::string out;
  if (sample.pair && sample.second < sample.size()) {
    const std::vector<data::Sample> sides = sample.sequences();
    append_sequence(out, "chosen_", sides[0]);
    append_sequence(out, "rejected_", sides[1]);
    return out + "}\n";
  }
  append_sequence(out, "", sample);
  if (sample.pair) out += sample.pair->desirable != 0 ? R"(, "label": true)" : R"(, "label": false)";
  return out + "}\n";
}

// Some decoders drop the space that starts a text, so a span is decoded behind the token before it.
std::string decode_after(const text::Tokenizer& tokenizer, std::span<const int32_t> before,
                         std::span<const int32_t> ids) {
  if (before.empty()) return tokenizer.decode(ids);
  std::vector<int32_t> both{before.back()};
  const std::string start = tokenizer.decode(both);
  both.insert(both.end(), ids.begin(), ids.end());
  const std::string text = tokenizer.decode(both);
  return text.starts_with(start) ? text.substr(start.size()) : tokenizer.decode(ids);
}

// Nothing for a token that is no target.
std::optional<float> weight_at(const data::Sample& sample, int64_t at) {
  if (sample.labels[at] == kNoLabel) return std::nullopt;
  return sample.weights.empty() ? 1 : sample.weights[at];
}

std::string as_readable(const Picture& picture) {
  return str(kPictureOpen, "picture ", picture.file.empty() ? "in the record" : printable_line(picture.file), ": ",
             counted(picture.length, "token"), ", ", counted(picture.tiles(), "tile"), " of ", picture.columns, " x ",
             picture.rows, " patches", kPictureClose);
}

// Trained spans show the labels, which are what the model learns to say, and then their weight unless it is 1.
// Without a tokenizer, the ids stand for the text.
std::string as_readable(const data::Sample& sample, const std::string& place,
                        const std::optional<text::Tokenizer>& tokenizer) {
  std::string out = str("--- ", printable_line(place), ": ", counted(sample.size(), "token"), ", ",
                        with_commas(sample.targets()), ' ', kOpen, "trained", kClose, '\n');
  auto picture = sample.pictures.begin();
  for (int64_t begin = 0, end = 0; begin < sample.size(); begin = end) {
    const int64_t text_end = picture == sample.pictures.end() ? sample.size() : picture->begin;
    if (begin == text_end) {
      end = picture->end();
      out += as_readable(*picture++);
      continue;
    }
    const std::optional<float> weight = weight_at(sample, begin);
    while (end < text_end && weight_at(sample, end) == weight) ++end;
    const auto ids = std::span(weight ? sample.labels : sample.tokens).subspan(begin, end - begin);
    const std::string shown =
        tokenizer ? printable(decode_after(*tokenizer, std::span(sample.tokens).first(begin), ids), kMarks)
                  : join(ids, " ");
    if (!tokenizer && begin > 0) out += ' ';
    out += weight ? str(kOpen, shown, kClose) : shown;
    if (weight && *weight != 1) out += str("×", *weight);
  }
  return out.ends_with('\n') ? out : out + '\n';
}

std::string sides_as_readable(const data::Sample& sample, const std::string& place,
                              const std::optional<text::Tokenizer>& tokenizer) {
  if (!sample.pair) return as_readable(sample, place, tokenizer);
  const std::vector<data::Sample> sides = sample.sequences();
  if (sides.size() == 1) {
    return as_readable(sides[0], place + (sample.pair->desirable != 0 ? ", desirable" : ", undesirable"), tokenizer);
  }
  return as_readable(sides[0], place + ", chosen", tokenizer) + as_readable(sides[1], place + ", rejected", tokenizer);
}

void check_output() {
  if (!std::cout) fail("cannot write the samples to standard output");
}

}  // namespace

ExitCode encode(CommandLine line) {
  const std::optional<int64_t> show = take_number<int64_t>(line, "show", 1, 1'000'000'000);
  int64_t left_to_show = show.value_or(0);
  const RunConfig config = load_resolved_config(line);
  const data::ModelFacts model = read_model_facts(config);
  std::optional<text::Tokenizer> tokenizer;
  if (show && std::filesystem::exists(model.directory / "tokenizer.json"))
    tokenizer.emplace(model.directory, model.new_special_tokens);

  const auto print = [&](data::Sample&& sample, const std::string& place) {
    std::cout << (show ? sides_as_readable(sample, place, tokenizer) : as_json(sample));
    check_output();
    return !show || --left_to_show > 0;
  };
  const data::SampleReport report = data::for_each_sample(config, model, cluster::usable_cores(), print);
  std::cout.flush();
  check_output();
  data::log_passed_over(data::sources_of(config, data::Split::training));
  log::line(report.tally.describe());
  if (report.worst_loss.share() > config.max_dropped_share) {
    log::warn("a new run would be refused: more records ", report.worst_loss.where,
              " are dropped than max_dropped_share allows");
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app
