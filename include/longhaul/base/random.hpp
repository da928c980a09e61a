#pragma once

#include <cstdint>
#include <vector>

// Random numbers as pure functions of a key and a counter: the same on any rank, layout and standard library.
// Runs resume on them, so the values must never change.
namespace longhaul {

// The SplitMix64 finalizer.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31U);
}

// Also derives a key from a key: random_bits(random_bits(seed, epoch), index).
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  return scramble(scramble(key) + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

double random_normal(uint64_t key, uint64_t counter);
std::vector<int64_t> random_permutation(uint64_t key, int64_t count);

}  // namespace longhaul
