#include "data/stream/corpus.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "longhaul/base/hash.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/io/files.hpp"

#include "base/paths.hpp"
#include "data/interleaving.hpp"
#include "data/model_names.hpp"
#include "data/stream/first_pictures.hpp"

namespace longhaul::data::stream {
namespace {

constexpr int64_t kBlockBytes = int64_t{1} << 16U, kBlocksInAll = 1024, kFewestBlocks = 2;
constexpr int64_t kStreamRecipe = 2;  // not kRecipeVersion: a stored position must outlast changes to the encoder

// Hashes the size and evenly spaced blocks, the first and the last among them. Those of a small file cover it.
Corpus::File survey(const std::filesystem::path& path, int64_t most_blocks, Hasher& hasher) {
  const io::File file(path, io::File::Mode::read);
  Corpus::File found{path, file.size()};
  hasher.field(str(found.size, ' ', static_cast<int>(named_format(path))));
  std::string block(std::min(found.size, kBlockBytes), '\0');
  const int64_t blocks = std::min(most_blocks, found.size / kBlockBytes + 2), last = found.size - std::ssize(block);
  for (int64_t index = 0; index < blocks; ++index) {
    cluster::throw_if_stopping();
    file.read(last * index / (blocks - 1), block.data(), std::ssize(block));
    hasher.field(block);
    found.is_arrow |= index == 0 && starts_arrow(block);
    for (const std::string_view magic : {"\x1F\x8B", "\x28\xB5\x2F\xFD", "PAR1"}) {
      found.is_packed |= index == 0 && block.starts_with(magic);
    }
  }
  return found;
}

}  // namespace

Corpus::Corpus(RunConfig run, ModelFacts facts) : config(std::move(run)), model(std::move(facts)) {
  check_data_keys(config, model);
  const std::vector<DataSource> listed = sources_of(config, Split::training);
  log_passed_over(listed);
  int64_t files = 0;
  for (const DataSource& source : listed) files += std::ssize(source.files);
  const int64_t most_blocks = std::max(kFewestBlocks, kBlocksInAll / std::max<int64_t>(1, files));

  Hasher hasher;
  for (const DataSource& source : listed) {
    hasher.field(str(source.files.size(), '#', source.count.value_or(0)));
    Source& surveyed = sources.emplace_back(Source{source.name, {}, source.count});
    for (const std::filesystem::path& file : source.files) surveyed.files.push_back(survey(file, most_blocks, hasher));
  }
  hash_tokenizer_and_template(config, model, hasher.field(config.columns));
  const std::string pictures = survey_pictures(*this);
  if (!pictures.empty()) hasher.field(pictures);
  fingerprint = hasher.hex();

  hasher.field(join(std::vector<int64_t>{kStreamRecipe, model.max_length, config.use_chat_template, config.packing,
                                         config.dataset_shuffle, config.data_seed, config.shuffle_buffer_size,
                                         config.system.has_value()}));
  hasher.field(config.truncation_strategy).field(config.packing_strategy).field(config.loss_scale);
  if (config.packing && row_length() != model.max_length) hasher.field(std::to_string(row_length()));
  if (!config.chat_template_kwargs.empty()) hasher.field(config.chat_template_kwargs);
  if (trains_pairs(config)) hasher.field(rates_answers(config) ? "rated" : "compared");
  if (!pictures.empty()) {
    hasher.field(str(config.max_pixels.value_or(0), ' ', config.do_image_splitting.value_or(true)));
  }
  hash_interleaving(config, hasher);
  hash_model_names(config, hasher);
  recipe = hasher.field(config.system.value_or("")).hex();
}

void Corpus::File::check_unchanged() const {
  std::error_code error;
  const auto now = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error) refuse_file(error.value(), "dataset: cannot read ", path.string(), " any more: ", error.message());
  if (now != size) {
    refuse("dataset: ", path.string(), " changed from ", with_commas(size), " to ", counted(now, "byte"),
           " while it was streamed; restore it, or resume with resume_allow_changes: [dataset]");
  }
}

void Pulse::throw_if_cancelled() const {
  if (cancelled) throw Stopped("the stream was closed");
}

}  // namespace longhaul::data::stream
