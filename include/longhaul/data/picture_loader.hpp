#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/plan/picture.hpp"

namespace longhaul::data {

// Decodes one picture on the caller's thread; any number may call it at once. It throws a BadRecord for a fault of the
// picture, and anything else for one of the machine or the model's files.
using PictureDecoder = std::function<Patches(const Picture&)>;
PictureDecoder picture_decoder(const RunConfig& config, const ModelFacts& model);

// The same for pictures that decode alike, and on all ranks.
uint64_t identity_of(const Picture& picture);

// One rank's pictures, decoded on background threads in the order in which they will be taken. It does not
// communicate. One thread makes all calls.
class PictureLoader {
 public:
  // No more than `most_bytes` of patches wait to be taken, or else one picture. Threads start with the first picture.
  PictureLoader(PictureDecoder decode, int64_t patch_side, int threads, int64_t most_bytes);
  ~PictureLoader();

  // Starts the order anew. Pictures that were in the old one, and are expected again before the next call of take() or
  // broken(), keep what has been decoded of them.
  void replan();
  void expect(const Picture& picture);
  bool has_room() const;  // more could be decoded ahead

  // Waits for it, or decodes it here if no thread has begun. It does not throw: on any fault the patches are black.
  std::shared_ptr<const Patches> take(const Picture& picture);

  // What is wrong with the pictures that were taken since replan(), or also with those ahead, by their identities.
  std::map<uint64_t, std::string> broken(bool also_ahead);

  // Since replan(): the first fault that was not a picture's own, if any; and the time spent in take().
  std::exception_ptr failure() const;
  double waited_seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace longhaul::data
