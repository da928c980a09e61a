#pragma once

#include <vector>

#include "longhaul/comm/group.hpp"

namespace longhaul::parallel {

// Brings each short document of a ring's micro-batch (see TokenShard) whole to one rank. A rank then has the early
// chunks of the long documents, their late chunks, and its own short documents.
class WholeDocuments {
 public:
  // A document is long if its chunks have at least `shortest_chunk` tokens.
  WholeDocuments(comm::Group& ring, const kernels::Device& device, const std::vector<int32_t>& spans,
                 int64_t shortest_chunk);

  const std::vector<int32_t>& chunks() const { return chunks_; }  // the lengths of those of the long documents
  const std::vector<int32_t>& spans() const { return spans_; }    // and after them, of the short documents

  // Of rows, one a token. Where no document is short, they return what they are given.
  at::Tensor gather(const at::Tensor& rows) const { return move(rows, scattered_, gathered_); }
  at::Tensor scatter(const at::Tensor& rows) const { return move(rows, gathered_, scattered_); }

 private:
  // One of the two orders of the rows.
  struct Order {
    at::Tensor sources;           // for each row, its place in the other order; 0 if that is on another rank
    at::Tensor traded;            // those rows, rank by rank
    std::vector<int64_t> counts;  // of those, for each rank
  };

  at::Tensor move(const at::Tensor& rows, const Order& from, const Order& to) const;

  comm::Group& ring_;
  std::vector<int32_t> chunks_, spans_;
  Order scattered_, gathered_;
};

}  // namespace longhaul::parallel
