#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/modules.hpp"
#include "longhaul/arch/picture_format.hpp"

namespace longhaul {

// torch.nn.LayerNorm.
struct LayerNormSpec {
  std::string module;
  int64_t size = 0;
  double epsilon = 0;
};

// x += output(attention(inputs(attention_norm(x))));  x += down(GELU(up(mlp_norm(x)))). A patch sees its whole tile.
struct TowerBlockSpec {
  LayerNormSpec attention_norm;
  std::vector<LinearSpec> inputs;  // they give [queries | keys | values]
  LinearSpec output;
  LayerNormSpec mlp_norm;
  LinearSpec up, down;
};

// Makes a token of each block of merge x merge patches: output(exact GELU(inner(norm(the patches side by side)))).
struct AlignerSpec {
  std::optional<int64_t> block;       // whose output it takes, if not the encoder's
  std::optional<LayerNormSpec> norm;  // of each patch, or of the joined ones, as its size says
  std::optional<LinearSpec> inner;
  LinearSpec output;
};

// A vision transformer, called the encoder, and the aligners that make its patches into the language model's tokens.
struct TowerSpec {
  // The encoder, or the aligners.
  struct Side {
    std::vector<std::string> prefixes;  // of its tensors' names
    bool trains = false;
    // Its parameters are among the model's. Else they are read only where pictures need them, and exports copy them.
    bool is_held = false;

    bool has(const std::string& tensor) const;
  };

  // How a tile's patches take their rows of a square table of positions.
  enum class Placing { bilinear, buckets };

  PictureFormat pictures;
  int64_t width = 0, heads = 0;
  std::string patch_module;  // a convolution with a bias, which takes one patch at a time
  int64_t frames = 0;        // if it has an axis of time: how often a picture is repeated along that
  TableSpec positions;
  Placing placing = Placing::bilinear;
  double rope_theta = 0;    // half of a head's pairs turn by the patch's row, and half by its column; 0 for no RoPE
  bool exact_gelu = false;  // in the blocks; else by its tanh formula
  std::vector<TowerBlockSpec> blocks;
  std::optional<LayerNormSpec> last_norm;
  // The first replaces the embeddings of the picture's tokens. Aligner j + 1 is added to them after layer j: DeepStack.
  std::vector<AlignerSpec> aligners;
  Side encoder, aligner;

  bool trains() const { return encoder.trains || aligner.trains; }
  int64_t head_size() const { return width / heads; }
  int64_t token_patches() const { return int64_t{pictures.merge} * pictures.merge; }
  int64_t patch_values() const;  // that the convolution takes
  int64_t table_side() const;
  int64_t deep_layers() const { return std::ssize(aligners) - 1; }

  // Of the forward pass, and of the backward pass as far as it is needed, without recomputation. `squared_patches` is
  // summed over the tiles.
  double flops(double patches, double squared_patches) const;
};

}  // namespace longhaul
