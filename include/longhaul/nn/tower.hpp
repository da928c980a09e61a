#pragma once

#include <memory>
#include <vector>

#include "longhaul/arch/tower_params.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/nn/tape.hpp"
#include "longhaul/nn/tile_batch.hpp"

namespace longhaul::nn {

// Some tiles on their way through a tower. On the way back the tensors are the gradients of what they were.
struct TowerFlow {
  TileBatch batch;
  Tensor hidden;             // [P,width]
  std::vector<Tensor> ends;  // for each aligner: its input, and then its output [tokens,hidden_size]
};

// What a tower does with one unit of its parameters. It holds no weights and no state, and never communicates.
class TowerStep {
 public:
  virtual ~TowerStep() = default;

  virtual void forward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const = 0;

  // Adds to the parameters' gradients.
  virtual void backward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const = 0;
};

// One for each of the units.
std::vector<std::unique_ptr<TowerStep>> tower_steps(const TowerSpec& tower, const TowerParams& params,
                                                    at::ScalarType type);

// What the tower has made for the picture tokens among some hidden states, or the gradients of that.
struct PictureTokens {
  Tensor places;             // [N] int64; undefined where there are none
  std::vector<Tensor> made;  // [N,hidden_size] for each aligner; undefined once used

  // Aligner 0 replaces the embeddings, and aligner j + 1 adds to the output of layer j. Both work in place.
  void insert(size_t aligner, const Tensor& hidden);
  void take_gradient(size_t aligner, const Tensor& grad);
};

}  // namespace longhaul::nn
