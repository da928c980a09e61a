#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "longhaul/comm/group.hpp"

namespace longhaul::comm {

// The front of every transport's group. It enforces Group's rules, so that a misuse fails alike on a CPU and a GPU,
// and passes on only real traffic: no empty tensor. `wire` is null for a group of one, which copies where it must.
std::unique_ptr<Group> checked_group(std::unique_ptr<Group> wire, at::Device place, std::string label);

// A contiguous tensor's memory, which may be the device's.
inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

// One of a contiguous tensor's `parts` equal parts, flat.
inline Tensor part_of(const Tensor& whole, int index, int parts) {
  const int64_t count = whole.numel() / parts;
  return whole.view(-1).narrow(0, index * count, count);
}

}  // namespace longhaul::comm
