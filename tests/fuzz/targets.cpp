#include "fuzz/targets.hpp"

#include <algorithm>
#include <memory>
#include <sstream>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/data/record.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/io/model_weights.hpp"
#include "longhaul/text/tokenizer.hpp"

#include "base/json.hpp"
#include "data/pictures/decode.hpp"
#include "data/pictures/header.hpp"
#include "data/pictures/resize.hpp"
#include "data/repository/choice.hpp"
#include "data/repository/splits.hpp"
#include "support/scratch.hpp"
#include "text/chat/forms.hpp"
#include "text/chat/proof.hpp"
#include "text/jinja/template.hpp"

namespace longhaul::fuzz {
namespace {

const test::Scratch& scratch() {
  static const test::Scratch folder;
  return folder;
}

// An input of several parts has this line between them.
std::pair<std::string, std::string> parts_of(const std::string& input) {
  const size_t at = input.find("\n====\n");
  return {input.substr(0, at), at == std::string::npos ? "" : input.substr(at + 6)};
}

// A template, then its messages.
void render(const std::string& input) {
  const auto [source, messages] = parts_of(input);
  const text::Transcript transcript({std::make_shared<const Json>(json_or_null_from(messages))}, true);
  text::jinja::Heap heap;
  const text::Forms forms{.thought = text::Forms::Thought::tags, .arguments_as_text = true};
  const text::jinja::Variable variables[]{
      {"messages", text::shape_messages(heap, transcript, forms, transcript.messages().size(), true)}};
  const text::Turns turns(text::jinja::Template(source).render(heap, variables), transcript.messages());
  const text::Proof proof(transcript, turns);
}

// A tokenizer.json, then a text, and perhaps a tokenizer_config.json.
void tokenize(const std::string& input) {
  const auto [description, rest] = parts_of(input);
  const auto [text, settings] = parts_of(rest);
  scratch().write("tokenizer_config.json", settings.empty() ? "{}" : settings);
  const text::Tokenizer tokenizer(scratch().write("tokenizer.json", description).parent_path());
  const text::Encoding encoding = tokenizer.encode(text);
  if (encoding.begins.size() != encoding.ids.size() || encoding.ends.size() != encoding.ids.size() ||
      !std::ranges::is_sorted(encoding.begins) || !std::ranges::is_sorted(encoding.ends) ||
      (!encoding.ends.empty() && encoding.ends.back() > text.size())) {
    fail("the tokens' offsets are out of order");
  }
  tokenizer.decode(encoding.ids);
}

void read_config(const std::string& input) {
  to_json(load_config({.positional = {scratch().write("run.yaml", input).string()}}));
}

// A header, then the values. The header's length is filled in, or nearly no input would get past it.
void read_weights(const std::string& input) {
  const auto [header, values] = parts_of(input);
  const uint64_t length = header.size();
  const std::string prefix(reinterpret_cast<const char*>(&length), sizeof length);
  const io::ModelWeights weights(
      scratch().write("model.safetensors", values.empty() ? input : prefix + header + values));
  for (const TensorInfo& tensor : weights.tensors()) {
    if (tensor.shape.empty() || tensor.shape.size() > 2) continue;
    if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent > 1000; })) continue;
    std::vector<float> out(tensor.whole().size());
    weights.read(tensor.name, tensor.whole(), out.data());
  }
}

void read_records(const std::string& input, const std::string& name) {
  const auto reader = data::open_records_in(input, name);
  while (const std::optional<data::RawRecord> raw = reader->next()) {
    try {
      const data::Record record = data::parse_record(*raw, {.vocab_size = 1000, .takes_pictures = true});
      if (const auto* chat = std::get_if<data::Chat>(&record)) data::with_strict_tools(*chat);
    } catch (const data::BadRecord&) {
      continue;
    }
  }
}

// A dataset's card, then a line with an entry of `dataset`, and a line for each file of the repository.
void choose_data_files(const std::string& input) {
  namespace repository = data::repository;
  const auto [card, rest] = parts_of(input);
  std::istringstream lines(rest);
  std::string entry;
  std::getline(lines, entry);
  std::vector<std::string> files;
  for (std::string file; std::getline(lines, file);) files.push_back(file);
  const repository::Choice choice = repository::choose_files(
      repository::parse_name(entry, [](const std::filesystem::path&) { return false; }), data::Purpose::validation,
      repository::parse_subsets(repository::front_matter(card), "README.md"),
      [&](const repository::Subset& subset) { return files_by_split(subset, files); });
  for (const std::string& file : choice.files) {
    if (std::ranges::count(files, file) == 0) fail("the card leads out of the repository, to ", file);
  }
  repository::lacks_shards(choice.files);
}

// A header may announce far more pixels than a fuzzer has time for.
void decode_picture(const std::string& input) {
  namespace pictures = data::pictures;
  const pictures::Stored stored = pictures::Stored::in_memory(input);
  const pictures::Size size = pictures::read_header(stored).upright();
  if (size.pixels() > 1 << 18) return;
  pictures::Image image = pictures::decode(stored);
  if (image.size != size) fail("the picture is not of its header's size");
  pictures::resize(std::move(image), {.width = 7, .height = 19}, pictures::Filter::lanczos);
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"template", render},
      {"tokenizer", tokenize},
      {"config", read_config},
      {"model", [](const std::string& input) { describe_model(input, "config.json"); }},
      {"safetensors", read_weights},
      {"picture", decode_picture},
      {"card", choose_data_files},
      {"csv", [](const std::string& input) { read_records(input, "data.csv"); }},
      {"text", [](const std::string& input) { read_records(input, "data.txt"); }},
      {"json", [](const std::string& input) { read_records(input, "data.jsonl"); }}};
  return all;
}

}  // namespace longhaul::fuzz
