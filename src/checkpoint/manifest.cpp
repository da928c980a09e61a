#include "checkpoint/manifest.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "longhaul/base/hash.hpp"
#include "longhaul/io/files.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

// A line for `xxh128sum --check`.
std::string seal_of(const std::string& text) {
  return str(Hasher().bytes(text.data(), text.size()).hex(), "  ", manifest_name, '\n');
}

// JSON has no infinities or NaNs, so those go as their bits.
Json exact(double value) {
  return std::isfinite(value) ? Json(value) : Json(str("0x", std::hex, std::bit_cast<uint64_t>(value)));
}

double from_exact(const Json& value) {
  if (!value.is_string()) return value.get<double>();
  return std::bit_cast<double>(std::stoull(value.get<std::string>(), nullptr, 16));
}

void check_coverage(const TensorInfo& tensor, std::string_view slot, std::vector<StoredRegion> regions) {
  std::ranges::sort(regions, {}, [](const StoredRegion& region) { return region.box.row; });
  int64_t covered = 0;
  for (auto region = regions.begin(); region != regions.end(); ++region) {
    const Box& box = region->box;
    if (intersect(box, tensor.whole()) != box) fail("a ", slot, " region lies outside ", tensor.name);
    for (auto later = region + 1; later != regions.end() && later->box.row < box.row + box.rows; ++later) {
      if (intersect(box, later->box).size() > 0) fail("two ", slot, " regions of ", tensor.name, " overlap");
    }
    covered += box.size();
  }
  if (covered != tensor.whole().size()) {
    fail("the ", slot, " regions of ", tensor.name, " cover ", covered, " of its ", tensor.whole().size(), " values");
  }
}

size_t slot_count(const Manifest& manifest) { return manifest.has_optimizer ? slot_names.size() : 1; }

void check_coverage(const Contents& contents) {
  for (size_t tensor = 0; tensor < contents.regions.size(); ++tensor) {
    for (size_t slot = 0; slot < slot_count(contents.manifest); ++slot) {
      check_coverage(contents.manifest.tensors[tensor], slot_names[slot], contents.regions[tensor][slot]);
    }
  }
}

Json progress_json(const Progress& progress) {
  Json unlogged = Json::object();
  for (const auto& [name, sum] : progress.unlogged) unlogged[name] = exact(sum);
  return {{"step", progress.step},
          {"updates", progress.updates},
          {"updates_without_pictures", progress.updates_without_pictures},
          {"skipped_in_a_row", progress.skipped_in_a_row},
          {"epoch", progress.epoch},
          {"next_row", progress.next_row},
          {"tokens", progress.tokens},
          {"unlogged", unlogged},
          {"stream_position", progress.stream_position},
          {"best",
           {{"step", progress.best.step},
            {"value", exact(progress.best.value)},
            {"evaluations_since", progress.best.evaluations_since},
            {"latest_step", progress.best.latest_step},
            {"measure", progress.best.measure}}}};
}

Progress parse_progress(const Json& json) {
  Progress progress{.step = json.at("step"),
                    .updates = json.at("updates"),
                    .skipped_in_a_row = json.at("skipped_in_a_row"),
                    .epoch = json.at("epoch"),
                    .next_row = json.at("next_row"),
                    .tokens = json.at("tokens")};
  for (const auto& [name, sum] : json.at("unlogged").items()) progress.unlogged[name] = from_exact(sum);
  const Json& best = json.at("best");
  progress.best = {best.at("step"), from_exact(best.at("value")), best.at("evaluations_since"), best.at("latest_step"),
                   best.at("measure")};
  progress.stream_position = json.at("stream_position");
  progress.updates_without_pictures = json.value("updates_without_pictures", int64_t{0});
  return progress;
}

Json arrangements_json(const Arrangements& arrangements) {
  Json list = Json::array();
  for (const auto& [tensor, arrangement] : arrangements) {
    list.push_back({{"tensor", tensor},
                    {"names", arrangement.names},
                    {"experts", arrangement.experts},
                    {"transposed", arrangement.is_transposed},
                    {"interleaved", arrangement.is_interleaved}});
  }
  return list;
}

Arrangements parse_arrangements(const Json& list) {
  Arrangements arrangements;
  for (const Json& item : list) {
    arrangements[item.at("tensor")] = {.names = item.at("names"),
                                       .experts = item.at("experts"),
                                       .is_transposed = item.at("transposed"),
                                       .is_interleaved = item.at("interleaved")};
  }
  return arrangements;
}

Json contents_json(const Contents& contents) {
  const Manifest& manifest = contents.manifest;
  Json files = Json::array(), tensors = Json::array();
  for (const StoredFile& file : contents.files) {
    files.push_back({{"name", file.name}, {"bytes", file.bytes}, {"xxh128", file.digest}});
  }
  for (size_t index = 0; index < manifest.tensors.size(); ++index) {
    Json tensor{{"name", manifest.tensors[index].name}, {"shape", manifest.tensors[index].shape}};
    for (size_t slot = 0; slot < slot_count(manifest); ++slot) {
      Json& regions = tensor[std::string(slot_names[slot])] = Json::array();
      for (const auto& [file, box] : contents.regions[index][slot]) {
        regions.push_back({file, box.row, box.rows, box.column, box.columns});
      }
    }
    tensors.push_back(std::move(tensor));
  }
  Json frozen = Json::array();
  for (const TensorInfo& tensor : manifest.base.tensors)
    frozen.push_back({{"name", tensor.name}, {"shape", tensor.shape}});
  const ModelSource& source = manifest.source;
  return {{"format_version", checkpoint_format},
          {"progress", progress_json(manifest.progress)},
          {"has_optimizer", manifest.has_optimizer},
          {"defining_keys", manifest.defining_keys},
          {"data_fingerprint", manifest.data_fingerprint},
          {"model",
           {{"config", source.config},
            {"dtype", source.dtype},
            {"stop_tokens", source.stop_tokens},
            {"chat_template", source.chat_template},
            {"compute_dtype", source.compute_dtype},
            {"spellings", source.spellings},
            {"float32_tensors", source.float32_tensors}}},
          {"adapter_config", manifest.adapter_config},
          {"base_model", {{"model", manifest.base.model}, {"digest", manifest.base.digest}}},
          {"frozen_tensors", std::move(frozen)},
          {"copied_tensors", manifest.base.copied},
          {"arranged_tensors", arrangements_json(source.arrangements)},
          {"files", std::move(files)},
          {"tensors", std::move(tensors)}};
}

// A line for each key, and for each item of a list: easy to read and grep, yet small for a thousand ranks.
std::string laid_out(const Json& object) {
  const auto compact = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  std::vector<std::string> lines;
  for (const auto& [key, value] : object.items()) {
    std::vector<std::string> items;
    if (value.is_array()) std::transform(value.begin(), value.end(), std::back_inserter(items), compact);
    lines.push_back(
        str(" \"", key, "\": ", items.empty() ? compact(value) : str("[\n  ", join(items, ",\n  "), "\n ]")));
  }
  return str("{\n", join(lines, ",\n"), "\n}\n");
}

StoredFile parse_file(const Json& json) {
  StoredFile file{json.at("name"), json.at("bytes"), json.at("xxh128")};
  const fs::path path = file.name;
  if (path.is_absolute() || std::ranges::count(path, fs::path("..")) > 0) fail(file.name, " lies outside it");
  return file;
}

Contents parse_contents(const Json& json, const fs::path& checkpoint) {
  const Json& model = json.at("model");
  Contents contents{{.progress = parse_progress(json.at("progress")),
                     .has_optimizer = json.at("has_optimizer"),
                     .defining_keys = json.at("defining_keys"),
                     .data_fingerprint = json.at("data_fingerprint"),
                     .source = {checkpoint / model_folder, model.at("config"), model.at("dtype"),
                                model.at("stop_tokens"), model.at("chat_template"), model.value("compute_dtype", "")}}};
  contents.manifest.adapter_config = json.at("adapter_config");
  FrozenBase& base = contents.manifest.base = {json.at("base_model").at("model"), json.at("base_model").at("digest")};
  for (const Json& tensor : json.at("frozen_tensors")) base.tensors.push_back({tensor.at("name"), tensor.at("shape")});
  contents.manifest.source.arrangements = parse_arrangements(json.value("arranged_tensors", Json::array()));
  base.copied = json.value("copied_tensors", base.copied);
  contents.manifest.source.spellings = model.value("spellings", contents.manifest.source.spellings);
  contents.manifest.source.float32_tensors = model.value("float32_tensors", std::set<std::string>());
  for (const Json& file : json.at("files")) contents.files.push_back(parse_file(file));
  for (const Json& tensor : json.at("tensors")) {
    contents.manifest.tensors.push_back({tensor.at("name"), tensor.at("shape")});
    TensorRegions& regions = contents.regions.emplace_back();
    for (size_t slot = 0; slot < slot_count(contents.manifest); ++slot) {
      for (const Json& region : tensor.at(std::string(slot_names[slot]))) {
        regions[slot].push_back({region.at(0), {region.at(1), region.at(2), region.at(3), region.at(4)}});
      }
    }
  }
  return contents;
}

// Turns whatever `read` throws of a checkpoint into Damaged or Unreadable.
template <class Read>
auto diagnosed(const fs::path& checkpoint, const Read& read) {
  try {
    return read();
  } catch (const InputError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::system_error& error) {
    report_unreadable(checkpoint, error);
  } catch (const std::exception& error) {
    report_damage(checkpoint, error.what());
  }
}

Json parse_known_format(const fs::path& checkpoint, const std::string& text) {
  Json json = json_or_null_from(text);
  if (json.contains("format_version") && json["format_version"].is_number_integer()) {
    refuse_newer_format(checkpoint.string(), json["format_version"], checkpoint_format);
  }
  return json;
}

}  // namespace

std::string dataset_name(const std::string& tensor, Slot slot, const Box& box) {
  return str(slot_names.at(static_cast<size_t>(slot)), '/', tensor, '@', box.row, ',', box.column);
}

StoredFile describe_file(const fs::path& checkpoint, const std::string& name) {
  return {name, static_cast<int64_t>(fs::file_size(checkpoint / name)), hash_file(checkpoint / name)};
}

void write_contents(const fs::path& checkpoint, const Contents& contents) {
  check_coverage(contents);
  const std::string text = laid_out(contents_json(contents));
  io::write_file(checkpoint / manifest_name, text);
  io::write_file(checkpoint / seal_name, seal_of(text));
}

std::string read_manifest(const fs::path& checkpoint) {
  return diagnosed(checkpoint, [&] {
    std::string text = io::read_file(checkpoint / manifest_name);
    const bool has_seal = fs::exists(checkpoint / seal_name);
    if (has_seal && io::read_file(checkpoint / seal_name) == seal_of(text)) return text;
    parse_known_format(checkpoint, text);  // a newer format may seal differently
    if (!has_seal) fail(seal_name, " is missing");
    fail(manifest_name, " does not match its digest");
  });
}

Contents parse_manifest(const fs::path& checkpoint, const std::string& text) {
  return diagnosed(checkpoint, [&] {
    Contents contents = parse_contents(parse_known_format(checkpoint, text), checkpoint);
    check_coverage(contents);
    return contents;
  });
}

void check_size(const fs::path& checkpoint, const StoredFile& file) {
  diagnosed(checkpoint, [&] {
    std::error_code error;
    const auto bytes = static_cast<int64_t>(fs::file_size(checkpoint / file.name, error));
    if (error) throw std::system_error(error, file.name);
    if (bytes != file.bytes) fail(file.name, " has ", with_commas(bytes), " bytes, not ", with_commas(file.bytes));
  });
}

Contents read_contents(const fs::path& checkpoint) {
  Contents contents = parse_manifest(checkpoint, read_manifest(checkpoint));
  for (const StoredFile& file : contents.files) check_size(checkpoint, file);
  return contents;
}

void report_unreadable(const fs::path& checkpoint, const std::system_error& error) {
  const int cause = error.code().value();
  if (cause == ENOENT || cause == ENOTDIR || cause == EISDIR || cause == ELOOP) report_damage(checkpoint, error.what());
  throw Unreadable(str(checkpoint.string(), " is not readable now (", error.what(),
                       "); if that lasts, move it out of the run's directory"));
}

void report_damage(const fs::path& checkpoint, const std::string& what) {
  throw Damaged(str(checkpoint.string(), " is damaged: ", what));
}

}  // namespace longhaul::checkpoint
