#include "longhaul/checkpoint/unsaved_weights.hpp"

#include <algorithm>
#include <cstring>
#include <exception>
#include <map>

#include "longhaul/cluster/agree.hpp"

namespace longhaul::checkpoint {
namespace {

constexpr std::string_view fetching = "writing the model from memory";

// A request is a box and then a tensor's name. A reply is any number of boxes, each followed by its values.
void append(std::string& message, const void* bytes, size_t count) {
  message.append(static_cast<const char*>(bytes), count);
}

void take(std::string_view& message, void* bytes, size_t count) {
  std::memcpy(bytes, message.data(), count);
  message.remove_prefix(count);
}

// One rank's weights. Only those of the tensor that was last asked for are kept in host memory.
class Holder {
 public:
  explicit Holder(const std::vector<Region>& regions) {
    for (const Region& region : regions) {
      if (region.slot == Slot::weight) regions_[region.name].push_back(&region);
    }
  }

  std::string reply(std::string_view request) {
    Box wanted;
    take(request, &wanted, sizeof wanted);
    if (request != name_) values_.clear();
    name_ = request;
    std::string message;
    for (const Region* region : regions_[name_]) {
      const Box &held = region->box, part = intersect(wanted, held);
      if (part.size() == 0) continue;
      std::shared_ptr<const float>& values = values_[region];
      if (!values) values = region->values();
      append(message, &part, sizeof part);
      for (int64_t row = part.row; row < part.row + part.rows; ++row) {
        append(message, values.get() + (row - held.row) * held.columns + (part.column - held.column),
               part.columns * sizeof(float));
      }
    }
    return message;
  }

 private:
  std::map<std::string, std::vector<const Region*>> regions_;
  std::string name_;
  std::map<const Region*, std::shared_ptr<const float>> values_;
};

// Returns how many values came.
int64_t assemble(const std::vector<std::string>& replies, const Box& box, float* out) {
  int64_t count = 0;
  for (std::string_view reply : replies) {
    for (Box part; !reply.empty(); count += part.size()) {
      take(reply, &part, sizeof part);
      for (int64_t row = part.row; row < part.row + part.rows; ++row) {
        take(reply, out + (row - box.row) * box.columns + (part.column - box.column), part.columns * sizeof(float));
      }
    }
  }
  return count;
}

}  // namespace

void with_unsaved_weights(const Manifest& manifest, const std::vector<Region>& regions,
                          const cluster::Communicator& ranks, const std::function<void(const Checkpoint&)>& use) {
  Holder holder(regions);
  std::exception_ptr failure;
  // An empty request is the last. A rank that fails goes on replying, with nothing, so that all stay in step.
  const auto exchange = [&](std::string request) {
    ranks.broadcast(fetching, request);
    if (request.empty()) return std::vector<std::string>();
    std::string reply;
    try {
      reply = holder.reply(request);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    return ranks.all_gather(fetching, reply);
  };
  const auto read = [&](const std::string& name, const Box& box, float* out) {
    std::string request;
    append(request, &box, sizeof box);
    if (assemble(exchange(request + name), box, out) != box.size()) fail("a rank could not give its share of ", name);
  };

  if (ranks.is_root()) {
    try {
      use(Checkpoint(manifest, read));
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  }
  while (!exchange("").empty()) {
  }
  cluster::agree(ranks, fetching, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace longhaul::checkpoint
