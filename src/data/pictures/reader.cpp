#include "data/pictures/reader.hpp"

#include "base/paths.hpp"
#include "data/pictures/decode.hpp"
#include "data/pictures/header.hpp"

namespace longhaul::data::pictures {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShownBytes = 300;

[[noreturn]] void rethrow_with_name(const BadPicture& bad, const std::string& file) {
  throw BadPicture(bad.reason(), str(file.empty() ? "in the record" : file.substr(0, kShownBytes), ": ", bad.what()));
}

Stored open(const Picture& picture) {
  return picture.file.empty() ? Stored::in_memory(picture.held.view()) : Stored(picture.file);
}

// Fills in the file and the stamp.
Stored find(const GivenPicture& given, FileList* list, Picture& picture) {
  const bool is_file = given.held.view().empty();
  try {
    if (is_file) {
      picture.file = find_file(given.path, given.data_file).value_or("");
      if (picture.file.empty()) {
        throw BadPicture("a picture is missing", "there is no such file beside the data or in the working directory");
      }
    }
    Stored stored = open(picture);
    picture.stamp = stored.stamp();
    if (is_file && list != nullptr) list->add(given.path, given.data_file, picture.file, picture.stamp);
    return stored;
  } catch (const BadPicture&) {
    if (list != nullptr) list->add(given.path, given.data_file);
    throw;
  }
}

}  // namespace

const Processor& Reader::processor() const {
  const std::scoped_lock lock(loading_);
  if (!processor_) processor_ = std::make_unique<Processor>(model_.pictures.value(), model_.directory, config_);
  return *processor_;
}

Examined Reader::examine(const GivenPicture& given, FileList* list) const {
  const Processor& rules = processor();
  Examined examined{.picture = {.held = given.held, .record = str(given.data_file.native(), ':', given.line)}};
  try {
    examined.tiling = rules.plan(read_header(find(given, list, examined.picture)).upright());
  } catch (const BadPicture& bad) {
    rethrow_with_name(bad, given.path);
  }
  examined.picture.rows = static_cast<int32_t>(examined.tiling.tile.height / model_.pictures->patch);
  examined.picture.columns = static_cast<int32_t>(examined.tiling.tile.width / model_.pictures->patch);
  examined.picture.merge = model_.pictures->merge;
  return examined;
}

Patches Reader::load(const Picture& picture) const {
  const Processor& rules = processor();
  // A file system that a node has not mounted would otherwise mask every record there.
  if (const fs::path folder = fs::path(picture.file).parent_path();
      !folder.empty() && !fs::exists(examine_path(picture.file)) && !fs::exists(examine_path(folder))) {
    refuse("the folder ", folder.string(), " is not there; pictures must lie where all nodes see them");
  }
  try {
    const Stored stored = open(picture);
    if (stored.stamp() != picture.stamp)
      throw BadPicture("a picture has changed", "it is not what the data was made of");
    Image image = decode(stored);
    const Tiling tiling = rules.plan(image.size);
    const int64_t patch = model_.pictures->patch;
    if (tiling.tile.height / patch != picture.rows || tiling.tile.width / patch != picture.columns ||
        tiling.tiles() != picture.tiles()) {
      refuse("the image processor's settings in ", model_.directory.string(), " changed during the run; start again");
    }
    return rules.cut(std::move(image), tiling);
  } catch (const BadPicture& bad) {
    rethrow_with_name(bad, picture.file);
  }
}

}  // namespace longhaul::data::pictures
