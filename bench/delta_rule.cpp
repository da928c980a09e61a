// The rate of gated DeltaNet's CPU kernels on one core, against that of a matrix product: delta_rule [TOKENS...]
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>

#include <ctime>
#include <iostream>
#include <string>

#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/delta_net.hpp"

namespace longhaul::kernels {
namespace {

double processor_seconds(const std::function<void()>& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double product_rate(const Kernels& kernels) {
  constexpr int64_t kSide = 2048;
  const Tensor square = at::randn({kSide, kSide}), out = square.clone();
  return 2.0 * kSide * kSide * kSide / processor_seconds([&] { kernels.multiply(out, square, square, 1, false); });
}

// One document, at the head sizes of Qwen3.5.
void measure(const Device& device, int32_t tokens) {
  constexpr DeltaHeads kHeads{.key_heads = 2, .value_heads = 4, .key_size = 128, .value_size = 128};
  const Kernels& kernels = device.kernels();
  const DeltaSpans spans({tokens}, device);
  const Tensor qkv = at::randn({tokens, kHeads.channels()}), grad = at::randn({tokens, kHeads.value_channels()});
  const Convolution convolution{.taps = at::randn({4, kHeads.channels()})};
  DeltaTokens inputs{.gates = at::rand({tokens, kHeads.value_heads, kDeltaGates})};
  inputs.gates.select(2, kLogDecay).pow_(4).mul_(-10);  // decays that would pass through the denormal numbers

  double passes = processor_seconds([&] { inputs.qkv = kernels.convolve(qkv, convolution, kHeads, spans); });
  const double forward = processor_seconds([&] { kernels.delta_rule(inputs, kHeads, spans, {}); });
  const double backward = processor_seconds([&] { kernels.delta_rule_backward(grad, inputs, kHeads, spans, {}, {}); });
  passes += processor_seconds(
      [&] { kernels.convolve_backward(inputs.qkv, qkv, convolution, kHeads, spans, convolution.taps.clone()); });

  // As DeltaNetSpec::mixing_flops counts them: twice as many going backward, and none for finding states again.
  const double flops =
      2.0 * tokens *
      (3 * kHeads.value_channels() * kHeads.key_size + kDeltaChunk * (kHeads.value_channels() + kHeads.key_channels()));
  const double rate = product_rate(kernels), each = 1e6 / tokens / kHeads.value_heads;
  std::cout << tokens << " tokens, in microseconds a token and head: forward " << forward * each << " ("
            << flops / forward / rate << " of the product's rate), backward " << backward * each << " ("
            << 2 * flops / backward / rate << "), convolution " << passes * each << '\n';
}

}  // namespace
}  // namespace longhaul::kernels

int main(int count, char** arguments) {
  const longhaul::kernels::CpuDevice device(1);
  for (int index = 1; index < count; ++index) longhaul::kernels::measure(device, std::stoi(arguments[index]));
}
