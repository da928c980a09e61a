#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "longhaul/data/sample.hpp"

// Samples of two sequences; see Pair.
namespace longhaul::data {

// How many leading tokens are the same in both. It stops before a picture that differs.
int64_t common_prefix(const Sample& one, const Sample& other);

// Both sequences need a target. Only an example of KTO leaves the second empty, until add_mismatches fills it.
Sample make_pair_sample(Sample first, const Sample& second, bool desirable = true);

// Whether no model could tell the two apart.
bool are_alike(const Sample& one, const Sample& other);

// The pair with at most `limit` tokens in each sequence, and no picture cut through. From the left, both lose as many
// tokens if their prompt has that many, so that it stays one prompt. Nothing if no target or no difference is left.
std::optional<Sample> cut_pair(const Sample& pair, int64_t limit, bool from_left);

// Gives each example of KTO its second sequence: its own prompt, with the answer of the nearest example before it,
// cyclically, that has another prompt. That answer is cut so that the sequence has at most `max_length` tokens.
void add_mismatches(std::vector<Sample>& examples, int64_t max_length);

}  // namespace longhaul::data
