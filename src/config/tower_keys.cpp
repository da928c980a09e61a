#include "config/bindings.hpp"
#include "config/keys.hpp"

namespace longhaul {
namespace {

using C = RunConfig;

}  // namespace

KeyArea tower_keys() {
  using namespace bind;
  return {"Towers",
          {{"freeze_vit", "true", boolean(&C::freeze_vit), Effect::defining,
            "The encoder of pictures neither trains nor gets adapters"},
           {"freeze_aligner", "true", boolean(&C::freeze_aligner), Effect::defining,
            "The same for the modules between that and the language model"},
           {"freeze_llm", "false", boolean(&C::freeze_llm), Effect::defining, "The same for the language model"},
           {"vit_lr", "auto", real(&C::vit_lr, {}), Effect::defining,
            "The encoder's peak on the same schedule; `auto` is `learning_rate`"},
           {"aligner_lr", "auto", real(&C::aligner_lr, {}), Effect::defining, "The same for the aligner"},
           {"vit_gradient_checkpointing", "auto", boolean(&C::vit_gradient_checkpointing), Effect::free,
            "An encoder that trains recomputes its blocks; `auto`, only as many as memory requires"}}};
}

}  // namespace longhaul
