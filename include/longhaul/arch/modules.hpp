#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/params.hpp"
#include "longhaul/arch/tuning.hpp"

// The modules that hold parameters. A `...Spec` is what a family says of one, and a `...Params` is where one rank's
// share of it lies in its unit.
namespace longhaul {

// torch.nn.Linear.
struct LinearSpec {
  std::string module;
  int64_t outputs = 0, inputs = 0;
  bool bias = false;

  TensorInfo weight() const { return {module + ".weight", {outputs, inputs}}; }
};

// RMSNorm.
struct NormSpec {
  std::string module;
  int64_t size = 0;
  double epsilon = 0;
  double weight_offset = 0;  // added to the stored weight: 1 in Gemma 3
};

// torch.nn.Embedding, or the head: one row a token.
struct TableSpec {
  std::string module;
  int64_t rows = 0, columns = 0;

  TensorInfo weight() const { return {module + ".weight", {rows, columns}}; }
};

// torch.nn.Conv1d with one filter a channel, and no bias. The last tap is on the current token.
struct ConvolutionSpec {
  std::string module;
  int64_t channels = 0, taps = 0;

  TensorInfo weight() const { return {module + ".weight", {channels, 1, taps}}; }
};

// Consecutive outputs of one kind, such as the keys, and this rank's share of them.
struct OutputGroup {
  int64_t size = 0;
  Share share;
  Sharing sharing;
};

// Consecutive rows of a weight that this rank holds.
struct HeldRows {
  Share rows;
  Sharing sharing;
};

// This rank's rows of a weight whose outputs are these groups, one after the other.
std::vector<HeldRows> rows_of(const std::vector<OutputGroup>& groups);

// Projections of one input, side by side.
struct LinearParams {
  // Neighbouring projections take one GEMM, unless only some of them train.
  struct Product {
    int64_t first_output = 0, outputs = 0;
    ParamId weight = 0;
    std::optional<ParamId> bias;
  };

  // Where the tensor ranks split a projection by its outputs they split the up matrix and share the down matrix, and
  // the other way round, so an adapter needs no communication of its own. The adapters of one input differ only in
  // their outputs and their masks, and their down matrices are one parameter: one below the other.
  struct Adapter {
    int64_t first_output = 0, outputs = 0;
    ParamId down = 0, up = 0;
    double scale = 0, dropout = 0;
    uint64_t dropout_key = 0;
    int64_t first_input = 0;  // of this rank's, among all the module's
  };

  std::vector<Product> products;
  std::vector<Adapter> adapters;
  int64_t inputs = 0, outputs = 0;  // on this rank, with padding
  bool is_partial = false;          // the ranks' results must be summed, and only the first adds the bias
  bool allows_fp8 = true;           // not where a few outputs steer a whole token, as a router's do
};

struct NormParams {
  ParamId weight = 0;
  double epsilon = 0, weight_offset = 0;
};

// Where the table is frozen, an adapter may have rows of its own for a few tokens, in place of the table's.
struct TableParams {
  // Consecutive tokens of the adapter, and where they start among this rank's rows of the table and of the adapter.
  struct Stretch {
    int64_t in_table = 0, in_adapter = 0, count = 0;
  };

  ParamId weight = 0;
  std::optional<ParamId> adapter;
  Share rows;
  std::vector<Stretch> stretches;
};

// Adds modules to a unit, with the adapters that the tuning gives them.
class UnitBuilder {
 public:
  UnitBuilder(UnitSpec& unit, TensorRank tensor, const Tuning& tuning, ExpertRank experts = {})
      : unit_(unit), tensor_(tensor), experts_(experts), tuning_(tuning) {}

  TensorRank tensor() const { return tensor_; }
  Share own_share(int64_t total) const { return share_of(total, tensor_.rank, tensor_.size); }

  // Of heads of `size` outputs each. With fewer heads than ranks, neighbouring ranks hold copies of one.
  OutputGroup own_heads(int64_t heads, int64_t size) const;

  // Enters a tensor-parallel region. The groups cover the linears' outputs in order; a fused linear has several.
  LinearParams split_outputs(const std::vector<LinearSpec>& linears, const std::vector<OutputGroup>& groups);

  // The same, given each linear's rows in the order in which the op wants its outputs.
  LinearParams pick_outputs(const std::vector<LinearSpec>& linears, const std::vector<std::vector<HeldRows>>& rows);

  // Inside one.
  ParamId convolution(const ConvolutionSpec& convolution, const std::vector<OutputGroup>& channels);
  ParamId rates(const std::string& name, int64_t heads, Init init);
  ParamId head_biases(const std::string& name, int64_t heads);

  // Leaves one.
  LinearParams split_inputs(const LinearSpec& linear, const Share& columns);

  // Which of its expert rank's share of `count` experts this tensor rank holds.
  Share own_experts(int64_t count) const { return own_share(count / experts_.size); }

  // `stack` has the rows of all `count` experts. The result is sized for one, and its parameters stack this rank's.
  LinearParams experts(const LinearSpec& stack, int64_t count, int64_t chosen);

  // Every tensor rank holds these whole.
  LinearParams whole(const LinearSpec& linear);
  LinearParams router(const LinearSpec& linear);
  NormParams norm(const NormSpec& norm);
  std::optional<NormParams> norm(const std::optional<NormSpec>& spec);
  ParamId shared_vector(const std::string& name, int64_t size, TensorRole role, Init init);
  ParamId scalar_buffer(const std::string& name);
  ParamId float32_buffer(const std::string& name, int64_t size);

  // Split by its rows.
  TableParams table(const TableSpec& table, Sharing sharing = {});

 private:
  ParamId add(std::vector<Part> parts, int64_t padded_columns = 1);

  // `weight` is this rank's parts of the linear's.
  void adapt(const LinearSpec& linear, const std::vector<Part>& weight, int64_t first_output, LinearParams& params);

  UnitSpec& unit_;
  TensorRank tensor_;
  ExpertRank experts_;
  const Tuning& tuning_;
};

}  // namespace longhaul
