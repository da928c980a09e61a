#include <algorithm>
#include <map>

#include "longhaul/shards/replicas.hpp"

namespace longhaul::shards {
namespace {

constexpr int64_t kSlabAlignment = 64;  // values; NCCL is slower on unaligned parts
constexpr size_t kSlab = 0, kTail = 1;

void copy_unless_same(const Tensor& to, const Tensor& from) {
  if (to.numel() > 0 && to.data_ptr() != from.data_ptr()) to.copy_(from);
}

}  // namespace

NodeRoute::NodeRoute(comm::Group& all, comm::Group& node, const std::vector<int>& nodes)
    : all_(all), node_(node), places_(nodes.size()) {
  std::map<int, int> counts;
  for (size_t rank = 0; rank < nodes.size(); ++rank) places_[rank].index = counts[nodes[rank]]++;
  for (size_t rank = 0; rank < nodes.size(); ++rank) places_[rank].ranks = counts[nodes[rank]];
}

std::array<Range, 2> NodeRoute::ranges_of(int carrier, int64_t size) const {
  const auto [index, ranks] = places_[carrier];
  const int64_t slab = size / ranks / kSlabAlignment * kSlabAlignment;
  return {Range{.first = index * slab, .count = slab}, Range{.first = ranks * slab, .count = size - ranks * slab}};
}

int64_t NodeRoute::whole_size(const Carried& carried) const {
  return carried[kSlab].numel() * node_.size() + carried[kTail].numel();
}

std::vector<NodeRoute::Stretch> NodeRoute::stretches(int64_t size, bool as_carrier) const {
  const int64_t shard = size / all_.size();
  std::vector<Stretch> found;
  for (int peer = 0; peer < all_.size(); ++peer) {
    const std::array<Range, 2> carried = ranges_of(as_carrier ? all_.rank() : peer, size);
    const int64_t shard_first = shard * (as_carrier ? peer : all_.rank());
    for (const size_t part : {kSlab, kTail}) {
      const int64_t first = std::max(carried[part].first, shard_first);
      const int64_t count = std::min(carried[part].end(), shard_first + shard) - first;
      if (count <= 0) continue;
      found.push_back({.peer = peer,
                       .part = part,
                       .in_carried = {.first = first - carried[part].first, .count = count},
                       .in_shard = {.first = first - shard_first, .count = count}});
    }
  }
  return found;
}

NodeRoute::Carried NodeRoute::carried_in(const Tensor& whole) const {
  const auto [slab, tail] = ranges_of(all_.rank(), whole.numel());
  return {slab.of(whole), tail.of(whole)};
}

NodeRoute::Carried NodeRoute::new_carried(const Tensor& shard) const {
  const auto [slab, tail] = ranges_of(all_.rank(), shard.numel() * all_.size());
  return {shard.new_zeros({slab.count}), shard.new_zeros({tail.count})};
}

comm::Pending NodeRoute::sum_on_node(const Tensor& whole) const {
  const Tensor slab = carried_in(whole)[kSlab];
  return node_.reduce_scatter(slab, whole.narrow(0, 0, slab.numel() * node_.size()));
}

comm::Pending NodeRoute::send_to_owners(const Carried& carried, at::ScalarType wire, std::vector<Term>& terms) const {
  const int64_t size = whole_size(carried);
  const auto copy = [&](const Stretch& stretch, at::ScalarType type) {
    return stretch.in_carried.of(carried[stretch.part]).to(type, false, true);
  };
  std::vector<comm::Message> sends, receives;
  for (const Stretch& stretch : stretches(size, true)) {
    if (stretch.peer != all_.rank()) sends.push_back({.peer = stretch.peer, .tensor = copy(stretch, wire)});
  }
  for (const Stretch& stretch : stretches(size, false)) {
    const bool is_own = stretch.peer == all_.rank();
    const Tensor values =
        is_own ? copy(stretch, carried[kSlab].scalar_type()) : carried[kSlab].new_empty({stretch.in_shard.count}, wire);
    terms.push_back({.range = stretch.in_shard, .values = values});
    if (!is_own) receives.push_back({.peer = stretch.peer, .tensor = values});
  }
  return all_.exchange(sends, receives);
}

comm::Pending NodeRoute::fetch_from_owners(const Carried& carried, const Tensor& shard) const {
  const int64_t size = whole_size(carried);
  std::vector<comm::Message> sends, receives;
  for (const Stretch& stretch : stretches(size, false)) {
    if (stretch.peer != all_.rank()) sends.push_back({.peer = stretch.peer, .tensor = stretch.in_shard.of(shard)});
  }
  for (const Stretch& stretch : stretches(size, true)) {
    const Tensor place = stretch.in_carried.of(carried[stretch.part]);
    if (stretch.peer == all_.rank()) {
      copy_unless_same(place, stretch.in_shard.of(shard));
    } else {
      receives.push_back({.peer = stretch.peer, .tensor = place});
    }
  }
  return all_.exchange(sends, receives);
}

comm::Pending NodeRoute::share_on_node(const Tensor& whole, const Carried& carried) const {
  copy_unless_same(carried_in(whole)[kTail], carried[kTail]);
  return node_.all_gather(whole.narrow(0, 0, carried[kSlab].numel() * node_.size()), carried[kSlab]);
}

}  // namespace longhaul::shards
