#pragma once

#include <memory>
#include <mutex>

#include "longhaul/data/dataset.hpp"
#include "longhaul/data/record.hpp"

#include "data/pictures/file_list.hpp"
#include "data/pictures/processor.hpp"

namespace longhaul::data::pictures {

// A picture that has no place among tokens yet.
struct Examined {
  Picture picture;
  Tiling tiling;
};

// From what a record gives to a Picture, and from that to its patches. The processor's files are read when the first
// picture needs them. Any number of threads may share one.
class Reader {
 public:
  Reader(RunConfig config, ModelFacts model) : config_(std::move(config)), model_(std::move(model)) {}

  // Reads only the header. Throws a BadPicture that names it. The path joins `list`, if there is one.
  Examined examine(const GivenPicture& given, FileList* list = nullptr) const;

  // Throws a BadPicture that names it, also if it is no longer what was examined.
  Patches load(const Picture& picture) const;

 private:
  const Processor& processor() const;

  RunConfig config_;
  ModelFacts model_;
  mutable std::mutex loading_;
  mutable std::unique_ptr<const Processor> processor_;
};

}  // namespace longhaul::data::pictures
