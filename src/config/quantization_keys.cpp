#include "config/bindings.hpp"
#include "config/keys.hpp"

namespace longhaul {
namespace {

using C = RunConfig;

}  // namespace

KeyArea quantization_keys() {
  using namespace bind;
  Binding bits = whole(&C::quant_bits, 0, 4);
  bits.accepts = "4, 0 or none";
  bits.set = [set = bits.set](C& config, const Json& value) {
    return set(config, value) && config.quant_bits.value_or(0) % 4 == 0;
  };
  return {"Quantized frozen weights",
          {{"quant_bits", "none", bits, Effect::defining,
            "With 4, LoRA's frozen matrices are held as bitsandbytes quantizes them; 0 overrides an adapter's 4"},
           {"bnb_4bit_quant_type", "nf4", choice(&C::bnb_4bit_quant_type, {"nf4", "fp4"}), Effect::defining,
            "The sixteen values that they take"},
           {"bnb_4bit_use_double_quant", "true", boolean(&C::bnb_4bit_use_double_quant), Effect::defining,
            "Quantizes their scales too, which saves a twelfth of their memory"}}};
}

}  // namespace longhaul
