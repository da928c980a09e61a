#pragma once

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/cluster/communicator.hpp"

#include "train/inputs.hpp"

// A base model has rows for the tokens of a chat, but pretraining never reached them: in the head they are all alike.
// No adapter in the layers can then make the model choose its end of turn, so LoRA must train those rows too.
// Both calls are collective, and fail by cluster::Agreed.
namespace longhaul::train {

// For a new run. If the model never learned a stop token of `data`, gives the adapter rows for that token and for the
// template's other unseen ones.
void train_unseen_tokens(Inputs& inputs, const checkpoint::ModelSource& data, const cluster::Communicator& ranks);

// A resumed run has the rows that it began with.
void keep_trained_tokens(Inputs& inputs, const checkpoint::Manifest& stored, const cluster::Communicator& ranks);

}  // namespace longhaul::train
