// Packed weights expand to the values that their source reads, however the ranks divide them.
#include <ATen/ops/empty.h>
#include <ATen/ops/equal.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>

#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/kernels/packed.hpp"
#include "longhaul/shards/packed_unit.hpp"
#include "longhaul/weights/packing.hpp"

#include "train/layouts.hpp"

namespace longhaul::train {
namespace {

using at::Tensor;
using Encoding = WeightFormat::Encoding;

// A rank's share of a stack of `matrices`, by its rows or by its columns.
ParamSpec share_of_stack(const WeightFormat& format, int64_t matrices, int64_t columns, bool by_rows, TensorRank rank) {
  const int64_t rows = matrices * format.matrix_rows;
  const Share down = by_rows ? share_of(rows, rank.rank, rank.size) : share_of(rows, 0, 1);
  const Share across = by_rows ? share_of(columns, 0, 1) : share_of(columns, rank.rank, rank.size);
  const Part part{.tensor = {"stack", {rows, columns}},
                  .box = {down.first, down.count, across.first, across.count},
                  .padded_rows = down.padded,
                  .format = format};
  return {.parts = {part}, .padded_columns = across.padded, .trains = false};
}

// `source` need not quantize.
void expect_expanded_as_read(const ParamSpec& param, const weights::Source& source, const kernels::Kernels& kernels) {
  const Part& part = param.parts.front();
  const weights::Source quantized = weights::quantized_source(source, {{part.tensor.name, part.format}});
  const Tensor values = at::empty({part.box.rows, part.box.columns}), wanted = at::zeros(param.shape());
  quantized.of_parts()(part, values.data_ptr<float>());
  wanted.narrow(0, 0, part.box.rows).narrow(1, 0, part.box.columns).copy_(values);
  checkpoint::WeightsDigest digest;
  digest.add(part.tensor, part.box, values.data_ptr<float>());

  const auto all = [](const auto&) { return true; };
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const shards::PackedUnit unit({{param}}, all, at::dtype(type));
    const Tensor bytes = at::zeros({unit.bytes()}, at::kByte);
    EXPECT_EQ(unit.read(quantized, bytes, all), digest.sum);
    nn::Params params(1);
    unit.expand(kernels, bytes, params);
    EXPECT_TRUE(at::equal(params[0].value, wanted.to(type)));
  }
}

TEST_F(Layouts, AnyShareOfAQuantizedStackExpandsToItsValues) {
  std::mt19937 random(world.rank());
  const auto one_of = [&](const std::vector<int64_t>& choices) { return choices[random() % choices.size()]; };
  for (int round = 0; round < 12; ++round) {
    const WeightFormat format{.encoding = round % 4 == 3 ? Encoding::fp4 : Encoding::nf4,
                              .block = 64,
                              .matrix_rows = one_of({3, 16, 45, 96}),
                              .quantizes_scales = round % 3 > 0};
    const int64_t matrices = one_of({1, 3}), columns = one_of({7, 48, 192, 512}), ranks = one_of({1, 2, 3});
    const TensorRank rank{.rank = static_cast<int>(random() % ranks), .size = static_cast<int>(ranks)};
    SCOPED_TRACE(str(matrices, " x ", format.matrix_rows, " x ", columns, ", rank ", rank.rank, " of ", ranks));
    for (const bool by_rows : {true, false}) {
      expect_expanded_as_read(share_of_stack(format, matrices, columns, by_rows, rank), initial, device.kernels());
    }
  }
}

// A CPU writes more than 16 MiB past its cache, which the comparisons of kernels do not reach.
TEST_F(Layouts, ALargeMatrixExpandsAsItsHalvesDo) {
  const at::ScalarType type = world.rank() % 2 == 0 ? at::kFloat : at::kBFloat16;
  const int64_t levels = world.rank() < 2 ? 16 : 256, count = (20 << 20) / static_cast<int64_t>(c10::elementSize(type));
  const kernels::Packed whole{.codes = at::randint(256, {levels == 16 ? count / 2 : count}, at::kByte),
                              .levels = at::randn({levels}),
                              .scales = at::randn({count / 64}),
                              .group_shift = 6};
  const Tensor at_once = at::empty({count}, type), in_halves = at::empty({2, count / 2}, type);
  device.kernels().expand(whole, at_once);
  for (const int64_t index : {0, 1}) {
    kernels::Packed half = whole;
    half.codes = whole.codes.view({2, -1})[index];
    half.scales = whole.scales.view({2, -1})[index];
    device.kernels().expand(half, in_halves[index]);
  }
  EXPECT_TRUE(at::equal(at_once, in_halves.view(-1)));
}

TEST(FourBits, KeepsZerosAndDoesNotHideANonFiniteWeight) {
  const auto read = [](const Part&, checkpoint::Slot, const Box& box, float* out) {
    std::fill_n(out, box.size(), 0.F);
    out[box.size() - 1] = std::numeric_limits<float>::quiet_NaN();
  };
  const WeightFormat format{.encoding = Encoding::nf4, .block = 64, .matrix_rows = 2};
  const Part part = share_of_stack(format, 1, 64, true, {}).parts.front();
  std::vector<float> values(128, 1);
  weights::quantized_source({.read = read}, {{part.tensor.name, format}}).of_parts()(part, values.data());
  EXPECT_THAT(std::span(values).first(64), testing::Each(0));
  EXPECT_TRUE(std::isnan(values.back()));
}

class PackedLayouts : public Layouts {
 protected:
  // Returns one rank's trial on the same values, held plainly.
  Trial quantize(RunConfig& run) {
    run.quant_bits = 4;
    run.bnb_4bit_quant_type = "nf4";
    run.bnb_4bit_use_double_quant = true;
    run.global_batch_size = 2;
    const WeightFormats formats = formats_of(run, model);
    initial = weights::quantized_source(initial, formats);
    Trial wanted = alone(run, 1);
    model.formats = formats;
    return wanted;
  }
};

TEST_F(PackedLayouts, ADenseModelTrainsAsOnItsExpandedValues) {
  RunConfig run = lora_config();
  const Trial wanted = quantize(run);
  EXPECT_FALSE(model.formats.contains("model.layers.2.self_attn.k_proj.weight"));  // it trains
  model.formats.erase("model.layers.0.self_attn.v_proj.weight");                   // a plain part beside packed ones
  expect_as(wanted, run, 1, *mpi, device, 0);
  expect_as(wanted, with(1, 4, 1, 1, run), 4, *mpi, device);
  expect_as(wanted, with(2, 1, 2, 3, run), 4, *mpi, device);
  expect_as(wanted, with(1, 1, 1, 1, run), 3, *mpi, device);
  run.device_memory = 1;  // it recomputes everything
  const EmulatedGpu gpu;
  expect_as(wanted, with(1, 2, 1, 3, run), 4, *test::open_fake_nccl_transport(test::mpi_cluster(), gpu), gpu);
}

// Three ranks of a node leave a tail.
TEST_F(PackedLayouts, TheirBytesTravelByNode) {
  RunConfig run = lora_config();
  const Trial wanted = quantize(run);
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  nodes = {0, 1, 1, 1};
  run.between_nodes = "by_node";
  expect_as(wanted, with(1, 1, 1, 1, run), 4, *mpi, device);
  expect_as(wanted, with(1, 1, 1, 3, run), 4, *nccl, device);
  run.between_nodes = "once_a_step";
  expect_as(wanted, with(1, 1, 1, 3, run), 4, *mpi, device);
}

TEST_F(PackedLayouts, SoDoExpertsOnExpertRanks) {
  model = trial_mixture();
  RunConfig run = lora_config();
  run.modules_to_save.clear();
  run.target_parameters = {"down_proj"};
  const Trial wanted = quantize(run);
  run.expert_model_parallel_size = 2;
  const auto nccl = test::open_fake_nccl_transport(test::mpi_cluster(), device);
  expect_as(wanted, with(1, 1, 1, 3, run), 4, *nccl, device);
  expect_as(wanted, with(2, 1, 1, 2, run), 4, *mpi, device);
  expect_as(wanted, with(1, 2, 1, 1, run), 4, *mpi, device);
}

}  // namespace
}  // namespace longhaul::train
