#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/config/definition.hpp"

// The files of a model directory other than its weights.
namespace longhaul::checkpoint {

using ModelFiles = std::map<std::string, std::string>;  // contents by relative path

// The tokenizer, the chat templates and the generation config, as far as the directory has them.
ModelFiles read_model_files(const std::filesystem::path& directory);

// The same with config.json, and changed to describe the trained model.
ModelFiles exported_model_files(const ModelSource& source, bool untied);

// Writes new_special_tokens into each of the tokenizer's files that lists added tokens.
void add_new_tokens(ModelFiles& files, const ModelSource& source, const std::vector<std::string>& new_tokens);

// Turns a model's exported files into those of its adapter.
void make_adapter_files(ModelFiles& files, const ModelSource& source, const std::string& adapter_config,
                        const std::vector<std::string>& new_tokens);

void write_model_files(const std::filesystem::path& directory, const ModelFiles& files);

// So that transformers' processor cuts pictures as the run did.
void set_image_splitting(ModelFiles& files, const Definition& run);

}  // namespace longhaul::checkpoint
